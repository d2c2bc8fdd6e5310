"""An operator's decisions about a source: that a change is normal, that its alerts can wait, or that it is gone."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import redis

from wood_monitor import redis_client
from wood_monitor.alerts.history import find_incident, read_sources
from wood_monitor.alerts.journal import Journal
from wood_monitor.alerts.samples import Examples
from wood_monitor.errors import WoodError
from wood_monitor.kafka.label_log import write_decisions
from wood_monitor.kafka.observation_log import send_commands
from wood_monitor.messages import SHORT_ID, Alert, Rebaseline
from wood_monitor.settings import Settings
from wood_monitor.sources.source import Action, Command, Silence, Source
from wood_monitor.sources.threshold import baseline_size
from wood_monitor.sources.trends import Trends
from wood_monitor.views.faults import CAUSES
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


def accept_incident(settings: Settings, incident_id: str, why: str, undo: bool = False) -> str:
    """Make the scene of an incident normal, or with `undo` take that back."""
    with redis_client.connected(settings) as client:
        sources = read_sources(client, settings, Trends(client, settings).last_verdicts())
        scenes = {scene.incident: (name, scene) for name in sources for scene in sources[name].learned.view.scenes.kept}
        found = [each for each in scenes if each.startswith(incident_id) and len(incident_id) >= SHORT_ID]
        if len(found) != 1:
            raise WoodError(_why_it_has_no_scene(find_incident(client, settings, incident_id), incident_id))
        name, scene = scenes[incident_id := found[0]]
        if undo and not scene.reasons:
            raise WoodError("that incident has not been accepted")
        action: Action = "undo_accept" if undo else "accept"
        delay = _carry_out(
            client, settings, Command(action=action, source=name, at=datetime.now(UTC), subject=incident_id)
        )
        Journal(client, settings).add(
            name, f"{'Took back' if undo else 'Accepted'} the scene of incident {incident_id}", why
        )
    return f"That scene is {'a fault again' if undo else 'normal too'} for {name}.{delay}"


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


def _why_it_has_no_scene(alert: Alert | None, incident_id: str) -> str:
    if not alert:
        return f"the monitor knows no incident {incident_id}; `wood-monitor status` lists the open ones"
    if alert.diagnosis and alert.diagnosis.cause in CAUSES:
        return f"{alert.source} does not remember the scene of that incident; label one of its records `ok`"
    remedy = "label its records and retrain, or rebaseline or silence its source"
    return f"that incident is not about a camera's picture, so it has no scene to accept; {remedy}"


def _carry_out(client: redis.Redis, settings: Settings, command: Command) -> str:
    """Send a command to its source's owner, and wait for it to show. Return a sentence if it does not."""
    send_commands(settings, [command])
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
