"""Reads both input topics into the join, as fast as there is room, and returns the pairs."""

import math
import time
from collections.abc import Callable, Iterable, Mapping

import structlog

from wood_monitor import metrics
from wood_monitor.kafka.interface import Assignment, Consumer, FrameConsumer, KafkaTimeoutError, Offsets, ReportConsumer
from wood_monitor.messages import DeadLetter, Position
from wood_monitor.settings import Settings
from wood_monitor.stream.join import Pair, Watermark
from wood_monitor.stream.join_state import JoinState
from wood_monitor.stream.outages import Outages

log = structlog.get_logger(__name__)

REPORTS_PER_POLL = 2000
# kafka-python drops a group join that completes between two polls, so polls are long until we are in.
JOINING_POLL_S = 1.0
END_CHECK_INTERVAL_S = 0.25

Clock = Callable[[], float]


class PartitionsChangedError(Exception):
    """The group has rebalanced, or the reports topic has grown. All that is not committed will be read again."""


class PairReader:
    """Polls the frames and reports topics, and joins their records into pairs.

    Call `join_group` until it `is_ready`, and then `poll`.
    """

    def __init__(
        self, frames: FrameConsumer, reports: ReportConsumer, settings: Settings, clock: Clock = time.time
    ) -> None:
        self._frames, self._reports, self._settings, self._clock = frames, reports, settings, clock
        self._frame_ends, self._report_ends = (TopicEnds(each, settings, clock) for each in (frames, reports))
        self._assignment: Assignment | None = None
        self._state = JoinState({}, (), settings)
        self._reports_started = False
        self.is_idle = False  # Whether the last poll found no record.

    def is_ready(self) -> bool:
        """Whether it is in the group, and knows where to go on. Any thread may ask."""
        return self._assignment is not None

    def join_group(self) -> None:
        """Wait up to a second for an assignment, and start from its committed offsets."""
        self._frames.read_only(())
        self._frames.poll(JOINING_POLL_S, 1)
        if assignment := self._frames.assignment:
            committed = self._frames.rewind_to_committed(assignment)
            self._state = JoinState(committed, self._reports.partitions(), self._settings)
            self._assignment, self._reports_started = assignment, False
            log.info("ready", partitions=sorted(assignment.partitions))

    def reset(self) -> None:
        """Forget all that is not committed. It must then join again."""
        self._assignment, self.is_idle = None, False
        self._state = JoinState({}, (), self._settings)

    def poll(self, room: int, timeout_s: float) -> tuple[list[Pair], list[DeadLetter]]:
        """Read up to `room` frames. Return those that have stopped waiting, and letters for unreadable reports."""
        state = self._state
        # Backpressure: without room, the backlog grows in Kafka and not in memory.
        self._frames.read_only(state.frame_partitions_to_read() if room else ())
        frames = self._frames.poll(timeout_s, max(room, 1))
        has_new_reports = self._reports.partitions() != state.join.report_watermarks.keys()
        if self._frames.assignment is not self._assignment or has_new_reports:
            raise PartitionsChangedError
        self._frames.seek(state.add_frames(frames, self._clock()))
        state.join.frames_disordered_from = self._frame_ends.advance_idle(state.join.frame_watermarks)
        self.is_idle = not frames
        letters, pairs = self._poll_reports(), state.take_pairs()
        metrics.WAITING_FRAMES.set(state.join.waiting_frames)
        return pairs, letters

    def offsets_after(self, frames: Iterable[Position]) -> Offsets:
        """Mark these frames as finished, and return what to commit with their verdicts. If that fails, `reset`."""
        assert self._assignment
        return Offsets(self._state.finish(frames), self._assignment)

    def take_last_seen(self) -> tuple[dict[str, float], dict[int, float]]:
        """The time of each source's latest frame since the last call, and each partition's watermark."""
        return self._state.take_last_seen()

    def frame_partitions(self) -> frozenset[int]:
        """All partitions of the frames topic, whichever replica has them."""
        return self._frames.partitions()

    def unread_frames(self) -> int:
        """How many offsets this replica is behind the ends of its frame partitions."""
        return self._frame_ends.unread()

    def _poll_reports(self) -> list[DeadLetter]:
        state, letters = self._state, []
        if not self._reports_started and (start := state.reports_start()) is not None:
            self._reports.start_from(state.join.report_watermarks.keys(), start)
            self._reports_started = True
        if self._reports_started:
            self._reports.read_only(state.report_partitions_to_read())
            reports = self._reports.poll(0, REPORTS_PER_POLL)
            letters = state.add_reports(reports, self._clock())
            self.is_idle &= not reports
        # Also before they start, so that both topics' waits for producers run at once.
        watermarks = state.join.report_watermarks if self._reports_started else {}
        state.join.reports_disordered_from = self._report_ends.advance_idle(watermarks)
        return letters


class TopicEnds:
    """Follows a topic's end offsets, which show both an idle partition and an outage."""

    def __init__(self, consumer: Consumer, settings: Settings, clock: Clock) -> None:
        self._consumer, self._clock = consumer, clock
        self._outages = Outages(settings.join_window_s)
        self._latest: dict[int, int] = {}
        self._marks: dict[int, tuple[float, float]] = {}  # An end offset still to be reached, and when it was the end.
        self._next_check = 0.0

    def advance_idle(self, watermarks: Mapping[int, Watermark]) -> float:
        """Move the watermarks of partitions that have caught up to the wall clock.

        Return the time of the earliest outage whose held records have not all been polled, or infinity.
        """
        if (now := self._clock()) >= self._next_check:
            self._next_check = now + END_CHECK_INTERVAL_S
            self._look_up(now)
        positions = self._consumer.positions()
        for partition, at in positions.items():
            end, time_of_end = self._marks.get(partition, (math.inf, math.inf))
            if at >= end:
                del self._marks[partition]
                if partition in watermarks:
                    watermarks[partition].advance_to(time_of_end)
        return self._outages.disordered_from(positions)

    def unread(self) -> int:
        """How many offsets the consumer is behind, as of the last look-up."""
        positions = self._consumer.positions().items()
        return sum(max(self._latest.get(partition, 0) - at, 0) for partition, at in positions if at >= 0)

    def _look_up(self, now: float) -> None:
        try:
            self._latest, has_ever_lost_a_leader = self._consumer.end_offsets()
        except KafkaTimeoutError:
            log.warning("kafka_unreachable", topic=self._consumer.topic)
            metrics.KAFKA_TIMEOUTS.inc()
            self._outages.note_failure(now)
            return
        # Not `now`: a look-up that spans the end of an outage would use up part of the wait.
        if wait_s := self._outages.note_contact(self._clock(), self._latest, has_ever_lost_a_leader):
            log.info("awaiting_producers", topic=self._consumer.topic, seconds=round(wait_s, 1))
        if not self._outages.is_waiting:
            assigned = self._consumer.positions().keys() & self._latest.keys()
            self._marks = {number: self._marks.get(number, (self._latest[number], now)) for number in assigned}
