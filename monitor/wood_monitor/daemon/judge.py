"""From scored batches to verdicts and alerts. It carries on without Redis."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import redis
import structlog

from wood_monitor.core.decide import Subject, Threshold
from wood_monitor.core.incident import Observation
from wood_monitor.core.threshold import Reference
from wood_monitor.daemon.worker import Job
from wood_monitor.edge.state import SourceStates
from wood_monitor.errors import UnreadableError
from wood_monitor.messages import Alert, Verdict

log = structlog.get_logger(__name__)

REDIS_RETRY_S = 5


class Judge:
    def __init__(self, states: SourceStates, model_version: str, reference: Reference) -> None:
        self._states = states
        self._model_version = model_version
        self._reference = reference
        self._last_known: dict[str, float] = {}
        self._retry_at = 0.0

    def decide(self, jobs: Sequence[Job]) -> list[Verdict]:
        thresholds = self._thresholds({job.pair.frame.source for job in jobs})
        return [self._verdict(job, thresholds[job.pair.frame.source]) for job in jobs]

    def learn(self, jobs: Sequence[Job], verdicts: Sequence[Verdict]) -> None:
        """Call after the commit: Redis may then miss a batch, but never counts an aborted one."""
        by_source = defaultdict(list)
        for job, verdict in zip(jobs, verdicts, strict=True):
            if job.scores and verdict.score is not None:
                flagged = verdict.status == "ood"
                by_source[verdict.source].append(Observation(verdict.id, verdict.score, flagged, job.scores.reason))
        if by_source and self._redis_is_up():
            with self._tolerating_redis():
                self._states.record(uuid.uuid4().hex[:12], by_source, datetime.now(UTC))

    def deliver_alerts(self, publish: Callable[[list[Alert]], None]) -> None:
        if self._redis_is_up():
            with self._tolerating_redis():
                self._states.deliver_alerts(publish)

    def _thresholds(self, sources: set[str]) -> dict[str, Threshold]:
        if self._redis_is_up():
            with self._tolerating_redis():
                thresholds = self._states.thresholds(sources)
                for source, threshold in thresholds.items():
                    if threshold.calibration == "rolling":
                        self._last_known[source] = threshold.value
                    else:
                        self._last_known.pop(source, None)
                return thresholds
        fallback = self._reference.threshold
        return {source: Threshold(self._last_known.get(source, fallback), "last_known") for source in sources}

    def _verdict(self, job: Job, threshold: Threshold) -> Verdict:
        frame, report = job.pair.frame, job.pair.report
        subject = Subject(
            frame.id, frame.source, self._model_version, frame.position, report.position if report else None
        )
        if job.problem:
            return subject.rejected(job.problem)
        if report and report.problem:
            return subject.rejected(UnreadableError("unreadable_report", report.problem.detail))
        return subject.scored(job.scores, threshold) if job.scores else subject.unpaired()

    def _redis_is_up(self) -> bool:
        return time.monotonic() >= self._retry_at

    @contextmanager
    def _tolerating_redis(self) -> Iterator[None]:
        """Leave a failed Redis alone for a while, so that its timeouts do not slow every batch."""
        try:
            yield
        except redis.RedisError as error:
            self._retry_at = time.monotonic() + REDIS_RETRY_S
            log.warning("redis_failed", error=str(error))
