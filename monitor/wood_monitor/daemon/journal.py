"""What the daemon notes in Redis for whoever is on call, and the diagnoses that it draws from that."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cache

import redis

from wood_monitor.core.diagnosis import Trail, diagnose
from wood_monitor.daemon.worker import Job
from wood_monitor.edge import metrics
from wood_monitor.edge.examples import Examples, Sketched
from wood_monitor.edge.incidents import open_incidents
from wood_monitor.edge.trends import Trends
from wood_monitor.messages import ALERT_REASONS, Alert, Verdict
from wood_monitor.settings import Settings

COUNT_INTERVAL_S = 5
# Verdicts wait meanwhile, so comparing sources is bounded in number and in time.
MAX_COMPARED_SOURCES = 1000
COMPARING_S = 2


class Journal:
    """Every method may raise redis.RedisError."""

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._settings = client, settings
        self._trends, self._examples = Trends(client, settings), Examples(client, settings)
        self._next_count = 0.0

    def note(self, jobs: Sequence[Job], verdicts: Sequence[Verdict], suspicious: Collection[str]) -> None:
        by_source, sketched, now = defaultdict(list), defaultdict(list), time.time()
        for job, verdict in zip(jobs, verdicts, strict=True):
            if job.pair.frame.has_known_source:
                by_source[verdict.source].append(verdict)
            if job.scores and verdict.score is not None:
                sketched[verdict.source].append(Sketched(verdict, job.pair.frame.time, job.scores.sketch))
        writes = self._client.pipeline(transaction=False)
        self._trends.note_sources(writes, list(by_source), now)
        for source, own in by_source.items():
            self._trends.add(writes, source, own, now)
        for source, pairs in sketched.items():
            self._examples.add(writes, pairs, source not in suspicious, now)
        writes.execute()

    def count_incidents(self) -> None:
        if time.monotonic() >= self._next_count:
            self._next_count = time.monotonic() + COUNT_INTERVAL_S
            counts = Counter(alert.reason for alert in open_incidents(self._client, self._settings))
            for reason in ALERT_REASONS:
                metrics.OPEN_INCIDENTS.labels(reason).set(counts[reason])

    def diagnosed(self, alerts: Sequence[Alert]) -> list[Alert]:
        deadline = time.monotonic() + COMPARING_S

        @cache
        def all_trails(version: str) -> dict[str, Trail]:
            return self._examples.trails(list(self._trends.last_verdicts())[:MAX_COMPARED_SOURCES], version)

        def with_cause(alert: Alert) -> Alert:
            if alert.state != "firing" or alert.reason != "misaligned" or alert.diagnosis:
                return alert
            source, version = alert.source, alert.model_version
            own = self._examples.trails([source], version)[source].latest(alert.frames)
            normal = [stored for _, stored in self._examples.normal(source, version)]
            cause = diagnose(source, own, normal, lambda: all_trails(version) if time.monotonic() < deadline else {})
            return alert.model_copy(update={"diagnosis": cause})

        return [with_cause(alert) for alert in alerts]
