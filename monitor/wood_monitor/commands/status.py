"""How every source is doing, across all replicas."""

from datetime import UTC, datetime
from typing import Literal, get_args

import numpy as np
import redis
from natsort import natsorted, ns
from pydantic import BaseModel

from wood_monitor.alerts.history import open_incidents, read_sources, recovering_incidents, troubled_sources
from wood_monitor.alerts.replicas import Replicas
from wood_monitor.alerts.samples import Examples
from wood_monitor.messages import NO_MODEL, Alert, AlertReason, Problem
from wood_monitor.settings import Settings
from wood_monitor.sources.source import Silence, Source
from wood_monitor.sources.trends import FLAGGED, FRAMES, SCORED, Trend, Trends
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.memory import Stage

RECENT_MINUTES = 10
State = Literal["incident", "learning", "unknown", "ok", "idle"]


class SourceStatus(BaseModel):
    """One source's state, rates and threshold, as `status` and the console show them.

    The rates are of the last RECENT_MINUTES. `learned` goes from 0 to 1 while its view, notes or baseline are being
    learned. `notes` say in sentences what else there is to know.
    """

    source: str
    state: State
    reasons: list[AlertReason]
    causes: list[str] = []  # The same incidents in plain words.
    frames_per_minute: float
    flag_rate: float | None
    threshold: float | None
    last_verdict_at: datetime | None
    silence: Silence | None = None
    view: Stage | None = None
    learned: float | None = None
    rebaseline_pending: bool = False
    recovering: bool = False
    notes: list[str] = []

    def words(self) -> list[str]:
        """Its state in a few words."""
        words: list[str] = [*self.causes, *([self.state] if self.state not in ("incident", "learning") else [])]
        if self.learned is not None:
            words.append(f"learning {self.learned:.0%}")
        others = {
            "rebaseline pending": self.rebaseline_pending,
            "recovering": self.recovering,
            "silenced": self.silence,
        }
        return words + [word for word, applies in others.items() if applies]


class Health(BaseModel):
    """How the monitor itself is."""

    replicas: list[str] = []  # Those that have reported lately.
    problems: list[Problem] = []

    @property
    def is_blind(self) -> bool:
        """Whether frames go unjudged or are judged late, so that no source can be called well."""
        return not self.replicas or any(problem.kind in ("stalled", "behind") for problem in self.problems)


class Fleet(Health):
    """Every source's status, and the open incidents. Sources with an incident come first, and idle ones last."""

    sources: list[SourceStatus]
    incidents: list[Alert]
    recovering: set[str] = set()  # The ids of those incidents whose fault seems to have ended.
    model_version: str | None = None  # Of the latest verdict.


def read_health(client: redis.Redis, settings: Settings, now: float) -> Health:
    """Read what the replicas last said of themselves."""
    running = Replicas(client, settings).running(datetime.fromtimestamp(now, UTC))
    problems = [problem for each in running for problem in each.problems]
    return Health(replicas=[each.replica for each in running], problems=problems)


def read_fleet(client: redis.Redis, settings: Settings, now: float, only: str | None = None) -> Fleet:
    """Read the status of every source from Redis, or of the one named by `only`."""
    trends, health = Trends(client, settings), read_health(client, settings, now)
    last_verdicts = trends.last_verdicts()
    known = {each.name: each for each in troubled_sources(client, settings) if only in (None, each.name)}
    known |= read_sources(client, settings, (last_verdicts.keys() if only is None else {only}) - known.keys())
    # The frames topic is the source of `lost` incidents.
    names = natsorted(sorted(known.keys() - ({settings.topics["frames"]} - last_verdicts.keys())), alg=ns.IGNORECASE)
    sources = [
        _status(known[name], trend, last_verdicts.get(name), now, health.is_blind)
        for name, trend in zip(names, trends.read(names, 1, now), strict=True)
    ]
    return Fleet(
        **dict(health),
        sources=sorted(sources, key=lambda each: get_args(State).index(each.state)),
        incidents=open_incidents(client, settings, known.values()),
        recovering=recovering_incidents(known.values()),
        model_version=next(iter(Examples(client, settings).models()), None),
    )


def _status(source: Source, trend: Trend, last: float | None, now: float, is_blind: bool) -> SourceStatus:
    recent = trend.minutes[-RECENT_MINUTES:]
    totals, thresholds = recent.sum(0), trend.thresholds()
    known = thresholds[~np.isnan(thresholds)]
    # From its first active minute, so that a source that has just begun does not look slow.
    first = max(int(np.argmax(trend.minutes[:, FRAMES] > 0)), len(trend.minutes) - RECENT_MINUTES)
    incidents = sorted(source.open_incidents, key=lambda each: each.fired_at or each.started_at, reverse=True)
    # By when its frames came, and not by when they were judged.
    is_active = now - source.arrived < 60 * RECENT_MINUTES
    status = SourceStatus(
        source=source.name,
        state="incident" if incidents else "unknown" if is_blind else "ok" if is_active else "idle",
        reasons=[each.reason for each in incidents],
        causes=[each.alert(source.name).title for each in incidents],
        frames_per_minute=totals[FRAMES] / max((now - trend.start) / 60 - first, 1),
        flag_rate=totals[FLAGGED] / totals[SCORED] if totals[SCORED] else None,
        threshold=known[-1] if len(known) else None,
        last_verdict_at=None if last is None else datetime.fromtimestamp(last, UTC),
        silence=source.silence_at(datetime.fromtimestamp(now, UTC)),
        view=source.learned.view.stage if source.learned.view.side else None,
        rebaseline_pending=source.is_rebaseline_due,
        recovering=bool(incidents) and all(each.is_recovering for each in incidents),
    )
    _add_learning(status, source)
    status.notes += _other_notes(status)
    return status


def _add_learning(status: SourceStatus, source: Source) -> None:
    view, baseline = source.learned.view, source.threshold.baseline_share
    if status.rebaseline_pending:
        status.notes.append("A rebaseline is pending. It starts with the next frame.")
    elif view.stage == "undecided" and view.side and not view.trials and source.model_version == NO_MODEL:
        status.learned = 0
        status.notes.append("It has not shown a steady view yet. For now little is checked.")
    elif view.stage == "learning":
        status.learned = view.progress
        checked = "only a covered, dark or dazzled lens would show"
        checked = checked if view.frames >= LIMITS.rough_frames else "no fault in its picture would show"
        status.notes.append(f"It is learning its view ({view.progress:.0%}). For now {checked}.")
        if view.trials and view.was_fixed:
            status.notes.append("Its view changed while it was learning, so it began again with the new one.")
    elif (learned := source.notes_learned) is not None:
        status.learned = learned
        status.notes.append(f"It is learning its notes and things ({learned:.0%}). For now they are not checked.")
    elif source.is_learning:
        status.learned = baseline
        status.notes.append(f"It is learning its baseline ({baseline:.0%}). For now no score raises an incident.")
    if status.state == "ok" and (status.rebaseline_pending or status.learned is not None):
        status.state = "learning"


def _other_notes(status: SourceStatus) -> list[str]:
    notes = {
        "It is recovering: its latest frames are normal. The incident resolves if they stay so.": status.recovering,
        f"It has sent nothing for {RECENT_MINUTES} minutes or more.": status.state == "idle",
        f"It is silenced {status.silence}.": status.silence,
    }
    return [note for note, applies in notes.items() if applies]
