"""The monitor's output, read back."""

from collections.abc import Collection, Iterator
from contextlib import closing
from types import UnionType
from typing import Annotated

from kafka import TopicPartition
from pydantic import Field, TypeAdapter, ValidationError

from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.messages import Alert, DeadLetter, Decision, Label, Message, Rebaseline, Verdict, Withdrawal
from wood_monitor.settings import Settings
from wood_monitor.terminal import warn
from wood_monitor.text import printable

TYPES_BY_ROLE: dict[str, type | UnionType] = {
    "verdicts": Verdict,
    "alerts": Alert,
    "dead-letters": DeadLetter,
    "labels": Decision,
}
RECENT_OFFSETS = 10

Published = Message | Decision

_MESSAGE: TypeAdapter[Published] = TypeAdapter(Annotated[Published, Field(discriminator="type")])


class Follower:
    """Tails the topics with these roles, from their start or from their latest few records."""

    def __init__(self, settings: Settings, roles: Collection[str], from_start: bool) -> None:
        self._types = tuple(TYPES_BY_ROLE[role] for role in roles)
        self._consumer = clients.new_consumer(settings)
        topics = {settings.labels if role == "labels" else settings.topics[role] for role in roles}
        if missing := topics - self._consumer.topics():
            self.close()
            maker = "label" if min(missing) == settings.labels else "run"
            raise WoodError(f"there is no topic {min(missing)}; check --prefix, or start `wood-monitor {maker}` first")
        partitions = [
            TopicPartition(topic, number) for topic in topics for number in self._consumer.partitions_for_topic(topic)
        ]
        self._consumer.assign(partitions)
        self._first_ends = self._consumer.end_offsets(partitions, timeout_ms=clients.REQUEST_TIMEOUT_MS)
        starts = self._consumer.beginning_offsets(partitions, timeout_ms=clients.REQUEST_TIMEOUT_MS)
        for partition, start in starts.items():
            recent = max(start, self._first_ends[partition] - RECENT_OFFSETS)
            self._consumer.seek(partition, start if from_start else recent)

    def poll(self, timeout_s: float) -> list[Published]:
        """Return the next messages in the order of their timestamps, and warn of any that cannot be parsed."""
        records = [record for part in self._consumer.poll(timeout_ms=1000 * timeout_s).values() for record in part]
        messages = []
        for record in sorted(records, key=lambda record: record.timestamp):
            if record.value is None:
                continue  # A tombstone.
            try:
                messages.append(_MESSAGE.validate_json(record.value))
            except ValidationError:
                warn(f"{record.topic}/{record.partition}/{record.offset} is not a message that this release knows")
        return [message for message in messages if isinstance(message, self._types)]

    def has_caught_up(self) -> bool:
        """Whether all that was there at the start has been returned."""
        return all(self._consumer.position(partition) >= end for partition, end in self._first_ends.items())

    def close(self) -> None:
        clients.close_consumer(self._consumer)


def read_messages(settings: Settings, roles: Collection[str], from_start: bool, follow: bool) -> Iterator[Published]:
    """Yield the messages of the topics with these roles: for ever with `follow`, or else until caught up."""
    with clients.explained(settings), closing(Follower(settings, roles, from_start)) as follower:
        while follow or not follower.has_caught_up():
            yield from follower.poll(0.2)


def describe(message: Published) -> str:
    """Summarise a message in one printable line for a person."""
    if isinstance(message, Alert):
        evidence = message.evidence() or f"from {message.started_at.isoformat(timespec='seconds')}"
        state, cause = message.state.upper(), f"{message.title} ({message.reason})"
        line = f"ALERT {state:<8} {message.source}: {cause}, {evidence}, incident {message.incident_id}"
        line += f"; {message.diagnosis.summary}" if message.diagnosis else ""
        line += " (silenced)" * message.silenced + " (accepted)" * message.accepted
    elif isinstance(message, DeadLetter):
        line = f"dead letter {message.position}: {message.cause} ({message.detail})"
    elif isinstance(message, Decision):
        what = f"label {message.label} {message.id}" if isinstance(message, Label) else "rebaseline"
        what = f"label withdrawn {message.id}" if isinstance(message, Withdrawal) else what
        what += " (undone)" if isinstance(message, Rebaseline) and message.undone_at else ""
        line = f"{message.at.isoformat(timespec='seconds')} {message.source}: {what}  {message.why}".rstrip()
    else:
        outcome = " ".join(filter(None, [message.status, message.reason]))
        numbers = f"score {message.score:+.2f}, threshold {message.threshold:+.2f}" if message.score is not None else ""
        outcome = outcome if message.status == "ok" else f"{message.title} ({outcome})"
        line = f"{outcome:<14} {message.source} {message.id}  {message.detail or numbers}".rstrip()
        line += f"; {message.diagnosis.summary}" if message.diagnosis else ""
        line += " (learning its view)" * (message.view == "learning")
    return printable(line)
