"""The interface's consumers, on kafka-python: frames through the group, and any other topic whole."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Any

from kafka import ConsumerRebalanceListener, TopicPartition
from kafka.consumer.fetcher import ConsumerRecord
from kafka.errors import TopicAuthorizationFailedError, UnknownTopicOrPartitionError

from wood_monitor.errors import WoodError
from wood_monitor.kafka.batches import Refused
from wood_monitor.kafka.clients import REQUEST_TIMEOUT_MS, close_consumer, new_consumer
from wood_monitor.kafka.interface import Assignment, EndOffsets, TopicInfo
from wood_monitor.messages import Position
from wood_monitor.settings import Settings
from wood_monitor.stream.offsets import Checkpoint
from wood_monitor.stream.records import Record

LOOKUP_TIMEOUT_MS = 2000


class RecordConverter:
    """Turns kafka-python's records into ours, and decodes those of a topic whose format needs a schema."""

    def __init__(self, settings: Settings) -> None:
        self._decoders: dict[str, Callable[[Record], Record]] = {}
        for role, name in (("frames", settings.frames_format), ("reports", settings.reports_format)):
            if name not in ("plain", "text"):
                try:
                    from wood_monitor.kafka.schemas import SchemaDecoder
                except ImportError:
                    raise WoodError(f"{role}_format {name} needs: pip install '.[schemas]'") from None
                self._decoders[settings.topics[role]] = SchemaDecoder(settings, role, name)

    def __call__(self, fetched: ConsumerRecord) -> Record:
        position = Position(topic=fetched.topic, partition=fetched.partition, offset=fetched.offset)
        problem = fetched.value.problem if isinstance(fetched.value, Refused) else None
        record = Record(position, fetched.timestamp / 1000, fetched.key, fetched.value, dict(fetched.headers), problem)
        return decode(record) if (decode := self._decoders.get(fetched.topic)) else record


class TopicConsumer:
    """Reads one topic with kafka-python, as the `Consumer` of the interface."""

    def __init__(self, topic: str, settings: Settings, **options: Any) -> None:
        self.topic, self._settings, self._options = topic, settings, options
        self._partitions: list[TopicPartition] = []
        self._convert = RecordConverter(settings)
        self._connect()

    def reconnect(self) -> None:
        old = self._consumer, self._lookup
        self._connect()
        for consumer in old:
            close_consumer(consumer)

    def describe(self) -> TopicInfo:
        cluster = self._lookup.fresh_metadata(self.topic, is_new=not self._partitions, timeout_ms=LOOKUP_TIMEOUT_MS)
        if self.topic in cluster.unauthorized_topics:
            raise TopicAuthorizationFailedError(self.topic)
        if not (partitions := cluster.partitions_for_topic(self.topic)):
            raise UnknownTopicOrPartitionError(self.topic)
        self._partitions = [TopicPartition(self.topic, number) for number in partitions]
        topic_id = cluster.topic_id(self.topic)
        return TopicInfo(topic_id.hex if topic_id else "", frozenset(partitions))

    def poll(self, timeout_s: float, max_records: int) -> list[Record]:
        fetched = self._consumer.poll(timeout_ms=1000 * timeout_s, max_records=max_records)
        return [self._convert(record) for records in fetched.values() for record in records]

    def read_only(self, partitions: Collection[int]) -> None:
        assigned = self._consumer.assignment()
        wanted = {partition for partition in assigned if partition.partition in partitions}
        self._consumer.pause(*(assigned - wanted))
        self._consumer.resume(*wanted)

    def seek(self, offsets: Mapping[int, int]) -> None:
        for partition, offset in offsets.items():
            self._consumer.seek(TopicPartition(self.topic, partition), offset)

    def positions(self) -> dict[int, int]:
        known = {each.partition: self._consumer.position(each, timeout_ms=0) for each in self._consumer.assignment()}
        return {number: -1 if at is None else at for number, at in known.items()}

    def start_offsets(self, partitions: Collection[int]) -> dict[int, int]:
        wanted = [TopicPartition(self.topic, number) for number in partitions]
        found = self._lookup.beginning_offsets(wanted, timeout_ms=REQUEST_TIMEOUT_MS)
        return {partition.partition: start for partition, start in found.items()}

    def end_offsets(self) -> EndOffsets:
        found = self._lookup.end_offsets(self._partitions, timeout_ms=LOOKUP_TIMEOUT_MS)
        has_ever_lost_a_leader = self._lookup.has_ever_lost_a_leader(self._partitions)
        return EndOffsets({partition.partition: end for partition, end in found.items()}, has_ever_lost_a_leader)

    def close(self) -> None:
        close_consumer(self._consumer)
        close_consumer(self._lookup)

    def _connect(self) -> None:
        with ExitStack() as on_failure:
            # On a connection of its own, where no fetch delays it. Its end offsets include open transactions,
            # so a partition does not count as idle while one may still commit.
            lookup = new_consumer(self._settings, isolation_level="read_uncommitted")
            on_failure.callback(close_consumer, lookup)
            self._consumer, self._lookup = new_consumer(self._settings, **self._options), lookup
            on_failure.pop_all()


class GroupConsumer(TopicConsumer, ConsumerRebalanceListener):  # type: ignore[misc]
    """Reads the frames topic as a member of the monitor's group, as the `FrameConsumer` of the interface."""

    def __init__(self, settings: Settings) -> None:
        session_ms = round(1000 * settings.session_timeout_s)
        self.assignment: Assignment | None = None
        super().__init__(
            settings.topics["frames"],
            settings,
            group_id=settings.group,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 4),
            max_partition_fetch_bytes=4 * 2**20,
        )

    def committed_ends(self, partitions: Collection[int]) -> dict[int, int]:
        wanted = [TopicPartition(self.topic, number) for number in partitions]
        found = self._consumer.end_offsets(wanted, timeout_ms=REQUEST_TIMEOUT_MS)
        return {partition.partition: end for partition, end in found.items()}

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self.assignment = None
        self._consumer.request_rejoin()

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        # This runs on the client's I/O thread, where nothing may block. The membership is taken now because
        # a later one could belong to a newer generation, and would let a stale commit through.
        self._consumer.pause(*assigned)
        partitions = frozenset(partition.partition for partition in assigned)
        self.assignment = Assignment(partitions, self._consumer.group_metadata())

    def committed(self, role: str, partitions: Collection[int]) -> dict[int, Checkpoint | None]:
        topic = self._settings.topics[role]
        found = {
            each: self._consumer.fresh_committed(TopicPartition(topic, each), REQUEST_TIMEOUT_MS) for each in partitions
        }
        return {number: Checkpoint(at.offset, at.metadata) if at else None for number, at in found.items()}

    def rewind_to_committed(self, assignment: Assignment) -> dict[int, Checkpoint | None]:
        """Seek to the committed offsets, and return them.

        Always seeks, because the client keeps its old position in a partition that comes back to it.
        """
        checkpoints = self.committed("frames", assignment.partitions)
        self.seek({number: each.offset for number, each in checkpoints.items() if each})
        for number in (number for number, each in checkpoints.items() if not each):
            self._consumer.seek_to_beginning(TopicPartition(self.topic, number))
        return checkpoints

    def _connect(self) -> None:
        super()._connect()
        self.assignment = None
        self._consumer.subscribe([self.topic], listener=self)


class WholeTopicConsumer(TopicConsumer):
    """Reads the topic with any role outside the group, as the `PartitionConsumer` of the interface."""

    def __init__(self, settings: Settings, role: str) -> None:
        reset = "none" if role == "observations" else "earliest"
        super().__init__(settings.topics[role], settings, auto_offset_reset=reset)

    def start_from(self, partitions: Collection[int], start: float) -> None:
        assigned = [TopicPartition(self.topic, number) for number in partitions]
        self._consumer.assign(assigned)
        if not assigned:
            return
        self._consumer.resume(*assigned)
        # The ends come first, so that a report written between the two look-ups is not skipped.
        ends = self._lookup.end_offsets(assigned, timeout_ms=REQUEST_TIMEOUT_MS)
        times = dict.fromkeys(assigned, int(1000 * max(start, 0)))
        for partition, first in self._lookup.offsets_for_times(times, timeout_ms=REQUEST_TIMEOUT_MS).items():
            self._consumer.seek(partition, first.offset if first else ends[partition])
