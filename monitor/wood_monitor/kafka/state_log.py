"""The compacted state topic: each source, and each message that is still to be sent. See docs/formats.md.

It is written in the transaction that has the verdicts, so a new owner finds each source exactly as they left it.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import structlog
import zstandard
from pydantic import BaseModel, Field

from wood_monitor.errors import WoodError
from wood_monitor.kafka.interface import InternalRecord, PartitionConsumer
from wood_monitor.kafka.observation_log import partition_of
from wood_monitor.messages import Alert, DeadLetter
from wood_monitor.stream.offsets import Checkpoint

log = structlog.get_logger(__name__)

FORMAT_VERSION = 1
RECORDS_PER_POLL, POLL_S = 5000, 0.05


class Layout(BaseModel):
    """Each partition has one, from its first owner on."""

    format_version: int = FORMAT_VERSION
    partitions: int
    frames_topic_id: str

    def record(self, partition: int) -> InternalRecord:
        return _record(partition, ["layout"], self.model_dump_json().encode())


class Unsent(BaseModel):
    """A message that waits for its topic, or an alert that `is_published` and waits for Redis."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    partition: int
    message: Alert | DeadLetter = Field(discriminator="type")
    is_published: bool = False

    def record(self) -> InternalRecord:
        return _record(self.partition, ["unsent", self.id], self.model_dump_json().encode())

    def tombstone(self) -> InternalRecord:
        return _record(self.partition, ["unsent", self.id], None)


class StateLog:
    """What these `partitions` of the topic hold. Call `catch_up` until it returns True."""

    def __init__(self, consumer: PartitionConsumer, partitions: Collection[int], count: int) -> None:
        self.sources = defaultdict[str, dict[str, bytes]](dict)  # The parts of each.
        self.unsent: dict[str, Unsent] = {}
        self.layouts: dict[int, Layout] = {}
        self.checkpoints: dict[int, Checkpoint] = {}  # A copy of the group's, which expire and can be reset.
        self._consumer, self._count = consumer, count
        self._check_count(len(consumer.describe().partitions))
        consumer.start_from(partitions, 0)
        self._ends = consumer.end_offsets().offsets  # With open transactions, one of which may yet commit.

    def catch_up(self) -> bool:
        """Read some more, and return whether that was all."""
        values = {}
        if not self._is_at_end():
            records = self._consumer.poll(POLL_S, RECORDS_PER_POLL)
            values = {(each.position.partition, each.key): each.value for each in records}
        for (partition, key), compressed in values.items():
            try:
                self._take(partition, json.loads(key or b""), compressed and zstandard.decompress(compressed))
            except (ValueError, KeyError, TypeError, zstandard.ZstdError):  # It must not keep the others from loading.
                log.error("state_unreadable", partition=partition, key=repr(key))
        if is_done := self._is_at_end():
            self._consumer.read_only(())
        return is_done

    def save(self, source: str, parts: Mapping[str, bytes]) -> Iterator[InternalRecord]:
        """The records that bring a source up to date. With no parts, they delete it."""
        before = self.sources.pop(source, {})
        if parts:
            self.sources[source] = dict(parts)
        for name in before.keys() | parts.keys():
            if before.get(name) != parts.get(name):
                yield _record(partition_of(source, self._count), ["source", source, name], parts.get(name))

    def _is_at_end(self) -> bool:
        return all(at >= self._ends[partition] for partition, at in self._consumer.positions().items())

    def _take(self, partition: int, key: list[str], value: bytes | None) -> None:
        match key, value:
            case ["source", source, part], bytes():
                self.sources[source][part] = value
            case ["source", source, part], None:
                self.sources[source].pop(part, None)
            case ["unsent", name], bytes():
                self.unsent[name] = Unsent.model_validate_json(value)
            case ["unsent", name], None:
                self.unsent.pop(name, None)
            case ["checkpoint"], bytes():
                self.checkpoints[partition] = Checkpoint(*json.loads(value))
            case ["layout"], bytes():
                if (version := json.loads(value)["format_version"]) > FORMAT_VERSION:
                    raise WoodError(f"{self._consumer.topic} has format {version}; upgrade wood-monitor")
                self.layouts[partition] = Layout.model_validate_json(value)
                self._check_count(self.layouts[partition].partitions)

    def _check_count(self, count: int) -> None:
        if count != self._count:
            raise WoodError(
                f"the observations topic has {self._count} partitions, and {self._consumer.topic} is laid out for "
                f"{count}; stop every replica and delete both topics. The sources are then taken from Redis, but "
                "frames that were scored and not yet judged are lost"
            )


def record_of_checkpoint(partition: int, checkpoint: Checkpoint) -> InternalRecord:
    """Says which of the partition's observations its sources have been stepped through."""
    return _record(partition, ["checkpoint"], json.dumps(checkpoint).encode())


def _record(partition: int, key: list[str], value: bytes | None) -> InternalRecord:
    return InternalRecord("state", partition, json.dumps(key).encode(), value and zstandard.compress(value, 1))
