"""What operators have decided, in the compacted labels topic."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from kafka import TopicPartition
from pydantic import TypeAdapter, ValidationError

from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.kafka.history import History
from wood_monitor.messages import Decision, Label, Position, Rebaseline
from wood_monitor.settings import Settings
from wood_monitor.stream.records import Record

_DECISION: TypeAdapter[Decision] = TypeAdapter(Decision)


def write_decisions(settings: Settings, decisions: Sequence[Decision]) -> None:
    """Publish them, and wait until the broker has them.

    A frame's later label or withdrawal replaces its earlier one. Every rebaseline is kept.
    """
    _write(settings, {key_of(each): each.model_dump_json().encode() for each in decisions})


def delete_decision(settings: Settings, decision: Decision) -> None:
    """Publish its tombstone."""
    _write(settings, {key_of(decision): None})


class DecisionLog:
    """The standing decisions. Each `read` after the first reads only what is new."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._standing: dict[bytes | None, Decision | Position] = {}  # A position for one that cannot be read.
        self._read_to: dict[TopicPartition, int] = {}

    def read(self, history: History) -> list[Decision]:
        """Return those that were neither replaced nor deleted, the oldest first.

        One that cannot be read is an error, since it may mark a fault.
        """
        if not (spans := history.spans(self._settings.labels)):
            clients.check_not_hidden(self._settings, self._settings.labels)
        if any(each not in spans or spans[each].stop < offset for each, offset in self._read_to.items()):
            self._standing, self._read_to = {}, {}  # The topic was deleted.
        for partition, span in spans.items():
            for record in history.read(partition, range(self._read_to.get(partition, span.start), span.stop)):
                self._standing.pop(record.key, None)
                if record.value is not None:
                    self._standing[record.key] = _decision_in(record)
            self._read_to[partition] = span.stop
        decisions = []
        for each in self._standing.values():
            if isinstance(each, Position):
                raise WoodError(f"{each} is no label that this release knows; upgrade, or send a tombstone for its key")
            decisions.append(each)
        return sorted(decisions, key=lambda decision: decision.at)


def read_decisions(history: History, settings: Settings) -> list[Decision]:
    """Read the whole topic, as `DecisionLog` does."""
    return DecisionLog(settings).read(history)


def labels_in(decisions: Sequence[Decision]) -> dict[tuple[Position, str], Label]:
    """The standing labels, by their frame's position and id."""
    return {(each.frame, each.id): each for each in decisions if isinstance(each, Label)}


def key_of(decision: Decision) -> bytes:
    """The key of its record."""
    if isinstance(decision, Rebaseline):
        return f"rebaseline:{decision.at.isoformat()}:{decision.source}".encode()
    return f"label:{decision.frame}:{decision.id}".encode()


def _write(settings: Settings, values: Mapping[bytes, bytes | None]) -> None:
    clients.ensure_labels_topic(settings)
    with clients.explained(settings):
        producer = clients.new_producer(settings)
        try:
            for send in [producer.send(settings.labels, value, key) for key, value in values.items()]:
                send.get()
        finally:
            clients.close_producer(producer)


def _decision_in(record: Record) -> Decision | Position:
    with suppress(ValidationError):
        return _DECISION.validate_json(record.value or b"")
    return record.position
