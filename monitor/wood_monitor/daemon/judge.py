"""From scored batches to verdicts and alerts. It carries on without Redis."""

import math
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import redis
import structlog

from wood_monitor import metrics
from wood_monitor.alerts.diagnoser import Diagnoser
from wood_monitor.alerts.incidents import open_incidents
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.alerts.recovery import Recall
from wood_monitor.daemon.model_watcher import Served
from wood_monitor.daemon.recorder import Journal
from wood_monitor.daemon.worker import Job
from wood_monitor.errors import UnreadableError
from wood_monitor.messages import ALERT_REASONS, Alert, AlertReason, Shadow, Verdict
from wood_monitor.settings import Settings
from wood_monitor.sources.cusum import Observation
from wood_monitor.sources.liveness import SilentSources
from wood_monitor.sources.store import SourceStates
from wood_monitor.sources.verdict import Subject, Threshold

log = structlog.get_logger(__name__)

REDIS_RETRY_S = 5
REVIEW_INTERVAL_S = 5
REMEMBERED_SOURCES = 100_000


class Judge:
    def __init__(self, client: redis.Redis, settings: Settings, model: Served) -> None:
        self._client, self._settings = client, settings
        self._states = SourceStates(client, settings, model.scorer.version, model.reference)
        self._silent = SilentSources(client, settings, model.scorer.version)
        self._recall = Recall(client, settings, self._states, self._silent)
        self._outbox = Outbox(client, settings)
        self._journal = Journal(client, settings)
        self._diagnoser = Diagnoser(client, settings)
        self._heard: dict[str, float] = {}
        self._model = model
        self._last_known: dict[str, float] = {}
        self._retry_at = self._review_at = 0.0

    def use_model(self, model: Served) -> None:
        """Thresholds belong to a model, and start afresh. Incidents belong to their source, and carry on."""
        if model is not self._model:
            self._model, self._last_known = model, {}
            self._states.use_model(model.scorer.version, model.reference)
            self._silent.model_version = model.scorer.version

    def decide(self, jobs: Sequence[Job]) -> list[Verdict]:
        """The jobs are one batch's."""
        self.use_model(jobs[0].lineup.current)
        thresholds = self._thresholds({job.pair.frame.source for job in jobs})
        return [self._verdict(job, thresholds[job.pair.frame.source]) for job in jobs]

    def learn(self, jobs: Sequence[Job], verdicts: Sequence[Verdict]) -> None:
        """Call after the commit: Redis may then miss a batch, but never counts an aborted one."""
        by_source = defaultdict(list)
        for job, verdict in zip(jobs, verdicts, strict=True):
            if not job.pair.frame.has_known_source:
                continue  # No good frame would ever resolve an incident of a source that does not exist.
            reason: AlertReason = "unpaired" if verdict.status == "unpaired" else "rejected"
            if job.scores and verdict.score is not None:
                reason = job.scores.reason
            observation = Observation(verdict.id, verdict.score, verdict.status == "ood", reason, job.picture_digest)
            by_source[verdict.source].append(observation)
        if by_source and self._redis_is_up():
            with self._tolerating_redis():
                suspicious = self._states.record(uuid.uuid4().hex[:12], by_source, datetime.now(UTC))
                self._journal.note(jobs, verdicts, suspicious)

    def hear(self, heard: Mapping[str, float], clocks: Mapping[int, float]) -> None:
        """Call before each commit, after which no replica would read those frames again."""
        # Kept through an outage of Redis, since the clocks may only follow all that was heard.
        self._heard |= {source: max(time, self._heard.get(source, time)) for source, time in heard.items()}
        if self._redis_is_up():
            with self._tolerating_redis():
                self._silent.hear(self._heard, clocks)
                self._heard = {}

    def keep_watch(self, partitions: Collection[int]) -> None:
        """Look for what no batch shows: incidents that Redis has lost, and silent sources."""
        own = self._model.reference.threshold
        metrics.THRESHOLD.labels("model").set(own)
        metrics.THRESHOLD.labels("lowest_source").set(min(self._last_known.values(), default=own))
        metrics.THRESHOLD.labels("highest_source").set(max(self._last_known.values(), default=own))
        if self._redis_is_up():
            with self._tolerating_redis():
                self._recall.reopen_lost_incidents()
                self._silent.sweep(partitions)
                self._review_incidents()

    def deliver_alerts(self, publish: Callable[[list[Alert]], None]) -> None:
        if self._redis_is_up():
            with self._tolerating_redis():
                self._outbox.deliver_to_kafka(publish, self._diagnoser.diagnosed)

    def _review_incidents(self) -> None:
        if time.monotonic() >= self._review_at:
            self._review_at = time.monotonic() + REVIEW_INTERVAL_S
            incidents = open_incidents(self._client, self._settings)
            counts = Counter(alert.reason for alert in incidents)
            for reason in ALERT_REASONS:
                metrics.OPEN_INCIDENTS.labels(reason).set(counts[reason])
            self._diagnoser.retry(incidents, self._model.scorer.version, datetime.now(UTC))

    def _thresholds(self, sources: set[str]) -> dict[str, Threshold]:
        if self._redis_is_up():
            with self._tolerating_redis():
                thresholds = self._states.thresholds(sources)
                for source, threshold in thresholds.items():
                    self._last_known.pop(source, None)
                    if threshold.calibration == "rolling":
                        self._last_known[source] = threshold.value
                while len(self._last_known) > REMEMBERED_SOURCES:
                    del self._last_known[next(iter(self._last_known))]
                return thresholds
        fallback = self._model.reference.threshold
        return {source: Threshold(self._last_known.get(source, fallback), "last_known") for source in sources}

    def _verdict(self, job: Job, threshold: Threshold) -> Verdict:
        frame, report = job.pair.frame, job.pair.report
        subject = Subject(
            frame.id, frame.source, self._model.scorer.version, frame.position, report.position if report else None
        )
        if job.problem:
            return subject.rejected(job.problem)
        if report and report.problem:
            return subject.rejected(UnreadableError("unreadable_report", report.problem.detail))
        return subject.scored(job.scores, threshold, _shadow_of(job)) if job.scores else subject.unpaired()

    def _redis_is_up(self) -> bool:
        return time.monotonic() >= self._retry_at

    @contextmanager
    def _tolerating_redis(self) -> Iterator[None]:
        """Leave a failed Redis alone for a while, so that its timeouts do not slow every batch."""
        try:
            yield
        except redis.RedisError as error:
            self._retry_at = time.monotonic() + REDIS_RETRY_S
            metrics.REDIS_FAILURES.inc()
            log.warning("redis_failed", error=str(error))


def _shadow_of(job: Job) -> Shadow | None:
    if not job.lineup.shadow or not job.shadow_scores or not math.isfinite(score := job.shadow_scores.score):
        return None
    scorer, reference = job.lineup.shadow
    return Shadow(
        model_version=scorer.version,
        status="ood" if score > reference.threshold else "ok",
        score=score,
        threshold=reference.threshold,
    )
