"""Reads both input topics into the join, as fast as there is room, and returns the pairs."""

import math
import time
from collections.abc import Collection, Iterable

import structlog

from wood_monitor import metrics
from wood_monitor.daemon.text_spool import TextSpool
from wood_monitor.daemon.topic_ends import Clock, TopicEnds
from wood_monitor.kafka.interface import Assignment, FrameConsumer, PartitionConsumer, TopicInfo
from wood_monitor.messages import DeadLetter, Position
from wood_monitor.settings import Settings
from wood_monitor.stream.join import Pair
from wood_monitor.stream.join_state import JoinState, Loss, OpenFrame
from wood_monitor.stream.offsets import Checkpoint
from wood_monitor.stream.ordering import Mark
from wood_monitor.stream.outages import RESEND_S
from wood_monitor.stream.records import Record

log = structlog.get_logger(__name__)

REPORTS_PER_POLL = 2000
# kafka-python drops a group join that completes between two polls, so polls are long until we are in.
JOINING_POLL_S = 1.0
OVERDUE_S = 2


class PartitionsChangedError(Exception):
    """The group has rebalanced, or a topic has grown or been recreated. All that is not committed is read again."""


class PairReader:
    """Polls both input topics into the join. Call `join_group` until it returns True, and then `poll`."""

    def __init__(
        self, frames: FrameConsumer, reports: PartitionConsumer, settings: Settings, clock: Clock = time.time
    ) -> None:
        self._frames, self._reports, self._settings, self._clock = frames, reports, settings, clock
        self._frame_ends, self._report_ends = (TopicEnds(each, settings, clock) for each in (frames, reports))
        self.assignment = Assignment(frozenset(), None)
        self.committed = frames.committed
        self._state = JoinState({}, (), settings)
        self._reports_topic = TopicInfo("", frozenset())
        self._first_frames_topic: TopicInfo | None = None
        self._reports_started = False
        self._has_new_reports: bool | None = None  # None if the last poll brought none at all.
        self._furthest_reports: dict[int, int] = {}
        self.losses: list[Loss] = []  # Frames that it has found missing. Clear it once they are announced.
        self._awaited_since: dict[int, float] = {}  # Partitions with unread frames, which have yet to give one.
        self._is_starved = self._is_ahead = self._awaits_transaction = False
        self._next_transaction_check = 0.0
        self.is_idle = False  # Whether the last poll found no record.

    @property
    def frames_topic(self) -> TopicInfo:
        """As it was last described, with the partitions of all replicas."""
        return self._frame_ends.topic

    @property
    def partitions(self) -> frozenset[int]:
        return self.assignment.partitions

    @property
    def has_all_partitions(self) -> bool:
        return self.partitions == self.frames_topic.partitions

    @property
    def saw_recreation(self) -> bool:
        """Whether the frames topic has been deleted and made again since the process began."""
        return self._first_frames_topic is not None and self._first_frames_topic.id != self.frames_topic.id

    def join_group(self) -> bool:
        """Wait up to a second for an assignment, and start from its committed offsets. Return whether it came."""
        for ends in (self._frame_ends, self._report_ends):
            ends.look_up()  # Or a long rebalance would pass for an outage.
        self._frames.read_only(())
        self._frames.poll(0 if self._frames.assignment else JOINING_POLL_S, 1)
        if not (assignment := self._frames.assignment):
            return False
        self._frame_ends.describe()
        self._report_ends.describe()
        # Those are committed with the offsets that pass them, so they are found again if they were not announced.
        self.losses = [loss for loss in self.losses if loss.cause != "retention"]
        self._note_deletion()
        topic_id, committed = self.frames_topic.id, self._frames.rewind_to_committed(assignment)
        if stale := [number for number, each in committed.items() if each and each.is_of_another_topic(topic_id)]:
            self._frames.seek(self._frames.start_offsets(stale))
            committed |= dict.fromkeys(stale)
        committed |= {
            number: Checkpoint(0, "") for number in self._made_since_start(committed) if not committed[number]
        }
        self._reports_topic = self._report_ends.topic
        self._state = JoinState(committed, self._reports_topic.partitions, self._settings, topic_id, TextSpool())
        self.assignment, self._reports_started, self._awaited_since, self.is_idle = assignment, False, {}, False
        return True

    def reconnect(self) -> None:
        """Replace the Kafka clients, in case one of them is stuck. It must then join again."""
        self._frames.reconnect()
        self._reports.reconnect()

    def poll(self, room: int, timeout_s: float, until: float = math.inf) -> tuple[list[Pair], list[DeadLetter]]:
        """Read up to `room` frames from the partitions that are not past `until`.

        Return the frames that have stopped waiting, and letters for unreadable reports.
        """
        state, now = self._state, self._clock()
        state.read_limit = until
        ahead, unread = state.ahead(), self._frame_ends.unread().keys()
        self._is_ahead = ahead >= self.partitions & unread
        # Backpressure: without room, the backlog grows in Kafka and not in memory.
        wanted = state.frame_partitions_to_read() - ahead if room else set()
        # In a backlog only the partition that is furthest behind is read, so that they all move in step.
        behind = sorted(wanted & unread - self._unyielding(), key=state.time_of)
        self._frames.read_only(wanted := wanted.difference(behind[1:]))
        self._awaited_since = dict.fromkeys(behind[:1], now) | self._awaited_since
        self._add_frames(frames := self._frames.poll(timeout_s, max(room, 1)))
        unread = self._frame_ends.unread().keys()
        self._note_starving(set() if frames else wanted & unread)
        awaited = (unread - {record.position.partition for record in frames}) & (wanted | self._unyielding())
        self._awaited_since = {each: since for each, since in self._awaited_since.items() if each in awaited}
        letters, pairs = self._poll_reports(), state.take_pairs(self._clock())
        metrics.WAITING_FRAMES.set(state.join.waiting_frames)
        return pairs, letters

    def finish(self, frames: Collection[Position]) -> tuple[list[OpenFrame], dict[int, Checkpoint]]:
        """Close these frames, and return them with the checkpoints to commit. If that fails, join again."""
        return self._state.finish(frames)

    def marks(self, is_working: bool, is_paused: bool = False) -> list[Mark]:
        """How far it has come. A partition is not stuck while it waits for its turn, for the owner or for producers."""
        on_hold = self._state.frame_partitions_to_read() - self._unyielding() if is_working else set()
        on_hold |= self.partitions if is_paused or self._frame_ends.awaits_producers else self._state.ahead()
        return self._state.marks(self._clock(), () if self._frame_ends.failure else on_hold)

    def lag_s(self) -> float:
        """How old the frames of its slowest partition are by the time that they are scored."""
        now, watermarks = self._clock(), self._state.join.frame_watermarks
        unread = set() if self._awaits_transaction else self._frame_ends.unread().keys()
        times = filter(math.isfinite, (watermarks[each].time for each in self.partitions & unread))
        return max(self._state.queued_s(now), now - min(times, default=now))

    def unread_frames(self) -> int:
        """How many offsets of its partitions it has yet to read."""
        return sum(self._frame_ends.unread().values())

    def stall_cause(self) -> str | None:
        """Why it returns no pairs although it should, or None if it has none to return."""
        join = self._state.join
        if failure := self._frame_ends.failure or self._report_ends.failure:
            return failure
        is_owing = self._is_starved or (self.unread_frames() and not join.waiting_frames and not self._is_ahead)
        if is_owing and not self._awaits_transaction:
            return "there are frames that cannot be read"
        if join.waiting_frames and (self._frame_ends.awaits_producers or self._report_ends.awaits_producers):
            return "frames wait for what producers held through an outage"
        if self._has_new_reports is not None:
            return None if self._has_new_reports else "it is reading the reports again"
        if join.has_overdue_frames(self._clock() - OVERDUE_S, self._settings.producer_timeout_s + RESEND_S):
            return "frames wait, and the reports cannot be read to their end"
        return None

    def _unyielding(self) -> set[int]:
        """Partitions that have unread offsets and give no frame. They must not keep the others from being read."""
        return {each for each, since in self._awaited_since.items() if self._clock() - since > OVERDUE_S}

    def _made_since_start(self, partitions: Iterable[int]) -> list[int]:
        """These frame partitions have no old history, so whatever is missing from their start was lost."""
        first = self._first_frames_topic = self._first_frames_topic or self.frames_topic
        return [number for number in partitions if self.frames_topic.id != first.id or number not in first.partitions]

    def _note_starving(self, partitions: set[int]) -> None:
        """These have unread offsets and gave no frame, which is in order while a producer's transaction is open."""
        self._is_starved, now = bool(partitions), self._clock()
        if not partitions:
            self._awaits_transaction, self._next_transaction_check = False, now + OVERDUE_S
        elif now >= self._next_transaction_check:
            self._next_transaction_check = now + OVERDUE_S
            ends, positions = self._frames.committed_ends(partitions), self._frames.positions()
            self._awaits_transaction = all(positions.get(number, -1) >= end for number, end in ends.items())

    def _add_frames(self, frames: list[Record]) -> None:
        state, positions = self._state, self._frames.positions()
        if self._frames.assignment is not self.assignment:
            raise PartitionsChangedError
        firsts = {record.position.partition: record.position.offset for record in reversed(frames)}
        jumps = state.jumps(positions | firsts)
        if any(jump < 0 for jump in jumps.values()):
            self._frame_ends.describe()
        self._frame_ends.look_up()
        if self.frames_topic.id != state.topic_id:
            raise PartitionsChangedError
        if skipping := [partition for partition, jump in jumps.items() if jump > 0]:
            starts = self._frames.start_offsets(skipping)
            self.losses += state.expired({each: min(starts[each], (positions | firsts)[each]) for each in skipping})
        self._frames.seek(rewinds := state.add_frames(frames, self._clock()))
        state.read_up_to(positions := positions | rewinds)
        self._frame_ends.advance_idle(positions, state.join.frame_watermarks)
        state.join.frames_disordered_from = self._frame_ends.held_from()
        state.frames_disordered_from = self._frame_ends.disordered_from()
        self.is_idle = not frames

    def _poll_reports(self) -> list[DeadLetter]:
        state, join, letters = self._state, self._state.join, []
        self._has_new_reports = None
        if not self._reports_started and (start := state.reports_start()) is not None:
            self._reports.start_from(join.report_watermarks.keys(), start)
            self._reports_started = True
        if self._reports_started:
            self._reports.read_only(state.report_partitions_to_read())
            reports = self._reports.poll(0, REPORTS_PER_POLL)
            letters = state.add_reports(reports, self._clock())
            self._note_reports(reports)
        # Also before they start, so that both topics' waits for producers run at once.
        self._report_ends.look_up()
        if self._report_ends.topic != self._reports_topic:  # Before any frame settles without the new partition.
            raise PartitionsChangedError
        self._report_ends.advance_idle(
            self._reports.positions(), join.report_watermarks if self._reports_started else {}
        )
        join.reports_disordered_from = self._report_ends.disordered_from()
        join.reports_held_from = self._report_ends.held_from()
        return letters

    def _note_reports(self, reports: list[Record]) -> None:
        if reports:
            self.is_idle = self._has_new_reports = False
        for partition, offset in {each.position.partition: each.position.offset for each in reports}.items():
            if offset > self._furthest_reports.get(partition, -1):
                self._furthest_reports[partition], self._has_new_reports = offset, True
        if (table := self._state.join.reports).dropped:
            log.error("reports_dropped", reports=table.dropped, remedy="raise max_reports, or keep reports less long")
            table.dropped = 0

    def _note_deletion(self) -> None:
        if self._state.topic_id not in ("", self.frames_topic.id):
            if self._state.join.frame_watermarks:  # A replica with no partition has lost nothing.
                self.losses.append(self._state.deleted(self._frame_ends.ends_of_deleted))
            self._state = JoinState({}, (), self._settings)
