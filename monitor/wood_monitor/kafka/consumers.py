"""Reading topics: frames through the group, and any other whole."""

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import structlog
from kafka import ConsumerRebalanceListener, KafkaConsumer, TopicPartition
from kafka.consumer.fetcher import ConsumerRecord
from kafka.errors import KafkaTimeoutError, UnknownTopicOrPartitionError
from kafka.structs import ConsumerGroupMetadata

from wood_monitor import metrics
from wood_monitor.kafka.clients import REQUEST_TIMEOUT_MS, close_consumer, new_consumer
from wood_monitor.messages import Position
from wood_monitor.settings import Settings
from wood_monitor.stream.offsets import Checkpoint
from wood_monitor.stream.outages import Outages
from wood_monitor.stream.records import Record

log = structlog.get_logger(__name__)

END_CHECK_INTERVAL_S = 0.25
END_CHECK_TIMEOUT_MS = 2000
NO_MARK = (math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Assignment:
    """The partitions that the group gave us, and the proof of it that the broker checks at each commit."""

    partitions: frozenset[int]
    membership: ConsumerGroupMetadata


def to_record(fetched: ConsumerRecord) -> Record:
    position = Position(topic=fetched.topic, partition=fetched.partition, offset=fetched.offset)
    return Record(position, fetched.timestamp / 1000, fetched.key, fetched.value, dict(fetched.headers))


class TopicConsumer:
    def __init__(self, topic: str, consumer: KafkaConsumer, settings: Settings) -> None:
        self._topic = topic
        self._consumer = consumer
        # On a connection of its own, where no fetch delays it. Its end offsets include open transactions,
        # so a partition does not count as idle while one may still commit.
        self._lookup = new_consumer(settings, isolation_level="read_uncommitted")
        self._ends: dict[int, tuple[float, float]] = {}
        self._latest_ends: dict[int, int] = {}
        self._next_end_check = 0.0
        is_input = topic in (settings.topics["frames"], settings.topics["reports"])
        self._outages = Outages(settings.join_window_s if is_input else 0)

    def partitions(self) -> frozenset[int]:
        if partitions := self._lookup.partitions_for_topic(self._topic):
            return frozenset(partitions)
        raise UnknownTopicOrPartitionError(self._topic)

    def poll(self, timeout_s: float, max_records: int) -> list[Record]:
        fetched = self._consumer.poll(timeout_ms=1000 * timeout_s, max_records=max_records)
        return [to_record(record) for records in fetched.values() for record in records]

    def read_only(self, partitions: Collection[int]) -> None:
        """Pause every other partition."""
        assigned = self._consumer.assignment()
        wanted = {partition for partition in assigned if partition.partition in partitions}
        self._consumer.pause(*(assigned - wanted))
        self._consumer.resume(*wanted)

    def seek(self, offsets: Mapping[int, int]) -> None:
        for partition, offset in offsets.items():
            self._consumer.seek(TopicPartition(self._topic, partition), offset)

    def read_to_end(self, now: float) -> dict[int, float]:
        """For partitions that have caught up, a wall time by which all that was written has been polled."""
        if now >= self._next_end_check:
            self._mark_ends(now)
        reached = [number for number, at in self._positions().items() if at >= self._ends.get(number, NO_MARK)[0]]
        return {number: self._ends.pop(number)[1] for number in reached}

    def unread(self) -> int:
        """As of the last `read_to_end`."""
        positions = self._positions().items()
        return sum(max(self._latest_ends.get(number, 0) - at, 0) for number, at in positions if at >= 0)

    def disordered_from(self) -> float:
        """The time of the earliest outage whose held records have not all been polled. Call `read_to_end` first."""
        return self._outages.disordered_from(self._positions())

    def close(self) -> None:
        close_consumer(self._consumer)
        close_consumer(self._lookup)

    def _positions(self) -> dict[int, int]:
        """One that is not known yet is -1."""
        known = {each.partition: self._consumer.position(each, timeout_ms=0) for each in self._consumer.assignment()}
        return {number: -1 if at is None else at for number, at in known.items()}

    def _mark_ends(self, now: float) -> None:
        """Of every partition, since a rebalance may bring us any."""
        self._next_end_check = now + END_CHECK_INTERVAL_S
        partitions = [TopicPartition(self._topic, number) for number in self.partitions()]
        try:
            found = self._lookup.end_offsets(partitions, timeout_ms=END_CHECK_TIMEOUT_MS)
        except KafkaTimeoutError:
            log.warning("kafka_unreachable", topic=self._topic)
            metrics.KAFKA_TIMEOUTS.inc()
            self._outages.note_failure(now)
            return
        self._latest_ends = ends = {partition.partition: end for partition, end in found.items()}
        has_ever_lost_a_leader = any(map(self._lookup._cluster.leader_epoch_for_partition, partitions))
        # Not `now`: a look-up that spans the end of an outage would use up part of the wait.
        if wait_s := self._outages.note_contact(time.time(), ends, has_ever_lost_a_leader):
            log.info("awaiting_producers", topic=self._topic, seconds=round(wait_s, 1))
        if not self._outages.is_waiting:
            assigned = {partition.partition for partition in self._consumer.assignment()}
            self._ends = {number: self._ends.get(number, (ends[number], now)) for number in assigned & ends.keys()}


class GroupConsumer(TopicConsumer, ConsumerRebalanceListener):  # type: ignore[misc]
    """`assignment` is None during a rebalance, and a new object after each."""

    def __init__(self, settings: Settings) -> None:
        session_ms = round(1000 * settings.session_timeout_s)
        consumer = new_consumer(
            settings,
            group_id=settings.group,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 4),
            max_partition_fetch_bytes=4 * 2**20,
        )
        super().__init__(settings.topics["frames"], consumer, settings)
        self.assignment: Assignment | None = None
        consumer.subscribe([self._topic], listener=self)

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self.assignment = None

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        # This runs on the client's I/O thread, where nothing may block. The membership is taken now because
        # a later one could belong to a newer generation, and would let a stale commit through.
        self._consumer.pause(*assigned)
        partitions = frozenset(partition.partition for partition in assigned)
        self.assignment = Assignment(partitions, self._consumer.group_metadata())

    def rewind_to_committed(self, assignment: Assignment) -> dict[int, Checkpoint | None]:
        """Always seeks, because the client keeps its old position in a partition that comes back to it."""
        checkpoints: dict[int, Checkpoint | None] = {}
        for number in assignment.partitions:
            partition = TopicPartition(self._topic, number)
            # Twice, because the first answer may be the late one to a request that timed out long ago.
            for _ in range(2):
                committed = self._consumer.committed(partition, metadata=True, timeout_ms=REQUEST_TIMEOUT_MS)
            checkpoints[number] = Checkpoint(committed.offset, committed.metadata) if committed else None
            if committed:
                self._consumer.seek(partition, committed.offset)
            else:
                self._consumer.seek_to_beginning(partition)
        return checkpoints


class WholeTopicConsumer(TopicConsumer):
    """Outside the group, and commits nothing."""

    def __init__(self, settings: Settings, role: str) -> None:
        super().__init__(settings.topics[role], new_consumer(settings), settings)

    def start_from(self, partitions: Collection[int], start: float) -> None:
        assigned = [TopicPartition(self._topic, number) for number in partitions]
        self._consumer.assign(assigned)
        # The ends come first, so that a report written between the two look-ups is not skipped.
        ends = self._lookup.end_offsets(assigned, timeout_ms=REQUEST_TIMEOUT_MS)
        times = dict.fromkeys(assigned, int(1000 * max(start, 0)))
        for partition, first in self._lookup.offsets_for_times(times, timeout_ms=REQUEST_TIMEOUT_MS).items():
            self._consumer.seek(partition, first.offset if first else ends[partition])
