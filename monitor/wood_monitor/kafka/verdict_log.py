"""Finding a record's verdict in the verdicts topic."""

import math
from collections.abc import Callable, Collection

from kafka import TopicPartition

from wood_monitor.errors import WoodError
from wood_monitor.kafka.history import History, own_verdict
from wood_monitor.messages import Verdict
from wood_monitor.settings import Settings

FIRST_SEARCHED_OFFSETS = 2000


def verdict_spans(history: History, settings: Settings, since: float = 0) -> dict[TopicPartition, range]:
    """The offsets that each partition of the verdicts topic holds from `since` on. The topic must exist."""
    topic = settings.topics["verdicts"]
    if not (spans := history.spans(topic, since)):
        raise WoodError(f"there is no topic {topic}; check --prefix")
    return spans


def latest_verdicts(
    history: History,
    settings: Settings,
    ids: Collection[str],
    *,
    before: float | None = None,
    is_meant: Callable[[Verdict], bool] = lambda _: True,
    max_offsets: float = math.inf,
) -> dict[str, Verdict]:
    """Find the latest verdict for each id, or frame's position such as `wood.frames/1/4711`. Any may be missing.

    It searches backwards in growing steps, so that a recent record is found at once in a long topic. Ids may be used
    again, and `before` and `is_meant` then tell them apart. No step starts after `max_offsets`.
    """
    unread = verdict_spans(history, settings)
    if before is not None:
        later = verdict_spans(history, settings, before)
        unread = {partition: range(span.start, later[partition].start) for partition, span in unread.items()}
    keys, found = {record_id.encode(errors="replace") for record_id in ids}, dict[str, Verdict]()
    # Verdicts are keyed by id, so only their text can show a position before they are parsed.
    offsets = [key.rpartition(b"/")[2] for key in keys if key.startswith(f"{settings.topics['frames']}/".encode())]
    marks = [b'"offset":%b}' % offset for offset in offsets]
    step, searched = FIRST_SEARCHED_OFFSETS, 0
    while len(found) < len(keys) and any(unread.values()) and searched < max_offsets:
        searched += sum(len(span[-step:]) for span in unread.values())
        records = [
            record
            for partition, span in unread.items()
            for record in history.read(partition, span[-step:])
            if record.key in keys or any(mark in (record.value or b"") for mark in marks)
        ]
        verdicts = (own_verdict(record, settings) for record in sorted(records, key=lambda record: record.time))
        meant = (each for each in verdicts if each and is_meant(each))
        found = {name: each for each in meant for name in (each.id, str(each.frame)) if name in ids} | found
        unread, step = {partition: span[:-step] for partition, span in unread.items()}, 2 * step
    return found
