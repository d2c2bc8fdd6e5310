"""Each source's rolling threshold and incidents, in Redis. docs/formats.md lists the keys."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import redis
import structlog
from numpy.typing import NDArray
from redis.client import Pipeline

from wood_monitor.messages import Alert
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings
from wood_monitor.sources.cusum import Cusum
from wood_monitor.sources.picture_incidents import PictureIncidents, is_about_a_picture
from wood_monitor.sources.record import SourceRecord
from wood_monitor.sources.rules import ModelFacts, SourceRules, SourceState
from wood_monitor.sources.threshold import Baseline, Drift, RollingThreshold, Threshold, rolling_threshold
from wood_monitor.sources.verdict import Observation
from wood_monitor.sources.view_store import Loaded, ViewStore, read_incidents
from wood_monitor.stored_alerts import enqueue
from wood_monitor.views.memory import Finding
from wood_monitor.views.picture import Map

log = structlog.get_logger(__name__)

SCORE_TYPE = np.dtype("<f4")
REMEMBERED_SOURCES = 100_000

Batch = Mapping[str, Sequence[Observation]]


def knows_source(client: redis.Redis, settings: Settings, source: str) -> bool:
    """Whether Redis holds a record of the source, or at least that it is silent."""
    keys = Keys(settings)
    return bool(client.exists(keys.record(source))) or client.zscore(keys.silent_sources, source) is not None


def frame_incidents(client: redis.Redis, settings: Settings) -> list[Alert]:
    """Return all open incidents but the `silent` ones. They have no model version, since that is not kept."""
    return [incident.alert(source, "") for source, incident in _open_cusums(client, settings)]


def recovering_incidents(client: redis.Redis, settings: Settings) -> set[str]:
    """The ids of the open incidents whose fault seems to have ended."""
    return {incident.incident_id for _, incident in _open_cusums(client, settings) if incident.is_recovering}


def read_records(client: redis.Redis, settings: Settings, sources: Sequence[str]) -> list[SourceRecord]:
    """Each source's record, which is empty for an unknown one."""
    texts: Any = client.mget(map(Keys(settings).record, sources)) if sources else []
    return list(map(_record_of, sources, texts))


def _open_cusums(client: redis.Redis, settings: Settings) -> list[tuple[str, Cusum]]:
    members: Any = client.smembers(Keys(settings).troubled_sources)
    sources = [member.decode() for member in members]
    states = zip(
        sources, read_records(client, settings, sources), read_incidents(client, settings, sources), strict=True
    )
    return [
        (source, each) for source, record, pictures in states for each in (*record.open_incidents(), *pictures.open)
    ]


class SourceStates:
    """Loads sources' states from Redis, steps them through the rules, and stores them with their alerts.

    It is shared by all replicas. Every method may raise redis.RedisError.
    """

    def __init__(self, client: redis.Redis, settings: Settings, model: ModelFacts) -> None:
        self.model = model
        self.moving: set[str] = set()  # Sources that lately had no fixed view. Any thread may look into it.
        self.fixed: set[str] = set()  # Likewise, those that had one. A source on trial is in neither.
        self.settled: set[str] = set()  # Likewise, those whose state lately was.
        self._client, self._settings = client, settings
        self._views = ViewStore(client, settings)
        self._lifetime = timedelta(days=settings.state_ttl_days)
        self._keys = Keys(settings)

    def under(self, model: ModelFacts) -> "SourceStates":
        """The same states and copies of the views, under another model."""
        other = copy.copy(self)
        other.model, other.moving, other.fixed, other.settled = model, set(), set(), set()
        return other

    def thresholds(self, sources: Collection[str]) -> dict[str, Threshold]:
        """Each source's current threshold under the serving model."""
        reads = self._client.pipeline(transaction=False)
        for source in sources:
            reads.hmget(self._keys.threshold(self.model.version, source), ["offset", "size", "threshold"])
        return {
            source: rolling_threshold(
                self.reference_threshold(source), float(own) if own else None, float(offset or 0), int(size or 0)
            )
            for source, (offset, size, own) in zip(sources, reads.execute(), strict=True)
        }

    def reference_threshold(self, source: str) -> float:
        """The model's own threshold at this source's false-alarm rate. It needs no Redis."""
        return self.model.references[self._settings.of(source).false_alarm_rate].threshold

    def preview(self, batch: Batch, now: datetime, from_copies: bool = False) -> dict[str, list[Finding | None]]:
        """What each view makes of its frames. Nothing is stored, and `from_copies` needs no Redis.

        A source that lately had no fixed view is left out, so one that gains a view is checked from its next batch.
        """
        sources = [
            each for each in batch if each not in self.moving and self.model.learns_view(self._settings.of(each))
        ]
        if from_copies:
            views = [Loaded(self._views.copy_of(source), PictureIncidents()) for source in sources]
            states = [self._state(source, None, loaded) for source, loaded in zip(sources, views, strict=True)]
        else:
            states = [state for state, _ in self._read(sources, with_scores=False)]
        return {
            source: [rules.step(state, frame, now).finding for frame in batch[source]]
            for source, state in zip(sources, states, strict=True)
            for rules in [SourceRules(source, self.model.version, self._settings)]
        }

    def record(self, batch_id: str, batch: Batch, now: datetime) -> set[str]:
        """Count a batch, by source, in one atomic update. Repeating a `batch_id` changes nothing.

        Return the sources that have an excess of suspect frames.
        """
        states: dict[str, SourceState] = {}

        def update(writes: Pipeline) -> None:
            found = self._read(list(batch), with_scores=True)
            writes.multi()
            for source, (state, loaded) in zip(batch, found, strict=True):
                states[source], drift = state, state.threshold.drift
                if state.record.admit(batch_id):
                    rules = SourceRules(source, self.model.version, self._settings, self._templates)
                    alerts = [alert for frame in batch[source] for alert in rules.step(state, frame, now).alerts]
                    self._store(writes, source, state, loaded, alerts)
                    self._store_scores(writes, source, state.threshold, drift)

        # Runs again if another replica changes one of the keys meanwhile.
        self._client.transaction(update, *(name for source in batch for name in self._keys_of(source)))
        if len(self.moving) + len(self.fixed) > REMEMBERED_SOURCES:
            for sources in (self.moving, self.fixed, self.settled):
                sources.clear()
        for source, state in states.items():
            (self.moving.discard if state.view and state.view.stage != "moving" else self.moving.add)(source)
            (self.fixed.add if state.view and state.view.is_fixed else self.fixed.discard)(source)
            (self.settled.add if state.is_settled else self.settled.discard)(source)
        return {source for source, state in states.items() if state.is_suspicious}

    def reopen(self, firing: Alert, now: datetime) -> None:
        """Restore an open incident that Redis may have lost, from its published alert."""
        source, settings = firing.source, self._settings.of(firing.source)

        def update(writes: Pipeline) -> None:
            ((state, loaded),) = self._read([source], with_scores=False)
            if not is_about_a_picture(firing):
                ended = state.record.reopen(firing, settings, now)
            elif firing.incident_id in state.record.resolved_ids:
                return
            elif ended := state.pictures.reopen(firing, settings, now):
                state.record.note_resolved(ended.incident_id)
            writes.multi()
            self._store(writes, source, state, loaded, [ended] if ended else [])

        self._client.transaction(update, *self._keys_of(source))

    def _read(self, sources: Sequence[str], with_scores: bool) -> list[tuple[SourceState, Loaded]]:
        reads = self._client.pipeline(transaction=False)
        for source in sources:
            reads.get(self._keys.record(source))
            self._views.ask(reads, source)
            if with_scores:
                reads.hmget(
                    self._keys.threshold(self.model.version, source), ["offset", "window", "baseline", "pending"]
                )
        answers, found = iter(reads.execute()), []
        for source in sources:
            text = next(answers)
            loaded = self._views.load(source, next(answers), self.model.learns_view(self._settings.of(source)))
            state = self._state(source, text, loaded)
            if with_scores:
                offset, window, baseline, pending = next(answers)
                state.threshold = replace(
                    state.threshold,
                    drift=Drift(float(offset or 0), _unpacked(window)),
                    baseline=None if baseline is None else Baseline(_unpacked(baseline)),
                    pending=np.frombuffer(pending or b"", "<f8").tolist(),
                )
            found.append((state, loaded))
        return found

    def _state(self, source: str, record: bytes | None, loaded: Loaded) -> SourceState:
        settings = self._settings.of(source)
        view = self.model.view_of(source, loaded.view) if self.model.learns_view(settings) else None
        return SourceState(self.model.new_threshold(settings), view, _record_of(source, record), loaded.incidents)

    def _templates(self) -> Mapping[str, Map]:
        return {**self.model.seed_templates(), **self._views.templates()}

    def _store_scores(self, writes: Pipeline, source: str, scores: RollingThreshold, before: Drift) -> None:
        drift, reference = scores.drift, scores.reference
        fields: Any = {"pending": np.array(scores.pending, "<f8").tobytes()}
        if drift is not before:
            fields |= {"offset": drift.offset, "size": len(drift.window), "window": _packed(drift.window)}
        if scores.baseline:
            fields |= {"baseline": _packed(scores.baseline.scores), "threshold": reference.threshold}
        writes.hset(self._keys.threshold(self.model.version, source), mapping=fields)
        writes.expire(self._keys.threshold(self.model.version, source), self._lifetime)
        if drift.is_at_limit(reference) and not before.is_at_limit(reference):
            log.warning("calibration_at_limit", source=source, offset=drift.offset)

    def _store(
        self, writes: Pipeline, source: str, state: SourceState, loaded: Loaded, alerts: Sequence[Alert]
    ) -> None:
        for alert in alerts:
            enqueue(writes, self._keys, alert)
        is_troubled = bool(state.record.open_incidents() or state.pictures.open)
        # An open incident never expires, or its `resolved` alert could not follow.
        writes.set(
            self._keys.record(source), state.record.model_dump_json(), ex=None if is_troubled else self._lifetime
        )
        self._views.save(writes, source, loaded, state.view, state.pictures)
        if is_troubled:
            writes.sadd(self._keys.troubled_sources, source)
        elif alerts:
            writes.srem(self._keys.troubled_sources, source)

    def _keys_of(self, source: str) -> tuple[str, ...]:
        return self._keys.record(source), self._keys.threshold(self.model.version, source), self._keys.view(source)


def _record_of(source: str, stored: bytes | None) -> SourceRecord:
    """One source's damaged record must not stop the others' from being counted."""
    try:
        return SourceRecord.model_validate_json(stored or "{}")
    except (ValueError, TypeError):
        log.warning("record_unreadable", source=source)
        return SourceRecord()


def _packed(scores: NDArray[np.float32]) -> bytes:
    return scores.astype(SCORE_TYPE).tobytes()


def _unpacked(data: bytes | None) -> NDArray[np.float32]:
    return np.frombuffer(data or b"", SCORE_TYPE)
