"""An operator's decisions: what a record really was, that a change was planned, and whose alerts can wait."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import redis

from wood_monitor import redis_client
from wood_monitor.alerts.silences import Silences
from wood_monitor.errors import WoodError
from wood_monitor.kafka.history import open_history
from wood_monitor.kafka.label_log import write_decisions
from wood_monitor.kafka.verdict_log import latest_verdicts
from wood_monitor.messages import Label, LabelValue, Rebaseline, Verdict
from wood_monitor.settings import Settings
from wood_monitor.sources import store
from wood_monitor.sources.threshold import baseline_size
from wood_monitor.sources.view_store import read_views
from wood_monitor.views.memory import LEARNING_FRAMES, LEARNING_S, Stage


def label_records(settings: Settings, ids: Collection[str], value: LabelValue, why: str) -> list[Label]:
    """Label the latest verdict for each id: all of them, or none if any id has no scored verdict."""
    with open_history(settings) as history:
        verdicts = latest_verdicts(history, settings, ids)
    for record_id in ids:
        if record_id not in verdicts:
            raise WoodError(f"{settings.topics['verdicts']} holds no verdict for {record_id}, so nothing was labelled")
    return label_verdicts(settings, [verdicts[record_id] for record_id in dict.fromkeys(ids)], value, why)


def label_verdicts(settings: Settings, verdicts: Iterable[Verdict], value: LabelValue, why: str) -> list[Label]:
    """Publish a label for each verdict. If any has no scored pair, raise WoodError and publish none."""
    now, labels = datetime.now(UTC), []
    for each in verdicts:
        if each.score is None or each.frame is None:
            raise WoodError(f"{each.id} was {each.status}, and has no pair to learn from, so nothing was labelled")
        positions = {"frame": each.frame, "report": each.report}
        labels.append(Label(id=each.id, source=each.source, label=value, at=now, why=why, **positions))
    write_decisions(settings, labels)
    return labels


def rebaseline_source(settings: Settings, source: str, why: str) -> str:
    """Publish a rebaseline, request it in Redis, and return what to tell the operator.

    The record in Kafka comes first, so that nothing is ever accepted without one.
    """
    with _redis_knowing(source, settings) as client:
        write_decisions(settings, [Rebaseline(source=source, at=datetime.now(UTC), why=why)])
        store.request_rebaseline(client, settings, source)
        (view,) = read_views(client, settings, [source])
    return after_a_rebaseline(settings.of(source), view.stage if view else None)


def after_a_rebaseline(settings: Settings, view: Stage | None) -> str:
    """Tell the operator how much of the source's next input must be normal. `settings` are the source's."""
    if view in ("learning", "ready"):
        return (
            f"Its view is learned anew from its next {LEARNING_FRAMES} frames, over at least {LEARNING_S} seconds, "
            "so they must be normal."
        )
    return f"Its next {baseline_size(settings.false_alarm_rate):,} pairs set its threshold, so they must be normal."


def silence_source(settings: Settings, source: str, duration: timedelta | None, why: str) -> None:
    """Silence a known source for `duration`, or with no duration end its silence."""
    with _redis_knowing(source, settings) as client:
        if duration:
            Silences(client, settings).start(source, duration, why)
        elif not Silences(client, settings).end(source):
            raise WoodError(f"{source} is not silenced")


@contextmanager
def _redis_knowing(source: str, settings: Settings) -> Iterator[redis.Redis]:
    with redis_client.connected(settings) as client:
        if not store.knows_source(client, settings, source):
            raise WoodError(f"the monitor knows no source called {source}; check the name, --prefix and --redis")
        yield client
