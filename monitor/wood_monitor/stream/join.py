"""Pair frames with reports by key and record time. docs/guarantees.md states the rules."""

import bisect
import heapq
import itertools
import math
import statistics
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from wood_monitor.stream.records import Frame, Report

# What a waiting frame costs beyond its image, so that the byte budget also bounds tiny frames.
FRAME_OVERHEAD_BYTES = 1024
WATERMARK_RECORDS = 15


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
    ) -> None:
        self.frame_watermarks = {partition: Watermark() for partition in frame_partitions}
        self.report_watermarks = {partition: Watermark() for partition in report_partitions}
        # After an outage, unread records may be this early whatever the watermarks say.
        self.frames_disordered_from = self.reports_disordered_from = math.inf
        self.waiting_bytes = 0
        self._window_s = window_s
        self._disorder_s = disorder_s
        self._reports: dict[bytes | None, list[Report]] = {}
        self._waiting: dict[int, Frame] = {}
        self._waiting_by_key: dict[bytes | None, set[int]] = {}
        self._tickets = itertools.count()
        # Heaps of (time, ticket, ...). Entries for frames that have left are skipped when they surface.
        self._reports_by_time: list[tuple[float, int, bytes | None]] = []
        self._waiting_by_time: list[tuple[float, int]] = []
        self._reviews: list[tuple[float, int]] = []

    @property
    def waiting_frames(self) -> int:
        return len(self._waiting)

    def pass_frame(self, partition: int, time: float, now: float) -> None:
        """Count the time of a frame that does not wait for a report."""
        self._tick(self.frame_watermarks[partition], time, now)

    def add_frame(self, frame: Frame, now: float) -> None:
        frame = replace(frame, time=self._tick(self.frame_watermarks[frame.position.partition], frame.time, now))
        ticket = next(self._tickets)
        self._waiting[ticket] = frame
        self._waiting_by_key.setdefault(frame.key, set()).add(ticket)
        self.waiting_bytes += len(frame.image) + FRAME_OVERHEAD_BYTES
        heapq.heappush(self._waiting_by_time, (frame.time, ticket))
        self._schedule_review(ticket)

    def add_report(self, report: Report, now: float) -> None:
        report = replace(report, time=self._tick(self.report_watermarks[report.position.partition], report.time, now))
        bisect.insort(self._reports.setdefault(report.key, []), report, key=_report_order)
        heapq.heappush(self._reports_by_time, (report.time, next(self._tickets), report.key))
        for ticket in self._waiting_by_key.get(report.key, ()):
            if self._choose(self._waiting[ticket]) is report:
                self._schedule_review(ticket)

    def take_settled(self) -> list[Pair]:
        """Return the frames whose outcome no unread report can change, and forget reports none can need."""
        complete_before = min(self._report_times().values()) - self._disorder_s
        settled = []
        while self._reviews and self._reviews[0][0] < complete_before:
            _, ticket = heapq.heappop(self._reviews)
            if frame := self._waiting.pop(ticket, None):
                settled.append(Pair(frame, self._choose(frame)))
                self.waiting_bytes -= len(frame.image) + FRAME_OVERHEAD_BYTES
                self._waiting_by_key[frame.key].remove(ticket)
                if not self._waiting_by_key[frame.key]:
                    del self._waiting_by_key[frame.key]
        needed_from = self.reports_needed_from()
        while self._reports_by_time and self._reports_by_time[0][0] < needed_from:
            *_, key = heapq.heappop(self._reports_by_time)
            del self._reports[key][0]
            if not self._reports[key]:
                del self._reports[key]
        return settled

    def reports_needed_from(self) -> float:
        """The earliest time of a report that a waiting or unread frame can take, or minus infinity if not known."""
        earliest = min(self._frame_time(self.frame_watermarks), self.frames_disordered_from)
        return earliest - self._disorder_s - self._window_s

    def report_partitions_to_read(self, blocked_frame_partitions: Collection[int] = ()) -> set[int]:
        """The report partitions that are not yet past what the earliest frame needs.

        A blocked frame partition cannot move until one of its frames settles, so its watermark must not hold the
        reports back.
        """
        moving = self.frame_watermarks.keys() - blocked_frame_partitions
        earliest = self._frame_time(moving) if moving or self._waiting else self._frame_time(self.frame_watermarks)
        horizon = earliest + self._window_s + self._disorder_s
        return {partition for partition, time in self._report_times().items() if time <= horizon}

    def frame_partitions_behind(self) -> set[int]:
        """The frame partitions whose watermark is before the earliest waiting frame.

        They hold the reports back, so pausing them to save memory would deadlock the two sides.
        """
        earliest = self._frame_time(())
        return {partition for partition, watermark in self.frame_watermarks.items() if watermark.time < earliest}

    def _report_times(self) -> dict[int, float]:
        return {
            number: min(watermark.time, self.reports_disordered_from)
            for number, watermark in self.report_watermarks.items()
        }

    def _frame_time(self, partitions: Iterable[int]) -> float:
        """The earliest of the waiting frames' times and these partitions' watermarks."""
        while self._waiting_by_time and self._waiting_by_time[0][1] not in self._waiting:
            heapq.heappop(self._waiting_by_time)
        waiting = self._waiting_by_time[0][0] if self._waiting_by_time else math.inf
        return min([waiting, *(self.frame_watermarks[partition].time for partition in partitions)])

    def _tick(self, watermark: Watermark, time: float, now: float) -> float:
        """Return the time to join by. One from the future moves no watermark, and beyond the window counts as now."""
        if time <= now + self._disorder_s:
            watermark.observe(time)
        return time if time <= now + self._window_s + self._disorder_s else now

    def _choose(self, frame: Frame) -> Report | None:
        """The latest report at or before the frame, or else the first after it, within the window."""
        reports = self._reports.get(frame.key, [])
        after = bisect.bisect_right(reports, frame.time, key=lambda report: report.time)
        nearest = reports[max(after - 1, 0) : after + 1]
        return next((report for report in nearest if abs(report.time - frame.time) <= self._window_s), None)

    def _schedule_review(self, ticket: int) -> None:
        """A new report only ever brings a frame's review forward, so the first one to fall due is final."""
        frame = self._waiting[ticket]
        report = self._choose(frame)
        due = max(frame.time, report.time) if report else frame.time + self._window_s
        heapq.heappush(self._reviews, (due, ticket))


def _report_order(report: Report) -> tuple[float, int, int]:
    return report.time, report.position.partition, report.position.offset
