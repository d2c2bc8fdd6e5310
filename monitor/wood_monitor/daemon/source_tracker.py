"""Decides each batch's verdicts by its sources' state in Redis, and counts the batch there once it is committed."""

import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime

import redis

from wood_monitor import metrics
from wood_monitor.alerts.samples import EmbeddedVerdict, Examples
from wood_monitor.daemon.model_watcher import LoadedModel
from wood_monitor.daemon.verdicts import decide, observations
from wood_monitor.daemon.worker import ScoredFrame
from wood_monitor.messages import Verdict
from wood_monitor.redis_client import CircuitBreaker
from wood_monitor.settings import Settings
from wood_monitor.sources.rules import ModelFacts
from wood_monitor.sources.store import REMEMBERED_SOURCES, SourceStates
from wood_monitor.sources.threshold import Threshold
from wood_monitor.sources.trends import Trends


class SourceTracker:
    """Turns scored frames into verdicts by each source's threshold and view, and keeps those up to date.

    While Redis is down, it goes by the last known thresholds and its own copies of the views.
    """

    def __init__(self, client: redis.Redis, breaker: CircuitBreaker, settings: Settings, model: LoadedModel) -> None:
        self._client, self._breaker, self._settings = client, breaker, settings
        self._model = model
        self.states = SourceStates(client, settings, self._facts())
        self._trends, self._examples = Trends(client, settings), Examples(client, settings)
        self._last_known: dict[str, float] = {}

    def use_model(self, model: LoadedModel) -> None:
        """Switch to this model, if it is another one.

        Thresholds belong to a model, and start afresh. Incidents belong to their source, and carry on.
        """
        if model is not self._model:
            self._model, self._last_known = model, {}
            self.states.model = self._facts()

    def may_have_view(self, source: str) -> bool:
        """False for a source that lately had no fixed view. Any thread may ask."""
        return source not in self.states.moving

    def decide(self, batch: Sequence[ScoredFrame]) -> list[Verdict]:
        """A verdict for each frame. Nothing is stored."""
        self.use_model(batch[0].serving.current)
        thresholds = self._thresholds({scored.pair.frame.source for scored in batch})
        frames, now = observations(batch), datetime.now(UTC)
        findings = self._breaker.attempt(lambda: self.states.preview(frames, now))
        if findings is None:
            findings = self.states.preview(frames, now, from_copies=True)
        return decide(batch, thresholds, findings)

    def record(self, batch: Sequence[ScoredFrame], verdicts: Sequence[Verdict]) -> None:
        """Update the sources' thresholds, views and incidents, and note what the console and the diagnoses need."""

        def update() -> None:
            suspicious = self.states.record(uuid.uuid4().hex[:12], frames, datetime.now(UTC))
            self._note_history(batch, verdicts, suspicious)

        if frames := observations(batch):
            self._breaker.attempt(update)

    def show_thresholds(self) -> None:
        """Bring the threshold metric up to date."""
        own = self._model.reference.threshold
        metrics.THRESHOLD.labels("model").set(own)
        metrics.THRESHOLD.labels("lowest_source").set(min(self._last_known.values(), default=own))
        metrics.THRESHOLD.labels("highest_source").set(max(self._last_known.values(), default=own))

    def _thresholds(self, sources: set[str]) -> dict[str, Threshold]:
        thresholds = self._breaker.attempt(lambda: self.states.thresholds(sources))
        if thresholds is None:
            return {
                source: Threshold(self._last_known.get(source, self.states.reference_threshold(source)), "last_known")
                for source in sources
            }
        for source, threshold in thresholds.items():
            self._last_known.pop(source, None)
            if threshold.calibration == "rolling":
                self._last_known[source] = threshold.value
        while len(self._last_known) > REMEMBERED_SOURCES:
            del self._last_known[next(iter(self._last_known))]
        return thresholds

    def _note_history(
        self, batch: Sequence[ScoredFrame], verdicts: Sequence[Verdict], suspicious: Collection[str]
    ) -> None:
        by_source, embedded, now = defaultdict(list), defaultdict(list), time.time()
        for scored, verdict in zip(batch, verdicts, strict=True):
            frame = scored.pair.frame
            if frame.has_known_source:
                by_source[frame.source].append(verdict)
            if scored.scores and verdict.score is not None:
                embedded[frame.source].append(EmbeddedVerdict(verdict, frame.time, scored.scores.embedding))
        writes = self._client.pipeline(transaction=False)
        self._trends.note_sources(writes, list(by_source), now)
        for source, own in by_source.items():
            self._trends.add(writes, source, own, now)
        for source, pairs in embedded.items():
            self._examples.add(writes, pairs, source not in suspicious, now)
        writes.execute()

    def _facts(self) -> ModelFacts:
        scorer = self._model.scorer
        return ModelFacts.of(scorer.version, scorer.reference_scores, scorer.seeds, self._settings)
