"""Everything that a replica remembers about its frames, from reading one to committing its verdict."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from wood_monitor.messages import DeadLetter, Position
from wood_monitor.settings import Settings
from wood_monitor.stream.join import Join, Pair
from wood_monitor.stream.offsets import Checkpoint, Ledger
from wood_monitor.stream.records import Record, parse_frame, parse_report


class Intake:
    """Lives for one assignment. After a rebalance or a failed transaction, a new one starts from Kafka's offsets."""

    def __init__(
        self, committed: Mapping[int, Checkpoint | None], report_partitions: Iterable[int], settings: Settings
    ) -> None:
        self.join = Join(committed, report_partitions, settings.join_window_s, settings.join_disorder_s)
        self._settings = settings
        self._ledgers = {
            partition: Ledger.restore(checkpoint) if checkpoint else Ledger()
            for partition, checkpoint in committed.items()
        }
        self._refused: dict[int, int] = {}
        self._needing_no_report: list[Pair] = []
        self._heard: dict[str, float] = {}

    def add_frames(self, records: Iterable[Record], now: float) -> dict[int, int]:
        """Return, for each partition whose ledger filled up, the offset from which to read it again."""
        rewinds: dict[int, int] = {}
        for record in records:
            partition, offset = record.position.partition, record.position.offset
            if partition in rewinds:
                continue
            ledger = self._ledgers[partition]
            ledger.skip_to(offset)
            if not ledger.has_room_for(offset):
                rewinds[partition] = offset
                continue
            frame = parse_frame(record, self._settings) if ledger.admit(offset) else None
            if frame and frame.has_known_source:
                # Never before the partition's time, or a camera with a slow clock would count as silent.
                heard = max(min(record.time, now), self.join.frame_clocks[partition].time)
                self._heard[frame.source] = max(heard, self._heard.get(frame.source, heard))
            if frame and frame.text is None and not frame.problem and self._settings.of(frame.source).notes:
                self.join.add_frame(frame, now)
                continue
            self.join.pass_frame(partition, record.time, now)
            if frame:
                self._needing_no_report.append(Pair(frame))
        self._refused |= rewinds
        return rewinds

    def add_reports(self, records: Iterable[Record], now: float) -> list[DeadLetter]:
        """Return dead letters for unreadable reports. Every replica reads them, so only partition 0's owner does."""
        letters = []
        for record in records:
            report = parse_report(record, self._settings)
            self.join.add_report(report, now)
            if (problem := report.problem) and 0 in self._ledgers:
                letters.append(DeadLetter(position=report.position, cause=problem.cause, detail=problem.detail))
        return letters

    def take_pairs(self) -> list[Pair]:
        pairs, self._needing_no_report = self._needing_no_report, []
        return pairs + self.join.take_settled()

    def take_heard(self) -> tuple[dict[str, float], dict[int, float]]:
        """The time of each source's latest frame since the last call, and how far each partition has been read."""
        heard, self._heard = self._heard, {}
        clocks, limit = self.join.frame_clocks.items(), self.join.frames_disordered_from
        return heard, {partition: min(clock.time, limit) for partition, clock in clocks if math.isfinite(clock.time)}

    def frame_partitions_to_read(self) -> set[int]:
        over_budget = self.join.waiting_bytes >= self._settings.max_waiting_bytes
        return (self.join.frame_partitions_behind() if over_budget else set(self._ledgers)) - self._blocked()

    def reports_start(self) -> float | None:
        """The time from which to read reports, once the frames have shown it or can show no more."""
        start = self.join.reports_needed_from()
        return start if math.isfinite(start) or self._blocked() else None

    def report_partitions_to_read(self) -> set[int]:
        return self.join.report_partitions_to_read(self._blocked())

    def finish(self, frames: Iterable[Position]) -> dict[int, Checkpoint]:
        """Return what to commit with these frames' verdicts."""
        offsets = defaultdict(list)
        for position in frames:
            offsets[position.partition].append(position.offset)
        return {partition: self._ledgers[partition].finish(done) for partition, done in offsets.items()}

    def _blocked(self) -> set[int]:
        self._refused = {
            partition: offset
            for partition, offset in self._refused.items()
            if not self._ledgers[partition].has_room_for(offset)
        }
        return set(self._refused)
