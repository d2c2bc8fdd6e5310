"""One assignment's reading: both topics into the join, as fast as there is room."""

import time

from wood_monitor import metrics
from wood_monitor.kafka.consumers import Assignment, GroupConsumer, WholeTopicConsumer
from wood_monitor.messages import DeadLetter
from wood_monitor.settings import Settings
from wood_monitor.stream.join import Pair
from wood_monitor.stream.join_state import JoinState
from wood_monitor.stream.records import Record

REPORTS_PER_POLL = 2000


class Inflow:
    def __init__(
        self, assignment: Assignment, frames: GroupConsumer, reports: WholeTopicConsumer, settings: Settings
    ) -> None:
        self.assignment = assignment
        self._frames = frames
        self._reports = reports
        self._report_partitions = reports.partitions()
        self._reports_started = False
        self.state = JoinState(frames.rewind_to_committed(assignment), self._report_partitions, settings)

    def is_current(self) -> bool:
        """False after a rebalance, or once the reports topic has gained a partition."""
        return self._frames.assignment is self.assignment and self._reports.partitions() == self._report_partitions

    def advance(self, frame_records: list[Record]) -> tuple[list[Pair], list[DeadLetter], int]:
        """Return the frames that have stopped waiting, any unreadable reports, and how many reports were read."""
        state, now = self.state, time.time()
        self._frames.seek(state.add_frames(frame_records, now))
        for partition, idle_at in self._frames.read_to_end(now).items():
            state.join.frame_watermarks[partition].advance_to(idle_at)
        state.join.frames_disordered_from = self._frames.disordered_from()

        if not self._reports_started and (start := state.reports_start()) is not None:
            self._reports.start_from(self._report_partitions, start)
            self._reports_started = True
        report_records, letters = [], []
        if self._reports_started:
            self._reports.read_only(state.report_partitions_to_read())
            report_records = self._reports.poll(0, REPORTS_PER_POLL)
            letters = state.add_reports(report_records, time.time())
            for partition, idle_at in self._reports.read_to_end(now).items():
                state.join.report_watermarks[partition].advance_to(idle_at)
            state.join.reports_disordered_from = self._reports.disordered_from()
        else:
            self._reports.read_to_end(now)  # So that both topics' waits for producers run at once.

        pairs = state.take_pairs()
        metrics.WAITING_FRAMES.set(state.join.waiting_frames)
        return pairs, letters, len(report_records)

    def apply_backpressure(self, has_room: bool) -> None:
        """Without room, the backlog grows in Kafka and not in memory."""
        self._frames.read_only(self.state.frame_partitions_to_read() if has_room else ())
