"""The observations topic, which brings each source's frames and commands to its one owner. See docs/formats.md."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.kafka.history import History
from wood_monitor.kafka.interface import InternalRecord
from wood_monitor.settings import Settings
from wood_monitor.sources.observation import Observation
from wood_monitor.sources.source import Command
from wood_monitor.stream.join_state import Loss
from wood_monitor.stream.ordering import Mark, Turn


class Scored(BaseModel, ser_json_bytes="base64", ser_json_inf_nan="constants"):  # Older pydantics heed only these.
    """A frame's observation, and its turn among all frames."""

    type: Literal["frame"] = "frame"
    turn: Turn
    frame: Observation


class Marks(BaseModel, ser_json_inf_nan="constants"):
    """One scorer's marks, with only those sources that belong in this partition."""

    type: Literal["marks"] = "marks"
    marks: list[Mark]
    frame_partitions: int


class Lost(BaseModel):
    """Frames that left Kafka unjudged. Its `source` is the frames topic."""

    type: Literal["lost"] = "lost"
    source: str
    loss: Loss


Entry = Scored | Marks | Lost | Command
ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="type")])


def partition_of(source: str, partitions: int) -> int:
    """Where a source's observations and state are. It can never change."""
    return zlib.crc32(source.encode()) % partitions


def record_of(entry: Scored | Lost | Command, partitions: int) -> InternalRecord:
    """The record that takes an entry to its source's owner."""
    source = entry.frame.source if isinstance(entry, Scored) else entry.source
    partition = partition_of(source, partitions)
    return InternalRecord("observations", partition, source.encode(), entry.model_dump_json().encode())


def records_of_marks(marks: Sequence[Mark], frame_partitions: int, partitions: int) -> Iterator[InternalRecord]:
    """A record for every partition, since any source's next frame may be in any of the scorer's."""
    for partition in range(partitions):
        own = [
            mark._replace(
                holding={name: at for name, at in mark.holding.items() if partition_of(name, partitions) == partition},
                overdue=tuple(name for name in mark.overdue if partition_of(name, partitions) == partition),
            )
            for mark in marks
        ]
        value = Marks(marks=own, frame_partitions=frame_partitions).model_dump_json().encode()
        yield InternalRecord("observations", partition, None, value)


def send_commands(settings: Settings, commands: Sequence[Command]) -> None:
    """Put commands in line with their sources' frames, and wait until the broker has them."""
    topic = settings.topics["observations"]
    with clients.explained(settings):
        with closing(History(settings)) as history:
            partitions = len(history.spans(topic))
        if not partitions:
            advice = "check --kafka, --prefix and your right to write to it, or start `wood-monitor run` first"
            raise WoodError(f"there is no topic {topic}; {advice}")
        records, producer = [record_of(each, partitions) for each in commands], clients.new_producer(settings)
        try:
            for send in [producer.send(topic, each.value, each.key, partition=each.partition) for each in records]:
                send.get()
        finally:
            clients.close_producer(producer)
