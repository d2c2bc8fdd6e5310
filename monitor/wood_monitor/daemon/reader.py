"""One assignment's reading: both topics into the join, as fast as there is room."""

import time

from wood_monitor import metrics
from wood_monitor.kafka.consumers import Assignment, FrameReader, WholeTopicReader
from wood_monitor.messages import DeadLetter
from wood_monitor.settings import Settings
from wood_monitor.stream.intake import Intake
from wood_monitor.stream.join import Pair
from wood_monitor.stream.records import Record

REPORTS_PER_POLL = 2000


class Inflow:
    def __init__(
        self, assignment: Assignment, frames: FrameReader, reports: WholeTopicReader, settings: Settings
    ) -> None:
        self.assignment = assignment
        self._frames = frames
        self._reports = reports
        self._report_partitions = reports.partitions()
        self._reports_started = False
        self.intake = Intake(frames.rewind_to_committed(assignment), self._report_partitions, settings)

    def is_current(self) -> bool:
        """False after a rebalance, or once the reports topic has gained a partition."""
        return self._frames.assignment is self.assignment and self._reports.partitions() == self._report_partitions

    def advance(self, frame_records: list[Record]) -> tuple[list[Pair], list[DeadLetter], int]:
        """Return the frames that have stopped waiting, any unreadable reports, and how many reports were read."""
        intake, now = self.intake, time.time()
        self._frames.seek(intake.add_frames(frame_records, now))
        for partition, idle_at in self._frames.read_to_end(now).items():
            intake.join.frame_clocks[partition].reach(idle_at)
        intake.join.frames_disordered_from = self._frames.disordered_from()

        if not self._reports_started and (start := intake.reports_start()) is not None:
            self._reports.start_from(self._report_partitions, start)
            self._reports_started = True
        report_records, letters = [], []
        if self._reports_started:
            self._reports.read_only(intake.report_partitions_to_read())
            report_records = self._reports.poll(0, REPORTS_PER_POLL)
            letters = intake.add_reports(report_records, time.time())
            for partition, idle_at in self._reports.read_to_end(now).items():
                intake.join.report_clocks[partition].reach(idle_at)
            intake.join.reports_disordered_from = self._reports.disordered_from()
        else:
            self._reports.read_to_end(now)  # So that both topics' waits for producers run at once.

        pairs = intake.take_pairs()
        metrics.WAITING_FRAMES.set(intake.join.waiting_frames)
        return pairs, letters, len(report_records)

    def regulate_frames(self, has_room: bool) -> None:
        """Without room, the backlog grows in Kafka and not in memory."""
        self._frames.read_only(self.intake.frame_partitions_to_read() if has_room else ())
