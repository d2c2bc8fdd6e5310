"""What operators have decided, in the compacted labels topic."""

from collections.abc import Sequence

from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.kafka.history import History, parsed
from wood_monitor.messages import Label, Rebaseline
from wood_monitor.settings import Settings


def write_decisions(settings: Settings, decisions: Sequence[Label | Rebaseline]) -> None:
    """Publish labels and rebaselines, and wait until the broker has them.

    A frame's later label replaces its earlier one. Every rebaseline is kept.
    """
    clients.ensure_labels_topic(settings)
    with clients.explained(settings):
        producer = clients.new_producer(settings)
        try:
            sends = [
                producer.send(settings.labels, decision.model_dump_json().encode(), _key(decision).encode())
                for decision in decisions
            ]
            for send in sends:
                send.get()
        finally:
            clients.close_producer(producer)


def read_decisions(history: History, settings: Settings) -> list[Label | Rebaseline]:
    """Return the labels and rebaselines that were neither replaced nor withdrawn, the oldest first.

    One that cannot be read is an error, since it may mark a fault.
    """
    clients.check_not_hidden(settings, settings.labels)
    standing: dict[bytes | None, Label | Rebaseline] = {}
    for record in history.read_all(settings.labels):
        standing.pop(record.key, None)
        if record.value is None:
            continue
        if not (decision := parsed(record, Label) or parsed(record, Rebaseline)):
            raise WoodError(
                f"{record.position} is no label that this release knows; upgrade, or send a tombstone for its key"
            )
        standing[record.key] = decision
    return sorted(standing.values(), key=lambda decision: decision.at)


def _key(decision: Label | Rebaseline) -> str:
    if isinstance(decision, Label):
        return f"label:{decision.frame}:{decision.id}"
    return f"rebaseline:{decision.at.isoformat()}:{decision.source}"
