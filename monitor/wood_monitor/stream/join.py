"""Pair frames with reports by key and record time. docs/guarantees.md states the rules."""

import heapq
import itertools
import math
import statistics
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from wood_monitor.stream.records import Frame, Report
from wood_monitor.stream.report_table import Entry, ReportTable

# What a waiting frame costs beyond its image, so that the byte budget also bounds tiny frames.
FRAME_OVERHEAD_BYTES = 1024
WATERMARK_RECORDS = 15
# Producers write -1, 0 or 1, or a time before 1970, for a timestamp that was never set.
UNSET_UNTIL = 1.0


@dataclass(frozen=True)
class Pair:
    """A frame that has stopped waiting. `report` is None if it needed none, or none came."""

    frame: Frame
    report: Report | None = None

    @property
    def text(self) -> str | None:
        """The report's text or else the frame's own, or None where there is nothing to score the frame against."""
        if self.report is None:
            return self.frame.text
        return None if self.report.problem else self.report.text


class Watermark:
    """The time up to which one partition has been read. Its unread records are at most the allowed disorder earlier."""

    def __init__(self) -> None:
        self.time = -math.inf
        self._recent = deque([-math.inf] * WATERMARK_RECORDS, WATERMARK_RECORDS)

    def observe(self, time: float) -> None:
        """Count a record's time, and advance to the median of the latest records' times."""
        # The median, so that a producer with a wrong clock neither expires nor holds back the others' records.
        self._recent.append(time)
        self.advance_to(statistics.median_low(self._recent))

    def advance_to(self, time: float) -> None:
        self.time = max(self.time, time)


class Join:
    """Holds each frame until the watermarks show which report with its key, if any, belongs to it.

    The result depends on the records' times alone, not on the order in which the topics are read.
    """

    def __init__(
        self,
        frame_partitions: Iterable[int],
        report_partitions: Iterable[int],
        window_s: float,
        disorder_s: float,
        reports: ReportTable,
    ) -> None:
        self.frame_watermarks = {partition: Watermark() for partition in frame_partitions}
        self.report_watermarks = {partition: Watermark() for partition in report_partitions}
        # After an outage, unread records may be this early whatever the watermarks say.
        self.frames_disordered_from = self.reports_disordered_from = math.inf
        # For longer still, a report from this time on may be missing altogether.
        self.reports_held_from = math.inf
        self.reports = reports
        self.waiting_bytes = 0
        self._window_s = window_s
        self._disorder_s = disorder_s
        self._waiting: dict[int, Frame] = {}
        self._future_stamps: dict[int, float] = {}
        self._unmatched_by_key: dict[bytes | None, set[int]] = {}
        self._keys_with_news: set[bytes | None] = set()
        self._tickets = itertools.count()
        # Heaps of (time, ticket). Entries for frames that have left are skipped when they surface.
        self._waiting_by_time: list[tuple[float, int]] = []
        self._future_by_watermark: list[tuple[float, int]] = []  # Their reports may have been read that early.
        self._matched: list[tuple[float, int]] = []  # By when the match is final.
        self._expiring: list[tuple[float, int]] = []  # By when the frame's window ends.

    @property
    def waiting_frames(self) -> int:
        return len(self._waiting)

    def pass_frame(self, partition: int, time: float, now: float) -> None:
        """Count the time of a frame that does not wait for a report."""
        self._tick(self.frame_watermarks[partition], time, now)

    def add_frame(self, frame: Frame, now: float) -> None:
        ticket = next(self._tickets)
        watermark = self.frame_watermarks[frame.position.partition]
        if (time := self._tick(watermark, frame.time, now)) < frame.time:
            self._future_stamps[ticket] = frame.time
        # One that is far ahead of its partition was in the future when it was sent, and so was its report.
        if ticket in self._future_stamps or -math.inf < watermark.time < time - self._disorder_s:
            heapq.heappush(self._future_by_watermark, (watermark.time, ticket))
        self._waiting[ticket] = frame = replace(frame, time=time)
        self.waiting_bytes += len(frame.image) + FRAME_OVERHEAD_BYTES
        heapq.heappush(self._waiting_by_time, (time, ticket))
        if frame.note_need == "optional":  # It takes no later report, so it is final as soon as a match would be.
            heapq.heappush(self._matched, (time, ticket))
        elif not self._match(ticket):
            self._unmatched_by_key.setdefault(frame.key, set()).add(ticket)
            heapq.heappush(self._expiring, (time + self._window_s, ticket))

    def add_report(self, report: Report, now: float) -> None:
        time = self._tick(self.report_watermarks[report.position.partition], report.time, now)
        # One from the future is filed under its own stamp too, for a frame from the same clock.
        for filed_at in {time, max(time, report.time)}:
            self.reports.add(replace(report, time=time), filed_at)
        if report.key in self._unmatched_by_key:
            self._keys_with_news.add(report.key)

    def take_settled(self) -> list[Pair]:
        """Return the frames whose outcome no unread report can change, and forget reports none can need."""
        while self._keys_with_news:
            for ticket in list(self._unmatched_by_key.get(key := self._keys_with_news.pop(), ())):
                if self._match(ticket):
                    self._note_matched(key, ticket)
        ordered_until = min(self._report_times(self.reports_disordered_from).values())
        settled = self._settle(self._matched, ordered_until - self._disorder_s)
        settled += self._settle(self._expiring, min(ordered_until, self.reports_held_from) - self._disorder_s)
        margin_s = self._window_s + self._disorder_s
        self.reports.forget_before(min(self._earliest_window(), self._first(self._future_by_watermark) - margin_s))
        return settled

    def has_overdue_frames(self, now: float, held_s: float) -> bool:
        """Whether a frame waits that should have settled by `now`. After an outage, a report may take `held_s` more."""
        grace_s = held_s if math.isfinite(self.reports_held_from) else 0
        return min(self._first(self._matched), self._first(self._expiring) + grace_s) + self._disorder_s < now

    def reports_needed_from(self) -> float:
        """The earliest time of a report that a waiting or unread frame can take, or minus infinity if not known."""
        return self._earliest_window() - self.reports.standing_s

    def report_partitions_to_read(self, blocked_frame_partitions: Collection[int] = ()) -> set[int]:
        """The report partitions that are not yet past what the earliest frame needs.

        A blocked frame partition cannot move until one of its frames settles, so its watermark must not hold the
        reports back.
        """
        moving = self.frame_watermarks.keys() - blocked_frame_partitions
        earliest = self._frame_time(moving) if moving or self._waiting else self._frame_time(self.frame_watermarks)
        horizon = earliest + self._window_s + self._disorder_s
        times = self._report_times(min(self.reports_disordered_from, self.reports_held_from))
        return {partition for partition, time in times.items() if time <= horizon}

    def frame_partitions_behind(self) -> set[int]:
        """The frame partitions whose watermark is before the earliest waiting frame.

        They hold the reports back, so pausing them to save memory would deadlock the two sides.
        """
        earliest = self._frame_time(())
        return {partition for partition, watermark in self.frame_watermarks.items() if watermark.time < earliest}

    def _earliest_window(self) -> float:
        earliest = min(self._frame_time(self.frame_watermarks), self.frames_disordered_from)
        return earliest - self._disorder_s - self._window_s

    def _report_times(self, limit: float) -> dict[int, float]:
        return {number: min(watermark.time, limit) for number, watermark in self.report_watermarks.items()}

    def _frame_time(self, partitions: Iterable[int]) -> float:
        """The earliest of the waiting frames' times and these partitions' watermarks."""
        return min([self._first(self._waiting_by_time), *(self.frame_watermarks[each].time for each in partitions)])

    def _first(self, heap: list[tuple[float, int]]) -> float:
        while heap and heap[0][1] not in self._waiting:
            heapq.heappop(heap)
        return heap[0][0] if heap else math.inf

    def _tick(self, watermark: Watermark, time: float, now: float) -> float:
        """Return the time to join by.

        An unset one counts as its partition's. One from the future moves no watermark, and beyond the window is now.
        """
        if time <= UNSET_UNTIL:
            return watermark.time if math.isfinite(watermark.time) else now
        if time <= now + self._disorder_s:
            watermark.observe(time)
        return time if time <= now + self._window_s + self._disorder_s else now

    def _choose(self, ticket: int) -> Entry | None:
        frame = self._waiting[ticket]
        if ticket in self._future_stamps and (
            entry := self.reports.find(frame.key, self._future_stamps[ticket], self._window_s)
        ):
            return entry
        entry = self.reports.find(frame.key, frame.time, self._window_s)
        return None if entry and frame.note_need == "optional" and entry.time > frame.time else entry

    def _match(self, ticket: int) -> bool:
        """Schedule the frame if it has a report. Any better one is earlier, and so has been read by then."""
        if entry := self._choose(ticket):
            heapq.heappush(self._matched, (max(self._waiting[ticket].time, entry.report.time), ticket))
        return entry is not None

    def _note_matched(self, key: bytes | None, ticket: int) -> None:
        if (tickets := self._unmatched_by_key.get(key)) is not None:
            tickets.discard(ticket)
            if not tickets:
                del self._unmatched_by_key[key]

    def _settle(self, heap: list[tuple[float, int]], before: float) -> list[Pair]:
        settled = []
        while heap and heap[0][0] < before:
            _, ticket = heapq.heappop(heap)
            if ticket in self._waiting:
                entry, frame = self._choose(ticket), self._waiting.pop(ticket)
                settled.append(Pair(frame, self.reports.report_of(entry) if entry else None))
                self.waiting_bytes -= len(frame.image) + FRAME_OVERHEAD_BYTES
                self._future_stamps.pop(ticket, None)
                self._note_matched(frame.key, ticket)
        return settled
