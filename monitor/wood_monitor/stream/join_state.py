"""Everything that a replica remembers about its frames, from reading one to committing its verdict."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from wood_monitor.messages import DeadLetter, LossCause, Position
from wood_monitor.settings import Settings
from wood_monitor.stream.join import UNSET_UNTIL, Join, Pair
from wood_monitor.stream.offsets import Checkpoint, OffsetTracker
from wood_monitor.stream.records import Record, parse_frame, parse_report
from wood_monitor.stream.report_table import Overflow, ReportTable

# Partitions that hold the join back may exceed the budget by as much again, or at least by this.
LEAST_OVERDRAFT_BYTES = 16 * 2**20


class Loss(NamedTuple):
    """Frames that left Kafka before they were judged. Counts of one loss have the same `identity`."""

    cause: LossCause
    identity: str
    frames: int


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
        self._settings = settings
        self._trackers = {
            partition: OffsetTracker.restore(checkpoint) if checkpoint else OffsetTracker()
            for partition, checkpoint in committed.items()
        }
        self._new = {partition for partition, checkpoint in committed.items() if not checkpoint}
        self._with_losses: set[int] = set()
        self._refused: dict[int, int] = {}
        self._needing_no_report: list[Pair] = []
        self._last_seen: dict[str, float] = {}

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
            if frame and frame.has_known_source:
                self._note_seen(frame.source, partition, record.time, now)
            if frame and frame.text is None and not frame.problem and self._settings.of(frame.source).notes:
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

    def take_pairs(self) -> list[Pair]:
        """Remove and return the frames that need no report, and those that have stopped waiting for one."""
        pairs, self._needing_no_report = self._needing_no_report, []
        return pairs + self.join.take_settled()

    def take_last_seen(self) -> tuple[dict[str, float], dict[int, float]]:
        """The time of each source's latest frame since the last call, and how far each partition has been read."""
        last_seen, self._last_seen = self._last_seen, {}
        times = {partition: watermark.time for partition, watermark in self.join.frame_watermarks.items()}
        limit = self.join.frames_disordered_from
        return last_seen, {partition: min(time, limit) for partition, time in times.items() if math.isfinite(time)}

    def frame_partitions_to_read(self) -> set[int]:
        """The partitions whose offset tracker has room.

        For backpressure, once `max_waiting_bytes` are waiting it names only those that hold the join back.
        """
        over_budget = self.join.waiting_bytes >= self._settings.max_waiting_bytes
        return (self.join.frame_partitions_behind() if over_budget else set(self._trackers)) - self._blocked()

    def reports_start(self) -> float | None:
        """The time from which to read reports, once the frames have shown it or can show no more."""
        start = self.join.reports_needed_from()
        return start if math.isfinite(start) or self._blocked() else None

    def report_partitions_to_read(self) -> set[int]:
        return self.join.report_partitions_to_read(self._blocked())

    def finish(self, frames: Iterable[Position]) -> dict[int, Checkpoint]:
        """Mark these frames as finished, and return the checkpoints to commit with their verdicts."""
        offsets = defaultdict[int, list[int]](list, {partition: [] for partition in self._with_losses})
        self._with_losses = set()
        for position in frames:
            offsets[position.partition].append(position.offset)
        return {partition: self._trackers[partition].finish(done, self.topic_id) for partition, done in offsets.items()}

    def _note_seen(self, source: str, partition: int, time: float, now: float) -> None:
        """Never before the partition's time, or a camera with a slow clock would count as silent."""
        is_credible = max(UNSET_UNTIL, now - 86_400 * self._settings.state_ttl_days) < time <= now
        time = max(time if is_credible else now, self.join.frame_watermarks[partition].time)
        self._last_seen[source] = max(time, self._last_seen.get(source, time))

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
