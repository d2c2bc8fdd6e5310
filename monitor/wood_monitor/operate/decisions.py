"""An operator's decisions: what a record really was, that a change was planned, and whose alerts can wait."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import redis

from wood_monitor.edge import state
from wood_monitor.edge.history import History, open_history, own_verdict
from wood_monitor.edge.label_log import write_decisions
from wood_monitor.edge.outbox import Outbox
from wood_monitor.errors import WoodError
from wood_monitor.messages import Label, LabelValue, Rebaseline, Verdict
from wood_monitor.settings import Settings

FIRST_SEARCHED_OFFSETS = 2000


def label_records(settings: Settings, ids: Collection[str], value: LabelValue, why: str) -> list[Label]:
    """Label all of them or none."""
    with open_history(settings) as history:
        verdicts = latest_verdicts(history, settings, ids)
    now, labels = datetime.now(UTC), []
    for record_id in dict.fromkeys(ids):
        verdict = verdicts.get(record_id)
        if verdict is None or verdict.frame is None:
            raise WoodError(f"{settings.topics['verdicts']} holds no verdict for {record_id}, so nothing was labelled")
        if verdict.score is None:
            raise WoodError(f"{record_id} was {verdict.status}, and has no pair to learn from, so nothing was labelled")
        positions = {"frame": verdict.frame, "report": verdict.report}
        labels.append(Label(id=record_id, source=verdict.source, label=value, at=now, why=why, **positions))
    write_decisions(settings, labels)
    return labels


def latest_verdicts(history: History, settings: Settings, ids: Collection[str]) -> dict[str, Verdict]:
    """Searches backwards in growing steps, so that a recent record is found at once in a long topic."""
    if not (unread := history.spans(settings.topics["verdicts"])):
        raise WoodError(f"there is no topic {settings.topics['verdicts']}; check --prefix")
    keys, found = {record_id.encode(errors="replace") for record_id in ids}, dict[str, Verdict]()
    step = FIRST_SEARCHED_OFFSETS
    while len(found) < len(keys) and any(unread.values()):
        records = [
            record
            for partition, span in unread.items()
            for record in history.read(partition, span[-step:])
            if record.key in keys
        ]
        verdicts = (own_verdict(record, settings) for record in sorted(records, key=lambda record: record.time))
        found = {verdict.id: verdict for verdict in verdicts if verdict} | found
        unread, step = {partition: span[:-step] for partition, span in unread.items()}, 2 * step
    return found


def rebaseline_source(settings: Settings, source: str, why: str) -> None:
    """The record comes first, so that nothing is ever accepted without one."""
    with _redis_knowing(source, settings) as client:
        write_decisions(settings, [Rebaseline(source=source, at=datetime.now(UTC), why=why)])
        state.request_rebaseline(client, settings, source)


def silence_source(settings: Settings, source: str, duration: timedelta | None, why: str) -> None:
    """With no `duration`, end its silence."""
    with _redis_knowing(source, settings) as client:
        if duration:
            Outbox(client, settings).silence(source, duration, why)
        elif not Outbox(client, settings).end_silence(source):
            raise WoodError(f"{source} is not silenced")


@contextmanager
def _redis_knowing(source: str, settings: Settings) -> Iterator[redis.Redis]:
    try:
        with state.connect(settings) as client:
            if not state.knows_source(client, settings, source):
                raise WoodError(f"the monitor knows no source called {source}; check the name, --prefix and --redis")
            yield client
    except redis.RedisError as error:
        raise WoodError(f"Redis failed ({error}), so that may not have been done; try again") from error
