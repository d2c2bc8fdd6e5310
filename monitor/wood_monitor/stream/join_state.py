"""Everything that a replica remembers about its frames, from reading one to committing its observation."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from wood_monitor.messages import DeadLetter, LossCause, Position
from wood_monitor.settings import Settings
from wood_monitor.stream.join import UNSET_UNTIL, Join, Pair
from wood_monitor.stream.offsets import Checkpoint, OffsetTracker
from wood_monitor.stream.ordering import Mark, Turn
from wood_monitor.stream.outages import RESEND_S
from wood_monitor.stream.records import Frame, Record, parse_frame, parse_report
from wood_monitor.stream.report_table import Overflow, ReportTable

# Partitions that hold the join back may exceed the budget by as much again, or at least by this.
LEAST_OVERDRAFT_BYTES = 16 * 2**20


class Loss(NamedTuple):
    """Frames that left Kafka before they were judged. Counts of one loss have the same `identity`."""

    cause: LossCause
    identity: str
    frames: int
    is_of_observations: bool = False  # Most of that topic's offsets are no frames, so they cannot be counted.

    @property
    def summary(self) -> str:
        if self.is_of_observations:
            event = "lost unread records to retention" if self.cause == "retention" else "was recreated"
            return f"The observations topic {event}. It may have held frames that had not been judged."
        if self.cause == "retention":
            return f"Retention removed {self.frames:,} frames before they were judged."
        count = f"At least {self.frames:,} of its frames" if self.frames else "It may have held frames that"
        return f"The topic was recreated. {count} had not been judged."


@dataclass
class OpenFrame:
    """A frame that has been read, and has no observation yet. `stamp` is its timestamp, unless that was unset."""

    source: str
    stamp: float
    turn: Turn
    read_at: float
    paired_at: float | None = None


class JoinState:
    """The join and each frame partition's offset tracker, for one assignment.

    After a rebalance or a failed transaction, a new one starts from Kafka's offsets.
    """

    def __init__(
        self,
        committed: Mapping[int, Checkpoint | None],
        report_partitions: Iterable[int],
        settings: Settings,
        topic_id: str = "",
        overflow: Overflow | None = None,
    ) -> None:
        standing_s = max(settings.report_lifetime_s - settings.join_window_s, 0)
        reports = ReportTable(settings.max_reports, {} if overflow is None else overflow, standing_s)
        self.join = Join(committed, report_partitions, settings.join_window_s, settings.join_disorder_s, reports)
        self.topic_id = topic_id
        self.frames_disordered_from = math.inf  # After an outage, while producers are expected to catch up.
        self.read_limit = math.inf
        self._settings = settings
        self._trackers = {
            partition: OffsetTracker.restore(checkpoint) if checkpoint else OffsetTracker()
            for partition, checkpoint in committed.items()
        }
        self._new = {partition for partition, checkpoint in committed.items() if not checkpoint}
        self._with_losses: set[int] = set()
        self._refused: dict[int, int] = {}
        self._needing_no_report: list[Pair] = []
        self._open: dict[Position, OpenFrame] = {}

    def add_frames(self, records: Iterable[Record], now: float) -> dict[int, int]:
        """Parse frames and add them to the join, skipping those that are already finished.

        Return, for each partition whose tracker filled up, the offset from which to read it again.
        """
        rewinds: dict[int, int] = {}
        for record in records:
            partition, offset = record.position.partition, record.position.offset
            if partition in rewinds:
                continue
            tracker = self._trackers[partition]
            tracker.skip_to(offset)
            self._new.discard(partition)
            if not tracker.has_room_for(offset):
                rewinds[partition] = offset
                continue
            frame = parse_frame(record, self._settings) if tracker.admit(offset) else None
            if frame:
                self._open[frame.position] = self._opened(frame, now)
            if frame and frame.text is None and frame.note_need != "ignored":
                self.join.add_frame(frame, now)
                continue
            self.join.pass_frame(partition, record.time, now)
            if frame:
                self._needing_no_report.append(Pair(frame))
        self._refused |= rewinds
        return rewinds

    def jumps(self, next_offsets: Mapping[int, int]) -> dict[int, int]:
        """By how much each partition's next offset differs from the one that was expected, where it does."""
        known = {partition: at for partition, at in next_offsets.items() if at >= 0 and partition not in self._new}
        differences = {partition: at - self._trackers[partition].next_to_read for partition, at in known.items()}
        return {partition: difference for partition, difference in differences.items() if difference}

    def expired(self, log_starts: Mapping[int, int]) -> list[Loss]:
        """The frames that retention removed, given where these partitions now start. Call it before `add_frames`."""
        losses = []
        for partition, start in log_starts.items():
            tracker = self._trackers[partition]
            if count := tracker.unread_before(start):
                losses.append(Loss("retention", f"{self.topic_id}/{partition}/up to {start}", count))
                self._with_losses.add(partition)
        return losses

    def deleted(self, end_offsets: Mapping[int, int]) -> Loss:
        """The frames that went with the topic, given where it was last seen to end."""
        count = sum(tracker.unfinished_before(end_offsets.get(number, 0)) for number, tracker in self._trackers.items())
        return Loss("topic_recreated", f"{self.topic_id}/{sorted(self._trackers)}", count)

    def read_up_to(self, positions: Mapping[int, int]) -> None:
        """Pass over offsets that held no frame, such as the markers of a producer's transactions."""
        for partition, at in positions.items():
            if at >= 0:
                self._trackers[partition].skip_to(at)
                self._new.discard(partition)

    def add_reports(self, records: Iterable[Record], now: float) -> list[DeadLetter]:
        """Parse reports and add them to the join. Return dead letters for the unreadable ones.

        Every replica reads all reports, so only the owner of frame partition 0 returns any.
        """
        letters = []
        for record in records:
            report = parse_report(record, self._settings)
            self.join.add_report(report, now)
            if (problem := report.problem) and 0 in self._trackers:
                letters.append(DeadLetter(position=report.position, cause=problem.cause, detail=problem.detail))
        return letters

    def take_pairs(self, now: float) -> list[Pair]:
        """Remove and return the frames that need no report, and those that have stopped waiting for one."""
        pairs, self._needing_no_report = self._needing_no_report + self.join.take_settled(), []
        for pair in pairs:
            self._open[pair.frame.position].paired_at = now
        return pairs

    def marks(self, now: float, on_hold: Collection[int] = ()) -> list[Mark]:
        """How far each partition has been read, and which sources' frames are still open in it."""
        settings, join = self._settings, self.join
        is_after_outage = math.isfinite(join.reports_held_from)
        wait_s = settings.order_wait_s + is_after_outage * (settings.producer_timeout_s + RESEND_S)
        holding, overdue = defaultdict[int, dict[str, float]](dict), defaultdict[int, set[str]](set)
        for position, frame in self._open.items():
            if frame.paired_at is None and now - frame.read_at > wait_s:
                overdue[position.partition].add(frame.source)
            else:
                own = holding[position.partition]
                own[frame.source] = min(frame.turn.time, own.get(frame.source, math.inf))
        return [
            Mark(each, self.time_of(each), tracker.next_to_read, holding[each], (*overdue[each],), each in on_hold)
            for each, tracker in self._trackers.items()
        ]

    def time_of(self, partition: int) -> float:
        """Up to when a frame partition has been read."""
        return min(self.join.frame_watermarks[partition].time, self.frames_disordered_from)

    def queued_s(self, now: float) -> float:
        """The age of the oldest pair that waits for its scores, less any time that it waited for its report."""
        queued = (each for each in self._open.values() if each.paired_at)
        return max((each.read_at - each.turn.arrival + now - (each.paired_at or now) for each in queued), default=0)

    def frame_partitions_to_read(self) -> set[int]:
        """The partitions whose offset tracker has room.

        For backpressure, once `max_waiting_bytes` are waiting it names only those that hold the join back.
        """
        over_budget = self.join.waiting_bytes >= self._settings.max_waiting_bytes
        return (self.join.frame_partitions_behind() if over_budget else set(self._trackers)) - self._blocked()

    def ahead(self) -> set[int]:
        """The frame partitions that are past `read_limit`, and so wait for slower ones."""
        return {partition for partition in self._trackers if self.time_of(partition) > self.read_limit}

    def reports_start(self) -> float | None:
        """The time from which to read reports, once the frames have shown it or can show no more."""
        start = self.join.reports_needed_from()
        return start if math.isfinite(start) or self._blocked() else None

    def report_partitions_to_read(self) -> set[int]:
        return self.join.report_partitions_to_read(self._blocked() | self.ahead())

    def finish(self, frames: Collection[Position]) -> tuple[list[OpenFrame], dict[int, Checkpoint]]:
        """Close these frames. Return them, and the checkpoints to commit with their observations."""
        offsets = defaultdict[int, list[int]](list, {partition: [] for partition in self._with_losses})
        self._with_losses = set()
        for position in frames:
            offsets[position.partition].append(position.offset)
        checkpoints = {each: self._trackers[each].finish(done, self.topic_id) for each, done in offsets.items()}
        return [self._open.pop(position) for position in frames], checkpoints

    def _opened(self, frame: Frame, now: float) -> OpenFrame:
        watermark, stamp = self.time_of(frame.position.partition), frame.time
        if stamp <= UNSET_UNTIL:
            stamp = watermark if math.isfinite(watermark) else now
        turn = Turn.of(stamp, watermark, now, self._settings.join_disorder_s)
        if now - turn.arrival > 86_400 * self._settings.state_ttl_days:  # No backlog is that old.
            turn = turn._replace(arrival=now)
        return OpenFrame(frame.source, stamp, turn, now)

    def _blocked(self) -> set[int]:
        budget = self._settings.max_waiting_bytes
        if self.join.waiting_bytes >= budget + max(budget, LEAST_OVERDRAFT_BYTES):
            return set(self._trackers)  # As when their frames are from the future, and move no watermark.
        self._refused = {
            partition: offset
            for partition, offset in self._refused.items()
            if not self._trackers[partition].has_room_for(offset)
        }
        return set(self._refused)
