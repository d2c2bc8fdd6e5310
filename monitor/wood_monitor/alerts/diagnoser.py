"""Tests why an incident's notes do not fit: as it fires, and again while no cause is known."""

import time
from bisect import bisect
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache

import redis
import structlog

from wood_monitor.alerts.diagnosis import RecentEmbeddings, diagnose
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.alerts.samples import Examples
from wood_monitor.messages import Alert, Diagnosis
from wood_monitor.settings import Settings
from wood_monitor.sources.trends import Trends

log = structlog.get_logger(__name__)

# At first there may be too few records, or a backlog may have left gaps in them.
RETRY_AGES_S = (15, 60, 240, 960, 3840)
# Other alerts wait meanwhile, so the work is bounded in sources and in time.
MAX_COMPARED_SOURCES = 1000
ALLOWED_S, PERIOD_S = 2, 20

EmbeddingsBySource = Callable[[str], dict[str, RecentEmbeddings]]


class Diagnoser:
    """Looks for the causes of `misaligned` incidents, within a budget of time.

    Every method may raise redis.RedisError.
    """

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._trends, self._examples = Trends(client, settings), Examples(client, settings)
        self._outbox = Outbox(client, settings)
        self._retries: dict[str, int] = {}
        self._spent_s, self._period_end = 0.0, 0.0

    def diagnosed(self, alerts: Sequence[Alert]) -> list[Alert]:
        """Return the alerts, with a diagnosis added to each firing `misaligned` one whose cause is found."""
        embeddings = cache(self._all_embeddings)
        return [
            alert.model_copy(update={"diagnosis": self._cause(alert, alert.model_version, embeddings)})
            if _lacks_cause(alert) and self._has_time()
            else alert
            for alert in alerts
        ]

    def retry(self, incidents: Sequence[Alert], version: str, now: datetime) -> None:
        """Look again, at growing intervals, for the causes that are still unknown.

        `incidents` are all the open ones. A late cause is not published again, or it would page twice.
        """
        waiting, embeddings = list(filter(_lacks_cause, incidents)), cache(self._all_embeddings)
        self._retries = {alert.incident_id: self._retries.get(alert.incident_id, 0) for alert in waiting}
        for alert in waiting:
            due = bisect(RETRY_AGES_S, (now - alert.fired_at).total_seconds())
            if due > self._retries[alert.incident_id] and self._has_time():
                self._retries[alert.incident_id] = due
                if cause := self._cause(alert, version, embeddings):
                    self._outbox.add_diagnosis(alert.incident_id, cause)
                    log.info("incident_diagnosed", incident_id=alert.incident_id, summary=cause.summary)

    def _has_time(self) -> bool:
        if time.monotonic() >= self._period_end:
            self._spent_s, self._period_end = 0.0, time.monotonic() + PERIOD_S
        return self._spent_s < ALLOWED_S

    def _cause(self, alert: Alert, version: str, embeddings: EmbeddingsBySource) -> Diagnosis | None:
        started, source = time.monotonic(), alert.source
        own = self._examples.recent_embeddings([source], version)[source].latest(alert.frames)
        normal = [stored for _, stored in self._examples.normal(source, version)]
        cause = diagnose(source, own, normal, lambda: embeddings(version))
        self._spent_s += time.monotonic() - started
        return cause

    def _all_embeddings(self, version: str) -> dict[str, RecentEmbeddings]:
        return self._examples.recent_embeddings(list(self._trends.last_verdicts())[:MAX_COMPARED_SOURCES], version)


def _lacks_cause(alert: Alert) -> bool:
    return alert.state == "firing" and alert.reason == "misaligned" and not alert.diagnosis
