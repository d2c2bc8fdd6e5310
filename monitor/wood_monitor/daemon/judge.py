"""From scored batches to verdicts and alerts. It carries on without Redis."""

import math
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime

import redis
import structlog

from wood_monitor import metrics
from wood_monitor.alerts.diagnoser import Diagnoser
from wood_monitor.alerts.incidents import open_incidents
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.alerts.recovery import IncidentRecovery
from wood_monitor.daemon.model_watcher import LoadedModel
from wood_monitor.daemon.recorder import Journal
from wood_monitor.daemon.worker import ScoredFrame
from wood_monitor.errors import UnreadableError
from wood_monitor.messages import ALERT_REASONS, Alert, Shadow, Verdict
from wood_monitor.settings import Settings
from wood_monitor.sources.liveness import Liveness
from wood_monitor.sources.rules import ModelFacts
from wood_monitor.sources.store import REMEMBERED_SOURCES, Batch, SourceStates
from wood_monitor.sources.threshold import Threshold
from wood_monitor.sources.verdict import Subject, as_datetime
from wood_monitor.views.memory import Finding

log = structlog.get_logger(__name__)

REDIS_RETRY_S = 5
REVIEW_INTERVAL_S = 5


class Judge:
    def __init__(self, client: redis.Redis, settings: Settings, model: LoadedModel) -> None:
        self._client, self._settings = client, settings
        self._states = SourceStates(client, settings, self._facts(model))
        self._silent = Liveness(client, settings, model.scorer.version)
        self._recall = IncidentRecovery(client, settings, self._states, self._silent)
        self._outbox = Outbox(client, settings)
        self._journal = Journal(client, settings)
        self._diagnoser = Diagnoser(client, settings)
        self._last_seen: dict[str, float] = {}
        self._model = model
        self._last_known: dict[str, float] = {}
        self._retry_at = self._review_at = 0.0

    def use_model(self, model: LoadedModel) -> None:
        """Thresholds belong to a model, and start afresh. Incidents belong to their source, and carry on."""
        if model is not self._model:
            self._model, self._last_known = model, {}
            self._states.model = self._facts(model)
            self._silent.model_version = model.scorer.version

    def may_have_view(self, source: str) -> bool:
        """Any thread may ask."""
        return source not in self._states.moving

    def decide(self, batch: Sequence[ScoredFrame]) -> list[Verdict]:
        """The frames are one batch's."""
        self.use_model(batch[0].serving.current)
        thresholds = self._thresholds({scored.pair.frame.source for scored in batch})
        findings = {source: iter(own) for source, own in self._findings(self._observations(batch)).items()}
        verdicts = []
        for scored in batch:
            frame = scored.pair.frame
            finding = next(findings[frame.source]) if frame.has_known_source and frame.source in findings else None
            verdicts.append(
                self._subject(scored).judged(
                    _with_report(scored), thresholds[frame.source], finding, _shadow_of(scored)
                )
            )
        return verdicts

    def learn(self, batch: Sequence[ScoredFrame], verdicts: Sequence[Verdict]) -> None:
        """Call after the commit: Redis may then miss a batch, but never counts an aborted one."""
        if (observations := self._observations(batch)) and self._redis_is_up():
            with self._tolerating_redis():
                suspicious = self._states.record(uuid.uuid4().hex[:12], observations, datetime.now(UTC))
                self._journal.note(batch, verdicts, suspicious)

    def note_last_seen(self, last_seen: Mapping[str, float], watermarks: Mapping[int, float]) -> None:
        """Call before each commit, after which no replica would read those frames again."""
        # Kept through an outage of Redis, since the watermarks may only follow all that was seen.
        self._last_seen |= {source: max(time, self._last_seen.get(source, time)) for source, time in last_seen.items()}
        if self._redis_is_up():
            with self._tolerating_redis():
                self._silent.note_last_seen(self._last_seen, watermarks)
                self._last_seen = {}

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
        return {
            source: Threshold(self._last_known.get(source, self._states.reference_threshold(source)), "last_known")
            for source in sources
        }

    def _findings(self, batch: Batch) -> dict[str, list[Finding | None]]:
        if self._redis_is_up():
            with self._tolerating_redis():
                return self._states.preview(batch, datetime.now(UTC))
        return self._states.preview(batch, datetime.now(UTC), from_copies=True)

    def _observations(self, batch: Sequence[ScoredFrame]) -> Batch:
        by_source = defaultdict(list)
        for scored in batch:
            # No good frame would ever resolve an incident of a source that does not exist.
            if scored.pair.frame.has_known_source:
                by_source[scored.pair.frame.source].append(self._subject(scored).observed(_with_report(scored)))
        return by_source

    def _subject(self, scored: ScoredFrame) -> Subject:
        frame, report = scored.pair.frame, scored.pair.report
        positions = frame.position, report.position if report else None
        return Subject(frame.id, frame.source, self._model.scorer.version, *positions, as_datetime(frame.time))

    def _facts(self, model: LoadedModel) -> ModelFacts:
        return ModelFacts.of(model.scorer.version, model.scorer.reference_scores, model.scorer.seeds, self._settings)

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


def _with_report(scored: ScoredFrame) -> ScoredFrame:
    """An unreadable report rejects its frame, though only the report gets a dead letter."""
    if not scored.problem and (report := scored.pair.report) and report.problem:
        return replace(scored, problem=UnreadableError("unreadable_report", report.problem.detail))
    return scored


def _shadow_of(scored: ScoredFrame) -> Shadow | None:
    if not scored.serving.shadow or not scored.shadow_scores or not math.isfinite(score := scored.shadow_scores.score):
        return None
    scorer, reference = scored.serving.shadow
    return Shadow(
        model_version=scorer.version,
        status="ood" if score > reference.threshold else "ok",
        score=score,
        threshold=reference.threshold,
    )
