"""All that the daemon's loop needs of Kafka. The tests run one suite on the real clients and on an in-memory twin.

Any method may raise KafkaError. The loop then starts again from the committed offsets.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from kafka.errors import KafkaError as KafkaError

from wood_monitor.messages import Message
from wood_monitor.stream.offsets import Checkpoint
from wood_monitor.stream.records import Record


@dataclass(frozen=True, eq=False)
class Assignment:
    """The partitions that the group gave us, and the proof of it that the broker checks at each commit."""

    partitions: frozenset[int]
    membership: object


class Offsets(NamedTuple):
    """What to commit for each partition, by its topic's role, and under which assignment."""

    checkpoints: Mapping[str, Mapping[int, Checkpoint]]
    assignment: Assignment


class InternalRecord(NamedTuple):
    """A record for one of the two topics that only the monitor reads. With no value it is a tombstone."""

    role: str
    partition: int
    key: bytes | None
    value: bytes | None


class TopicInfo(NamedTuple):
    """What the cluster says of a topic. A recreated one has another `id`, which is empty before Kafka 2.8."""

    id: str
    partitions: frozenset[int]


class DeadLettersError(KafkaError):  # type: ignore[misc]
    """A transaction failed, and its dead letters may be the cause."""


class SchemaRegistryDownError(KafkaError):  # type: ignore[misc]
    """A record's schema cannot be fetched now. Like any failure of Kafka, it only delays the record."""


class EndOffsets(NamedTuple):
    """Where each partition ends, open transactions included."""

    offsets: dict[int, int]
    has_ever_lost_a_leader: bool = False


class Consumer(Protocol):
    """Reads one topic's committed records."""

    topic: str

    def describe(self) -> TopicInfo:
        """Ask the brokers for the topic's id and all of its partitions. It fails if they do not answer soon."""

    def poll(self, timeout_s: float, max_records: int) -> list[Record]:
        """Return the next records of the partitions that are not paused. It waits only while there are none."""

    def read_only(self, partitions: Collection[int]) -> None:
        """Resume these partitions, and pause every other."""

    def seek(self, offsets: Mapping[int, int]) -> None:
        """Go to an offset in each of these partitions."""

    def positions(self) -> dict[int, int]:
        """The next offset to read in each assigned partition, or -1 while that is not known."""

    def start_offsets(self, partitions: Collection[int]) -> dict[int, int]:
        """The first offset that retention has left in each of these partitions."""

    def end_offsets(self) -> EndOffsets:
        """Ask the brokers about the partitions that were last described. It fails if they do not all answer soon."""

    def reconnect(self) -> None:
        """Start afresh, with new clients and no partition."""


class FrameConsumer(Consumer, Protocol):
    """A member of the monitor's group. It joins as it polls, and its partitions come paused."""

    assignment: Assignment | None  # None during a rebalance, and a new object after each.

    def committed(self, role: str, partitions: Collection[int]) -> dict[int, Checkpoint | None]:
        """What the group has committed in these partitions of a topic, once no transaction can change that."""

    def rewind_to_committed(self, assignment: Assignment) -> dict[int, Checkpoint | None]:
        """Go to what the group has committed, or to the start where it has nothing, and return that."""

    def committed_ends(self, partitions: Collection[int]) -> dict[int, int]:
        """How far each of these partitions can be read, which is up to its first open transaction."""


class PartitionConsumer(Consumer, Protocol):
    """Reads outside the group, and commits nothing. That of the observations fails rather than skip removed records."""

    def start_from(self, partitions: Collection[int], start: float) -> None:
        """Take these partitions, each from its first record with that timestamp or a later one."""


class Producer(Protocol):
    """Publishes the monitor's messages in transactions."""

    def connect(self) -> object:
        """Settle whatever transaction an earlier failure left open."""

    def commit(self, messages: Sequence[Message | InternalRecord], offsets: Offsets | None = None) -> None:
        """Publish the messages and commit the offsets, all or nothing. It fails if the assignment is out of date."""
