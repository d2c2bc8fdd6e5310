"""Decides each batch's verdicts by its sources' state in Redis, and counts the batch there once it is committed."""

import math
import threading
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import redis
import structlog

from wood_monitor import metrics
from wood_monitor.alerts.samples import EmbeddedVerdict, Examples
from wood_monitor.daemon.model_watcher import LoadedModel
from wood_monitor.daemon.redis_thread import RedisThread
from wood_monitor.daemon.uncounted import HeldFrames, Uncounted
from wood_monitor.daemon.verdicts import decide, observations
from wood_monitor.daemon.worker import ScoredFrame
from wood_monitor.messages import Verdict
from wood_monitor.settings import Settings
from wood_monitor.sources.rules import ModelFacts
from wood_monitor.sources.store import REMEMBERED_SOURCES, Batch, SourceStates
from wood_monitor.sources.threshold import Threshold
from wood_monitor.sources.trends import Trends
from wood_monitor.sources.verdict import Observation
from wood_monitor.views.memory import Finding

log = structlog.get_logger(__name__)


# While Redis is away, a frame that waits to be counted takes about 3 KB, or 150 KB with its pixels.
MAX_UNCOUNTED_FRAMES, MAX_FRAMES_WITH_PIXELS = 50_000, 512
FRAMES_AT_ONCE = 1024


@dataclass
class _Update:
    """Under one `id`, Redis counts these frames once, however often it is told."""

    states: SourceStates
    at: datetime
    uncounted: Uncounted
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])


class SourceTracker:
    """Decides each batch's verdicts, and has Redis count the batch afterwards.

    While Redis is slow or down, it goes by the last known thresholds and its own copies of the views, and the batches
    wait to be counted.
    """

    def __init__(self, client: redis.Redis, thread: RedisThread, settings: Settings, model: LoadedModel) -> None:
        self._client, self._thread, self._settings = client, thread, settings
        self._model = model
        self.states = SourceStates(client, settings, self._facts())
        self._trends, self._examples = Trends(client, settings), Examples(client, settings)
        self._last_known: dict[str, float] = {}
        self._decided: tuple[Batch, Mapping[str, Threshold], Mapping[str, Sequence[Finding | None]]] = {}, {}, {}
        self._held = HeldFrames()
        self._lock = threading.Lock()
        self._waiting: deque[_Update] = deque()
        self._waiting_frames = 0
        self._counting: _Update | None = None

    def use_model(self, model: LoadedModel) -> None:
        """Change models. Thresholds belong to a model and start afresh, while incidents carry on."""
        if model is not self._model:
            self.count_held_frames()
            self._model = model
            with self._lock:
                self.states, self._last_known = self.states.under(self._facts()), {}

    def has_view(self, source: str) -> bool:
        """Whether the source lately had a fixed view. Any thread may ask."""
        return source in self.states.fixed

    def is_settled(self, source: str) -> bool:
        """Whether the source's view was lately ready, with no doubt about its notes. Any thread may ask."""
        return source in self.states.settled

    def decide(self, batch: Sequence[ScoredFrame]) -> list[Verdict]:
        """A verdict for each frame. Nothing is stored."""
        self.use_model(batch[0].serving.current)
        states, frames, now = self.states, observations(batch), datetime.now(UTC)
        sources = {scored.pair.frame.source for scored in batch}
        held = {source: threshold for source in sources if (threshold := self._held.threshold_of(source))}
        unknown = sources - held.keys()
        if found := self._thread.ask(lambda: (self._thresholds(states, unknown), states.preview(frames, now))):
            thresholds, findings = found[0] | held, found[1]
        else:
            thresholds = {
                source: Threshold(self._last_known.get(source, states.reference_threshold(source)), "last_known")
                for source in sources
            }
            findings = states.preview(frames, now, from_copies=True)
        self._decided = frames, thresholds, findings
        return decide(batch, thresholds, findings)

    def record(self, batch: Sequence[ScoredFrame], verdicts: Sequence[Verdict], is_busy: bool) -> None:
        """Have the batch that was last decided counted towards its sources' thresholds, views and incidents.

        While the worker `is_busy`, a source with no fixed view waits for more of its frames.
        """
        (frames, thresholds, findings), self._decided = self._decided, ({}, {}, {})
        history = defaultdict(list)
        for scored, verdict in zip(batch, verdicts, strict=True):
            if scored.pair.frame.has_known_source:
                embedding = scored.scores.embedding if scored.scores else b""
                history[verdict.source].append(EmbeddedVerdict(verdict, scored.pair.frame.time, embedding))
        due, now = set(), time.monotonic()
        for source, own in frames.items():
            may_wait = is_busy and source not in findings
            if may_wait or self._waiting_frames > MAX_FRAMES_WITH_PIXELS:
                own = _without_pixels(own, findings.get(source))
            has_enough = self._held.add(
                source, Uncounted({source: list(own)}, history[source]), thresholds[source], now
            )
            if has_enough or not may_wait:
                due.add(source)
        self._send(self._held.release(due, now))

    def count_held_frames(self) -> None:
        """Call it whenever no batch is about to follow."""
        self._send(self._held.release(set(), math.inf))

    def show_thresholds(self) -> None:
        """Bring the threshold metric up to date."""
        own = self._model.reference.threshold
        with self._lock:
            known = list(self._last_known.values())
        metrics.THRESHOLD.labels("model").set(own)
        metrics.THRESHOLD.labels("lowest_source").set(min(known, default=own))
        metrics.THRESHOLD.labels("highest_source").set(max(known, default=own))

    def _thresholds(self, states: SourceStates, sources: Collection[str]) -> dict[str, Threshold]:
        thresholds = states.thresholds(sources)
        with self._lock:
            for source, threshold in thresholds.items() if states is self.states else ():
                self._last_known.pop(source, None)
                if threshold.calibration == "rolling":
                    self._last_known[source] = threshold.value
            while len(self._last_known) > REMEMBERED_SOURCES:
                del self._last_known[next(iter(self._last_known))]
        return thresholds

    def _send(self, uncounted: Uncounted) -> None:
        if not uncounted.history:
            return
        with self._lock:
            self._waiting.append(_Update(self.states, datetime.now(UTC), uncounted))
            self._waiting_frames += len(uncounted.history)
            while self._waiting_frames > MAX_UNCOUNTED_FRAMES and len(self._waiting) > 1:
                self._waiting_frames -= (dropped := len(self._waiting.popleft().uncounted.history))
                log.warning("frames_not_counted", frames=dropped)
        self._thread.owe(self._count)

    def _count(self) -> None:
        """Count the oldest batches in one update, so that even a slow Redis keeps up."""
        if (due := self._counting or self._take_due()) is None:
            return
        self._counting, frames, history = None, due.uncounted.frames, due.uncounted.history
        try:
            suspicious = due.states.record(due.id, frames, due.at)
        except redis.RedisError:
            self._counting = due
            raise
        self._note_history(history, suspicious, due.at.timestamp())
        if any(each.verdict.calibration == "last_known" for each in history):
            self._thresholds(due.states, frames.keys())
        if self._waiting:
            self._thread.owe(self._count)

    def _take_due(self) -> _Update | None:
        with self._lock:
            if not self._waiting:
                return None
            due = self._waiting.popleft()
            merged = due.uncounted
            while self._waiting and self._waiting[0].states is due.states and len(merged.history) < FRAMES_AT_ONCE:
                merged.take_in((later := self._waiting.popleft()).uncounted)
                due.at = later.at
            self._waiting_frames -= len(merged.history)
            return due

    def _note_history(self, history: Sequence[EmbeddedVerdict], suspicious: Collection[str], now: float) -> None:
        by_source = defaultdict(list)
        for each in history:
            by_source[each.verdict.source].append(each)
        writes = self._client.pipeline(transaction=False)
        self._trends.note_sources(writes, list(by_source), now)
        self._examples.note_model(writes, history[-1].verdict.model_version, now)
        for source, own in by_source.items():
            self._examples.note_latest(writes, own, now)
            self._trends.add(writes, source, [each.verdict for each in own], now)
            if embedded := [each for each in own if each.embedding and each.verdict.score is not None]:
                self._examples.add(writes, embedded, source not in suspicious, now)
        writes.execute()

    def _facts(self) -> ModelFacts:
        scorer = self._model.scorer
        return ModelFacts.of(scorer.version, scorer.reference_scores, scorer.seeds, self._settings)


def _without_pixels(frames: Sequence[Observation], findings: Sequence[Finding | None] | None) -> list[Observation]:
    """What the copy of the view found then stands in. The view itself learns nothing from these frames."""
    found = findings or [None] * len(frames)
    return [frame._replace(view_input=None, finding=finding) for frame, finding in zip(frames, found, strict=True)]
