"""What operators have decided, in the compacted labels topic."""

import time
from collections.abc import Sequence

from kafka import TopicPartition

from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.kafka.history import History, parsed
from wood_monitor.messages import Decision, Label, Position, Rebaseline, Withdrawal
from wood_monitor.settings import Settings

# After a long pause, compaction may have removed a tombstone that was never read.
AFRESH_AFTER_S = 6 * 3600


def write_decisions(settings: Settings, decisions: Sequence[Decision]) -> None:
    """Publish them, and wait until the broker has them.

    A frame's later label or withdrawal replaces its earlier one. Every rebaseline is kept.
    """
    clients.ensure_labels_topic(settings)
    with clients.explained(settings):
        producer = clients.new_producer(settings)
        try:
            sends = [
                producer.send(settings.labels, each.model_dump_json().encode(), key_of(each)) for each in decisions
            ]
            for send in sends:
                send.get()
        finally:
            clients.close_producer(producer)


class DecisionLog:
    """The standing decisions. Each `read` after the first reads only what is new."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._standing: dict[bytes | None, Decision | Position] = {}  # A position for one that cannot be read.
        self._read_to: dict[TopicPartition, int] = {}
        self._read_at = time.monotonic()

    def read(self, history: History) -> list[Decision]:
        """Return those that were neither replaced nor deleted, the oldest first.

        One that cannot be read is an error, since it may mark a fault.
        """
        if not (spans := history.spans(self._settings.labels)):
            clients.check_not_hidden(self._settings, self._settings.labels)
        was_deleted = any(each not in spans or spans[each].stop < offset for each, offset in self._read_to.items())
        if was_deleted or time.monotonic() - self._read_at > AFRESH_AFTER_S:
            self._standing, self._read_to = {}, {}
        self._read_at = time.monotonic()
        for partition, span in spans.items():
            for record in history.read(partition, range(self._read_to.get(partition, span.start), span.stop)):
                self._standing.pop(record.key, None)
                if record.value is not None:
                    decision = parsed(record, Label) or parsed(record, Withdrawal) or parsed(record, Rebaseline)
                    self._standing[record.key] = decision or record.position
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
