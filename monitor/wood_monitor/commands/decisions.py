"""An operator's decisions about a source: that a change was planned, that its alerts can wait, or that it is gone."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import redis

from wood_monitor import redis_client
from wood_monitor.alerts.journal import Journal
from wood_monitor.alerts.rebaselines import Rebaselines
from wood_monitor.alerts.retirement import retire
from wood_monitor.alerts.silences import Silences
from wood_monitor.commands.status import Silence, read_silences
from wood_monitor.errors import WoodError
from wood_monitor.kafka.label_log import write_decisions
from wood_monitor.messages import Rebaseline
from wood_monitor.settings import Settings
from wood_monitor.sources import store
from wood_monitor.sources.threshold import baseline_size
from wood_monitor.sources.view_store import read_views
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.memory import Stage


def rebaseline_source(settings: Settings, source: str, why: str) -> str:
    """Publish a rebaseline, request it in Redis, and return what to tell the operator.

    The record in Kafka comes first, so that nothing is ever accepted without one.
    """
    with _redis_knowing(source, settings) as client:
        write_decisions(settings, [rebaseline := Rebaseline(source=source, at=datetime.now(UTC), why=why)])
        Rebaselines(client, settings).request(rebaseline)
        (view,) = read_views(client, settings, [source])
    return after_a_rebaseline(settings.of(source), view.stage if view else None)


def undo_rebaseline(settings: Settings, source: str, why: str) -> None:
    """Bring back what the source had learned before its last rebaseline, and mark that as undone for retraining."""
    with _redis_knowing(source, settings) as client:
        rebaselines = Rebaselines(client, settings)
        if not (before := rebaselines.before(source)):
            raise WoodError(f"{source} has no rebaseline in the last day that can be undone")
        undone = {"undone_at": datetime.now(UTC)}
        write_decisions(settings, [each.model_copy(update=undone) for each in before.rebaselines])
        rebaselines.undo(source, before)
        Journal(client, settings).add(source, "Undid the rebaseline", why)


def after_a_rebaseline(settings: Settings, view: Stage | None) -> str:
    """Tell the operator how much of the source's next input must be normal. `settings` are the source's."""
    if view in ("learning", "ready"):
        return (
            f"Its view is learned anew from its next {LIMITS.learning_frames} frames, "
            f"over at least {LIMITS.learning_s} seconds, so they must be normal."
        )
    return f"Its next {baseline_size(settings.false_alarm_rate):,} pairs set its threshold, so they must be normal."


def silence_of(settings: Settings, source: str) -> Silence | None:
    """The source's present silence."""
    with _redis_knowing(source, settings) as client:
        return read_silences(client, settings, [source], datetime.now(UTC).timestamp()).get(source)


def silence_source(settings: Settings, source: str, duration: timedelta | None, why: str) -> None:
    """Silence a known source for `duration`, in place of any silence that it has, or with no duration end that."""
    with _redis_knowing(source, settings) as client:
        if duration:
            Silences(client, settings).start(source, duration, why)
        elif not Silences(client, settings).end(source):
            raise WoodError(f"{source} is not silenced")
        what = f"Silenced until {datetime.now(UTC) + duration:%Y-%m-%d %H:%M} UTC" if duration else "Ended the silence"
        Journal(client, settings).add(source, what, why)


def retire_source(settings: Settings, source: str, why: str) -> int:
    """Resolve a source's incidents, forget it, and return how many there were."""
    with _redis_knowing(source, settings) as client:
        ended = retire(client, settings, source, datetime.now(UTC))
        Journal(client, settings).add(source, "Retired", why)
    return len(ended)


@contextmanager
def _redis_knowing(source: str, settings: Settings) -> Iterator[redis.Redis]:
    with redis_client.connected(settings) as client:
        if not store.knows_source(client, settings, source):
            raise WoodError(f"the monitor knows no source called {source}; check the name, --prefix and --redis")
        yield client
