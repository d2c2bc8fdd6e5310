"""An operator's decisions about a source: that a change was planned, that its alerts can wait, or that it is gone."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import redis

from wood_monitor import redis_client
from wood_monitor.alerts.history import read_sources
from wood_monitor.alerts.journal import Journal
from wood_monitor.alerts.samples import Examples
from wood_monitor.errors import WoodError
from wood_monitor.kafka.label_log import write_decisions
from wood_monitor.kafka.observation_log import send_command
from wood_monitor.messages import Rebaseline
from wood_monitor.settings import Settings
from wood_monitor.sources.source import Command, Silence, Source
from wood_monitor.sources.threshold import baseline_size
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.memory import Stage

PATIENCE_S, POLL_S = 5, 0.05
QUEUED = "That is queued behind its earlier frames, and takes effect once a running replica has judged those."


def rebaseline_source(settings: Settings, name: str, why: str) -> str:
    """Record a rebaseline and have it carried out. Like the other decisions, it returns what to tell the operator.

    The record for retraining comes first, so that nothing is ever accepted without one.
    """
    with _known(name, settings) as (client, source):
        write_decisions(settings, [rebaseline := Rebaseline(source=name, at=datetime.now(UTC), why=why)])
        delay = _carry_out(client, settings, Command(action="rebaseline", source=name, at=rebaseline.at, why=why))
    return f"Rebaselined {name}. {after_a_rebaseline(settings.of(name), source.learned.view.stage)}{delay}"


def undo_rebaseline(settings: Settings, name: str, why: str) -> str:
    """Bring back what the source had learned before its last rebaseline, and mark that as undone for retraining."""
    with _known(name, settings) as (client, source):
        if not (rebaselines := source.undoable_at(now := datetime.now(UTC))):
            raise WoodError(f"{name} has no rebaseline in the last day that can be undone")
        write_decisions(settings, [each.model_copy(update={"undone_at": now}) for each in rebaselines])
        delay = _carry_out(client, settings, Command(action="undo", source=name, at=now))
        Examples(client, settings).forget_normal(name, rebaselines[0].at.timestamp())
        Journal(client, settings).add(name, "Undid the rebaseline", why)
    return f"{name} is judged as it was before its last rebaseline.{delay}"


def after_a_rebaseline(settings: Settings, view: Stage | None) -> str:
    """Tell the operator how much of the source's next input must be normal. `settings` are the source's."""
    if view in ("learning", "ready"):
        return (
            f"Its view is learned anew from its next {LIMITS.learning_frames} frames, "
            f"over at least {LIMITS.learning_s} seconds, so they must be normal."
        )
    return f"Its next {baseline_size(settings.false_alarm_rate):,} pairs set its threshold, so they must be normal."


def silence_of(settings: Settings, name: str) -> Silence | None:
    """The source's present silence."""
    with _known(name, settings) as (_, source):
        return source.silence_at(datetime.now(UTC))


def silence_source(settings: Settings, name: str, duration: timedelta | None, why: str) -> str:
    """Silence a source for `duration`, in place of any silence that it has, or with no duration end that."""
    with _known(name, settings) as (client, source):
        now = datetime.now(UTC)
        until = now + duration if duration else None
        if not until and not source.silence_at(now):
            raise WoodError(f"{name} is not silenced")
        delay = _carry_out(client, settings, Command(action="silence", source=name, at=now, why=why, until=until))
        what = f"Silenced until {until:%Y-%m-%d %H:%M} UTC" if until else "Ended the silence"
        Journal(client, settings).add(name, what, why)
    return delay


def retire_source(settings: Settings, name: str, why: str) -> str:
    """Resolve a source's incidents, and forget it."""
    with _known(name, settings) as (client, source):
        delay = _carry_out(client, settings, Command(action="retire", source=name, at=datetime.now(UTC)))
        Journal(client, settings).add(name, "Retired", why)
    return f"Retired {name}. Incidents resolved: {len(source.open_incidents)}.{delay}"


def _carry_out(client: redis.Redis, settings: Settings, command: Command) -> str:
    """Send a command to its source's owner, and wait for it to show. Return a sentence if it does not."""
    send_command(settings, command)
    deadline = time.monotonic() + settings.join_disorder_s + PATIENCE_S
    while time.monotonic() < deadline:
        source = read_sources(client, settings, [command.source]).get(command.source)
        if source.commanded_at == command.at if source else command.action == "retire":
            return ""
        time.sleep(POLL_S)
    return f" {QUEUED}"


@contextmanager
def _known(name: str, settings: Settings) -> Iterator[tuple[redis.Redis, Source]]:
    with redis_client.connected(settings) as client:
        if not (source := read_sources(client, settings, [name]).get(name)):
            raise WoodError(f"the monitor knows no source called {name}; check the name, --prefix and --redis")
        yield client, source
