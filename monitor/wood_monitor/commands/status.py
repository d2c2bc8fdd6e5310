"""How every source is doing, across all replicas."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, get_args

import numpy as np
import redis
from natsort import natsorted, ns
from pydantic import BaseModel

from wood_monitor.alerts.incidents import open_incidents
from wood_monitor.alerts.rebaselines import Rebaselines
from wood_monitor.alerts.replicas import Replicas
from wood_monitor.alerts.silences import Silences
from wood_monitor.messages import Alert, AlertReason, Problem
from wood_monitor.settings import Settings
from wood_monitor.sources import store
from wood_monitor.sources.trends import FLAGGED, FRAMES, SCORED, Trend, Trends
from wood_monitor.sources.view_store import read_views
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.memory import Stage, ViewProgress

RECENT_MINUTES = 10
State = Literal["incident", "learning", "ok", "idle"]


class Silence(BaseModel):
    """When a source's silence ends, and the operator's reason for it."""

    until: datetime
    why: str

    def __str__(self) -> str:
        return f"until {self.until:%Y-%m-%d %H:%M} UTC" + (f" ({self.why})" if self.why else "")


class SourceStatus(BaseModel):
    """One source's state, rates and threshold, as `status` and the console show them.

    The rates are of the last RECENT_MINUTES. `learned` goes from 0 to 1 while its view or its baseline is being
    learned. `notes` say in sentences what else there is to know.
    """

    source: str
    state: State
    reasons: list[AlertReason]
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

    def words(self, is_blind: bool) -> list[str]:
        """Its state in a few words. None is called ok while the monitor `is_blind`."""
        words: list[str] = list(self.reasons)
        if self.state in ("ok", "idle"):
            words.append("unknown" if is_blind else self.state)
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
        """Whether frames may be going unjudged, so that no source can be called well."""
        return not self.replicas or any(problem.kind == "stalled" for problem in self.problems)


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


def read_silences(client: redis.Redis, settings: Settings, sources: Sequence[str], now: float) -> dict[str, Silence]:
    """The silences that these sources have."""
    return {
        name: Silence(until=datetime.fromtimestamp(now + left_s, UTC), why=why)
        for name, (left_s, why) in Silences(client, settings).among(sources).items()
    }


def read_fleet(client: redis.Redis, settings: Settings, now: float, only: str | None = None) -> Fleet:
    """Read the status of every source from Redis, or of the one named by `only`."""
    trends, by_source = Trends(client, settings), defaultdict(list)
    incidents = [alert for alert in open_incidents(client, settings) if only in (None, alert.source)]
    for alert in incidents:
        if alert.reason != "lost":  # Its source is the topic.
            by_source[alert.source].append(alert)
    last_verdicts, recovering = trends.last_verdicts(), store.recovering_incidents(client, settings)
    known = (name for name in last_verdicts.keys() | by_source.keys() if only in (None, name))
    names = natsorted(sorted(known), alg=ns.IGNORECASE)
    rebaselines = Rebaselines(client, settings)
    silences, sources = read_silences(client, settings, names, now), []
    for name, trend, record, view, baseline in zip(
        names,
        trends.read(names, 1, now),
        store.read_records(client, settings, names),
        read_views(client, settings, names),
        rebaselines.progress(names),
        strict=True,
    ):
        own = by_source[name]
        status = _status(name, trend, [alert.reason for alert in own], last_verdicts.get(name), now)
        status.silence, status.rebaseline_pending = silences.get(name), record.rebaseline_due
        status.recovering = bool(own) and all(alert.incident_id in recovering for alert in own)
        _add_learning(status, view, baseline)
        status.notes += _other_notes(status)
        sources.append(status)
    return Fleet(
        **dict(read_health(client, settings, now)),
        sources=sorted(sources, key=lambda each: get_args(State).index(each.state)),
        incidents=incidents,
        recovering=recovering,
        model_version=rebaselines.model_version,
    )


def _status(source: str, trend: Trend, reasons: list[AlertReason], last: float | None, now: float) -> SourceStatus:
    recent = trend.minutes[-RECENT_MINUTES:]
    totals, thresholds = recent.sum(0), trend.thresholds()
    known = thresholds[~np.isnan(thresholds)]
    # From its first active minute, so that a source that has just begun does not look slow.
    first = max(int(np.argmax(trend.minutes[:, FRAMES] > 0)), len(trend.minutes) - RECENT_MINUTES)
    return SourceStatus(
        source=source,
        state="incident" if reasons else "ok" if totals[FRAMES] else "idle",
        reasons=reasons,
        frames_per_minute=totals[FRAMES] / max((now - trend.start) / 60 - first, 1),
        flag_rate=totals[FLAGGED] / totals[SCORED] if totals[SCORED] else None,
        threshold=known[-1] if len(known) else None,
        last_verdict_at=None if last is None else datetime.fromtimestamp(last, UTC),
    )


def _add_learning(status: SourceStatus, view: ViewProgress | None, baseline: float | None) -> None:
    status.view = view.stage if view else None
    if status.rebaseline_pending:
        status.notes.append("A rebaseline is pending. It starts with the next frame.")
    elif view and view.stage == "learning":
        status.learned = view.progress
        checked = "only a covered, dark or dazzled lens would show"
        checked = checked if view.frames >= LIMITS.rough_frames else "no fault in its picture would show"
        status.notes.append(
            f"It is learning its view ({view.progress:.0%}). For now {checked}. Its notes are not checked."
        )
        if view.trials and view.was_fixed:
            status.notes.append("Its view changed while it was learning, so it began again with the new one.")
    elif baseline is not None and not (view and view.is_fixed):
        status.learned = baseline
        status.notes.append(f"It is learning its baseline ({baseline:.0%}). For now no score raises an incident.")
    if status.state == "ok" and (status.rebaseline_pending or status.learned is not None):
        status.state = "learning"


def _other_notes(status: SourceStatus) -> list[str]:
    notes = {
        "It is recovering: its latest frames are normal. The incident resolves if they stay so.": status.recovering,
        f"It has had no verdict for {RECENT_MINUTES} minutes or more.": status.state == "idle",
        f"It is silenced {status.silence}.": status.silence,
    }
    return [note for note, applies in notes.items() if applies]
