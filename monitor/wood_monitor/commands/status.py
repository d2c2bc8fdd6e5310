"""How every source is doing, across all replicas."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, get_args

import numpy as np
import redis
from pydantic import BaseModel

from wood_monitor.alerts.incidents import open_incidents
from wood_monitor.alerts.replicas import Replicas
from wood_monitor.alerts.silences import Silences
from wood_monitor.messages import Alert, AlertReason, Problem
from wood_monitor.settings import Settings
from wood_monitor.sources.trends import FLAGGED, FRAMES, SCORED, Trend, Trends
from wood_monitor.sources.view_store import read_views
from wood_monitor.views.memory import Stage

RECENT_MINUTES = 10
State = Literal["incident", "ok", "idle"]


class Silence(BaseModel):
    """When a source's silence ends, and the operator's reason for it."""

    until: datetime
    why: str


class SourceStatus(BaseModel):
    """One source's state, rates and threshold, as `status` and the console show them.

    The rates are of the last RECENT_MINUTES. `learned` goes from 0 to 1 while its `view` is being learned.
    """

    source: str
    state: State
    reasons: list[AlertReason]
    frames_per_minute: float
    flag_rate: float | None
    threshold: float | None
    last_verdict_at: datetime | None
    silence: Silence | None
    view: Stage | None = None
    learned: float | None = None


class Fleet(BaseModel):
    """Every source's status, and the open incidents. Sources with an incident come first, and idle ones last."""

    sources: list[SourceStatus]
    incidents: list[Alert]
    replicas: list[str] = []  # Those that have reported lately.
    problems: list[Problem] = []


def read_fleet(client: redis.Redis, settings: Settings, now: float, only: str | None = None) -> Fleet:
    """Read the status of every source from Redis, or of the one named by `only`."""
    trends, reasons = Trends(client, settings), defaultdict(list)
    incidents = [alert for alert in open_incidents(client, settings) if only in (None, alert.source)]
    for alert in incidents:
        if alert.reason != "lost":  # Its source is the topic.
            reasons[alert.source].append(alert.reason)
    last_verdicts = trends.last_verdicts()
    names = sorted(name for name in last_verdicts.keys() | reasons.keys() if only in (None, name))
    silences = {
        name: Silence(until=datetime.fromtimestamp(now + left_s, UTC), why=why)
        for name, (left_s, why) in Silences(client, settings).among(names).items()
    }
    sources = [
        _status(name, trend, reasons[name], last_verdicts.get(name), silences.get(name), now)
        for name, trend in zip(names, trends.read(names, 1, now), strict=True)
    ]
    for status, view in zip(sources, read_views(client, settings, names), strict=True):
        if view:
            status.view, status.learned = view.stage, view.progress if view.stage == "learning" else None
    running = Replicas(client, settings).running(datetime.fromtimestamp(now, UTC))
    return Fleet(
        sources=sorted(sources, key=lambda each: get_args(State).index(each.state)),
        incidents=incidents,
        replicas=[each.replica for each in running],
        problems=[problem for each in running for problem in each.problems],
    )


def _status(
    source: str, trend: Trend, reasons: Sequence[AlertReason], last: float | None, silence: Silence | None, now: float
) -> SourceStatus:
    recent = trend.minutes[-RECENT_MINUTES:]
    totals, thresholds = recent.sum(0), trend.thresholds()
    known = thresholds[~np.isnan(thresholds)]
    # From its first active minute, so that a source that has just begun does not look slow.
    first = max(int(np.argmax(trend.minutes[:, FRAMES] > 0)), len(trend.minutes) - RECENT_MINUTES)
    return SourceStatus(
        source=source,
        state="incident" if reasons else "ok" if totals[FRAMES] else "idle",
        reasons=list(reasons),
        frames_per_minute=totals[FRAMES] / max((now - trend.start) / 60 - first, 1),
        flag_rate=totals[FLAGGED] / totals[SCORED] if totals[SCORED] else None,
        threshold=known[-1] if len(known) else None,
        last_verdict_at=None if last is None else datetime.fromtimestamp(last, UTC),
        silence=silence,
    )
