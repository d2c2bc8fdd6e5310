"""Reading what Kafka still holds, by time or by position. It joins no group and commits nothing."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from typing import TypeVar

from kafka import TopicPartition
from kafka.errors import KafkaTimeoutError
from pydantic import BaseModel, ValidationError

from wood_monitor.kafka import clients
from wood_monitor.kafka.consumers import RecordConverter
from wood_monitor.messages import Position, Verdict
from wood_monitor.settings import Settings
from wood_monitor.stream.records import Record

Parsed = TypeVar("Parsed", bound=BaseModel)

STALL_S = 60
# Records this close together are cheaper to read through than to fetch apart.
NEAR_OFFSETS = 32


class History:
    """A consumer for looking up past records of any topic, by time, span of offsets or position."""

    def __init__(self, settings: Settings) -> None:
        self._convert = RecordConverter(settings)
        self._consumer = clients.new_consumer(settings, fetch_max_wait_ms=10)

    def has(self, topic: str) -> bool:
        return topic in self._consumer.topics()

    def spans(self, topic: str, since: float = 0) -> dict[TopicPartition, range]:
        """The offsets that each partition holds from that time on. A topic that does not exist has none."""
        if not self.has(topic):
            return {}
        partitions = [TopicPartition(topic, number) for number in self._consumer.partitions_for_topic(topic)]
        patience = {"timeout_ms": clients.REQUEST_TIMEOUT_MS}
        ends = self._consumer.end_offsets(partitions, **patience)
        starts = self._consumer.beginning_offsets(partitions, **patience)
        if since > 0:
            firsts = self._consumer.offsets_for_times(dict.fromkeys(partitions, int(1000 * since)), **patience)
            starts = {partition: first.offset if first else ends[partition] for partition, first in firsts.items()}
        return {partition: range(starts[partition], ends[partition]) for partition in sorted(partitions)}

    def read(self, partition: TopicPartition, span: range) -> Iterator[Record]:
        """Yield a partition's records in this span of offsets. Reads cannot overlap, since they share a consumer."""
        if not span:
            return
        self._consumer.assign([partition])
        self._consumer.seek(partition, span.start)
        reached, moved_at = span.start, time.monotonic()
        while reached < span.stop:
            fetched = self._consumer.poll(timeout_ms=100, max_records=1000).get(partition, [])
            yield from (self._convert(record) for record in fetched if record.offset < span.stop)
            position = self._consumer.position(partition, timeout_ms=clients.REQUEST_TIMEOUT_MS) or reached
            if position > reached:
                reached, moved_at = position, time.monotonic()
            elif time.monotonic() - moved_at > STALL_S:
                raise KafkaTimeoutError(f"{partition.topic} has stopped answering")

    def read_all(self, topic: str) -> Iterator[Record]:
        """Yield all that the topic holds now, one partition after another."""
        for partition, span in self.spans(topic).items():
            yield from self.read(partition, span)

    def at(self, positions: Collection[Position]) -> Iterator[Record]:
        """Yield the records at these positions, in no set order. Those that retention has removed are left out."""
        wanted = defaultdict(set)
        for position in positions:
            wanted[position.topic, position.partition].add(position.offset)
        for topic in {position.topic for position in positions}:
            for partition, held in self.spans(topic).items():
                offsets = wanted[topic, partition.partition]
                for run in _runs(sorted(offset for offset in offsets if offset in held)):
                    yield from (record for record in self.read(partition, run) if record.position.offset in offsets)

    def close(self) -> None:
        clients.close_consumer(self._consumer)


@contextmanager
def open_history(settings: Settings) -> Iterator[History]:
    """Provide a `History` and close it afterwards. A Kafka failure meanwhile becomes a WoodError."""
    with clients.explained(settings), closing(History(settings)) as history:
        yield history


def parsed(record: Record, kind: type[Parsed]) -> Parsed | None:
    """Parse a record's JSON as `kind`. Return None for any other kind of message, since topics may be shared."""
    with suppress(ValidationError):
        return kind.model_validate_json(record.value or b"")
    return None


def own_verdict(record: Record, settings: Settings) -> Verdict | None:
    """Parse a record as a verdict on this monitor's frames. Return None for another monitor's, or no verdict."""
    verdict = parsed(record, Verdict)
    return verdict if verdict and verdict.frame and verdict.frame.topic == settings.topics["frames"] else None


def _runs(offsets: list[int]) -> list[range]:
    breaks = [index for index in range(len(offsets)) if not index or offsets[index] - offsets[index - 1] > NEAR_OFFSETS]
    return [range(offsets[start], offsets[stop - 1] + 1) for start, stop in pairwise([*breaks, len(offsets)])]
