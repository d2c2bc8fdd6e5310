"""Finding a record's verdict in the verdicts topic."""

from collections.abc import Callable, Collection, Iterator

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


def latest_verdicts(history: History, settings: Settings, ids: Collection[str]) -> dict[str, Verdict]:
    """Find the latest verdict for each id, or frame's position such as `wood.frames/1/4711`. Any may be missing.

    It searches backwards in growing steps, so that a recent record is found at once in a long topic.
    """
    found: dict[str, Verdict] = {}
    for _, verdicts in _backwards(history, settings, ids, before=None):
        found = {name: each for each in verdicts for name in _names(each) if name in ids} | found
        if len(found) == len(set(ids)):
            break
    return found


def recent_verdicts(
    history: History,
    settings: Settings,
    ids: Collection[str],
    before: float | None,
    offsets: range,
    is_meant: Callable[[Verdict], bool] = lambda _: True,
) -> list[Verdict]:
    """All the verdicts with one of these ids or positions, the latest first.

    It reads about `offsets.start` of the latest offsets, and if it has found none goes on up to `offsets.stop`. Ids
    may be used again, and `before` and `is_meant` then tell them apart.
    """
    found: list[Verdict] = []
    for searched, verdicts in _backwards(history, settings, ids, before):
        found += [each for each in reversed(verdicts) if is_meant(each) and any(name in ids for name in _names(each))]
        if searched >= (offsets.start if found else offsets.stop):
            break
    return found


def _names(verdict: Verdict) -> tuple[str, str]:
    return verdict.id, str(verdict.frame)


def _backwards(
    history: History, settings: Settings, ids: Collection[str], before: float | None
) -> Iterator[tuple[int, list[Verdict]]]:
    """For each step: how many offsets have been searched, and the verdicts that may be meant, the oldest first."""
    unread = verdict_spans(history, settings)
    if before is not None:
        later = verdict_spans(history, settings, before)
        unread = {partition: range(span.start, later[partition].start) for partition, span in unread.items()}
    keys = {record_id.encode(errors="replace") for record_id in ids}
    # Verdicts are keyed by id, so only their text can show a position before they are parsed.
    offsets = [key.rpartition(b"/")[2] for key in keys if key.startswith(f"{settings.topics['frames']}/".encode())]
    marks = [b'"offset":%b}' % offset for offset in offsets]
    step, searched = FIRST_SEARCHED_OFFSETS, 0
    while any(unread.values()):
        searched += sum(len(span[-step:]) for span in unread.values())
        records = [
            record
            for partition, span in unread.items()
            for record in history.read(partition, span[-step:])
            if record.key in keys or any(mark in (record.value or b"") for mark in marks)
        ]
        verdicts = (own_verdict(record, settings) for record in sorted(records, key=lambda record: record.time))
        yield searched, [each for each in verdicts if each]
        unread, step = {partition: span[:-step] for partition, span in unread.items()}, 2 * step
