"""Tests why an incident's notes do not fit: as it fires, and again while it is open."""

import time
from bisect import bisect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import get_args

import redis
import structlog

from wood_monitor.alerts.diagnosis import RecentEmbeddings, diagnose, traced_cause
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.alerts.samples import Examples
from wood_monitor.messages import Alert, Diagnosis, NoteCause, PairCause
from wood_monitor.settings import Settings
from wood_monitor.sources.trends import Trends

log = structlog.get_logger(__name__)

# At first there may be too few records, or a backlog may have left gaps in them.
RETRY_AGES_S = (15, 60, 240, 960, 3840)
# One fault may follow another before the incident has resolved.
RETEST_S = 30
# Other alerts wait meanwhile, so the work is bounded in sources and in time.
MAX_COMPARED_SOURCES = 1000
ALLOWED_S, PERIOD_S = 2, 20

EmbeddingsBySource = Callable[[str], dict[str, RecentEmbeddings]]


@dataclass
class _Budget:
    allowed_s: float
    spent_s: float = 0.0
    period_end: float = 0.0

    def has_time(self) -> bool:
        if time.monotonic() >= self.period_end:
            self.spent_s, self.period_end = 0.0, time.monotonic() + PERIOD_S
        return self.spent_s < self.allowed_s


class Diagnoser:
    """Looks for the causes of `misaligned` incidents, within a budget of time.

    Every method may raise redis.RedisError.
    """

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._trends, self._examples = Trends(client, settings), Examples(client, settings)
        self._outbox = Outbox(client, settings)
        self._seen_at: dict[str, datetime] = {}  # Not `fired_at`, which is by the camera's clock.
        self._tried_at: dict[str, float] = {}  # By incident, as its age.
        self._named: set[str] = set()
        self._for_unknown, self._for_retests = _Budget(ALLOWED_S), _Budget(ALLOWED_S / 2)

    def diagnosed(self, alerts: Sequence[Alert]) -> list[Alert]:
        """Return the alerts, with the cause of each `misaligned` one: newly sought, or for an end, as last known."""
        embeddings = cache(self._all_embeddings)
        published = self._outbox.published_firing([alert.incident_id for alert in alerts])
        known = {alert.incident_id: traced_cause(alert) for alert in published if alert}
        for alert in alerts:
            if _is_about_notes(alert) and self._for_unknown.has_time():
                cause = self._cause(alert, alert.model_version, embeddings, self._for_unknown)
                known[alert.incident_id] = cause or known.get(alert.incident_id)
        return [each.model_copy(update={"diagnosis": known.get(each.incident_id) or each.diagnosis}) for each in alerts]

    def retry(self, incidents: Sequence[Alert], recovering: Collection[str], now: datetime) -> None:
        """Look again: at growing intervals for a cause that is unknown, and regularly once one has been named.

        `incidents` are all the open ones. A change is not published again, or it would page twice. The cause of
        one that is `recovering` stays true of the past.
        """
        ours, embeddings = list(filter(_is_about_notes, incidents)), cache(self._all_embeddings)
        self._seen_at = {alert.incident_id: self._seen_at.get(alert.incident_id, now) for alert in ours}
        self._tried_at = {alert.incident_id: self._tried_at.get(alert.incident_id, 0) for alert in ours}
        self._named = {each.incident_id for each in ours if traced_cause(each) or each.incident_id in self._named}
        version = next(iter(self._examples.models()), "") if ours else ""
        for alert in sorted(ours, key=lambda alert: self._tried_at[alert.incident_id]):
            age_s = (now - self._seen_at[alert.incident_id]).total_seconds()
            tried_at = self._tried_at[alert.incident_id]
            if alert.incident_id in self._named:
                is_due = abs(age_s - tried_at) >= RETEST_S and alert.incident_id not in recovering
            else:
                is_due = bisect(RETRY_AGES_S, age_s) > bisect(RETRY_AGES_S, tried_at)
            budget = self._for_retests if alert.incident_id in self._named else self._for_unknown
            if is_due and budget.has_time():
                self._tried_at[alert.incident_id] = age_s
                if (cause := self._cause(alert, version, embeddings, budget)) != traced_cause(alert):
                    self._outbox.set_diagnosis(alert.incident_id, cause)
                    log.info("incident_diagnosed", incident_id=alert.incident_id, summary=cause and cause.summary)

    def _cause(self, alert: Alert, version: str, embeddings: EmbeddingsBySource, budget: _Budget) -> Diagnosis | None:
        started, source = time.monotonic(), alert.source
        own = self._examples.recent_embeddings([source], version)[source].latest(alert.frames)
        normal = [stored for _, stored in self._examples.normal(source, version)]
        cause = diagnose(source, own, normal, lambda: embeddings(version))
        budget.spent_s += time.monotonic() - started
        return cause

    def _all_embeddings(self, version: str) -> dict[str, RecentEmbeddings]:
        return self._examples.recent_embeddings(list(self._trends.last_verdicts())[:MAX_COMPARED_SOURCES], version)


def _is_about_notes(alert: Alert) -> bool:
    is_open = alert.state == "firing" and alert.reason == "misaligned"
    return is_open and (not alert.diagnosis or alert.diagnosis.cause in get_args(PairCause) + get_args(NoteCause))
