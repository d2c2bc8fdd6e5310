"""Each source's rolling threshold and incidents, in Redis. docs/calibration.md lists the keys."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import redis
import structlog
from numpy.typing import NDArray
from redis.client import Pipeline

from wood_monitor.messages import Alert
from wood_monitor.redis_client import key
from wood_monitor.settings import Settings
from wood_monitor.sources.cusum import Observation
from wood_monitor.sources.learning import Learner, Memory
from wood_monitor.sources.record import SourceRecord, rules_of
from wood_monitor.sources.threshold import MIN_WINDOW_SIZE, Baseline, Drift, Reference
from wood_monitor.sources.verdict import Threshold

log = structlog.get_logger(__name__)

SCORE_TYPE = np.dtype("<f4")


def knows_source(client: redis.Redis, settings: Settings, source: str) -> bool:
    return bool(client.exists(_source_key(settings, source)))


def troubled_sources(client: redis.Redis, settings: Settings) -> dict[str, SourceRecord]:
    """Those with an open incident about their frames."""
    members: Any = client.smembers(key(settings, "troubled"))
    sources = [member.decode() for member in members]
    stored: Any = client.mget([_source_key(settings, source) for source in sources]) if sources else []
    return {
        source: SourceRecord.model_validate_json(text or "{}") for source, text in zip(sources, stored, strict=True)
    }


def request_rebaseline(client: redis.Redis, settings: Settings, source: str) -> None:
    """The replica that scores the source's next frame carries it out, for its model alone."""
    name = _source_key(settings, source)

    def update(writes: Pipeline) -> None:
        text: Any = writes.get(name)
        record = SourceRecord.model_validate_json(text or "{}")
        record.rebaseline_due = True
        writes.multi()
        writes.set(name, record.model_dump_json(), keepttl=True)

    client.transaction(update, name)


def _source_key(settings: Settings, source: str) -> str:
    return key(settings, f"source:{source}")


class SourceStates:
    """Shared by all replicas. Every method may raise redis.RedisError."""

    def __init__(self, client: redis.Redis, settings: Settings, model_version: str, reference: Reference) -> None:
        self._client = client
        self._rules = rules_of(settings)
        self._lifetime = timedelta(days=settings.state_ttl_days)
        self._settings = settings
        self._outbox, self._troubled = key(settings, "outbox"), key(settings, "troubled")
        self.use_model(model_version, reference)

    def use_model(self, version: str, reference: Reference) -> None:
        self._model_version, self._reference = version, reference
        self._learner = Learner(reference, self._settings)

    def thresholds(self, sources: Collection[str]) -> dict[str, Threshold]:
        reads = self._client.pipeline(transaction=False)
        for source in sources:
            reads.hmget(self._drift_key(source), ["offset", "size", "threshold"])
        return {
            source: Threshold(
                float(own or self._reference.threshold) + float(offset or 0),
                "rolling" if own or int(size or 0) >= MIN_WINDOW_SIZE else "reference",
            )
            for source, (offset, size, own) in zip(sources, reads.execute(), strict=True)
        }

    def record(self, batch_id: str, batch: Mapping[str, Sequence[Observation]], now: datetime) -> set[str]:
        """Count a batch, by source, in one atomic update. Repeating a `batch_id` changes nothing.

        Return the sources that have an excess of high scores.
        """
        records: dict[str, SourceRecord] = {}

        def update(writes: Pipeline) -> None:
            reads = self._client.pipeline(transaction=False)
            for source in batch:
                reads.hmget(self._drift_key(source), ["offset", "window", "baseline"])
                reads.get(self._source_key(source))
            stored = reads.execute()
            writes.multi()
            for source, (offset, window, scores), text in zip(batch, stored[::2], stored[1::2], strict=True):
                record = records[source] = SourceRecord.model_validate_json(text or "{}")
                if record.admit(batch_id):
                    drift = Drift(float(offset or 0), np.frombuffer(window or b"", SCORE_TYPE))
                    baseline = None if scores is None else Baseline(np.frombuffer(scores, SCORE_TYPE))
                    self._advance(writes, source, record, Memory(drift, baseline), batch[source], now)

        # Runs again if another replica changes one of the keys meanwhile.
        self._client.transaction(update, *map(self._drift_key, batch), *map(self._source_key, batch))
        return {source for source, record in records.items() if record.suspicion}

    def reopen(self, firing: Alert, now: datetime) -> None:
        """Take up an incident that Redis may have lost."""

        def update(writes: Pipeline) -> None:
            text: Any = writes.get(self._source_key(firing.source))
            record = SourceRecord.model_validate_json(text or "{}")
            ended = record.reopen(firing, self._rules, now)
            writes.multi()
            self._store(writes, firing.source, record, [ended])

        self._client.transaction(update, self._source_key(firing.source))

    def _advance(
        self,
        writes: Pipeline,
        source: str,
        record: SourceRecord,
        known: Memory,
        observations: Sequence[Observation],
        now: datetime,
    ) -> None:
        memory, steps = self._learner.learn(record, known, observations, now)
        alerts = [after.alert_since(before, source, self._model_version, now) for before, after in steps]
        self._store(writes, source, record, alerts)

        (drift, baseline), reference = memory, self._learner.reference(memory)
        fields: Any = {}
        if drift is not known.drift:
            fields = {"offset": drift.offset, "size": len(drift.window), "window": _packed(drift.window)}
        if baseline:
            fields |= {"baseline": _packed(baseline.scores), "threshold": reference.threshold}
        if fields:
            writes.hset(self._drift_key(source), mapping=fields)
        writes.expire(self._drift_key(source), self._lifetime)
        if drift.is_at_limit(reference) and not known.drift.is_at_limit(reference):
            log.warning("calibration_at_limit", source=source, offset=drift.offset)

    def _store(self, writes: Pipeline, source: str, record: SourceRecord, alerts: Sequence[Alert | None]) -> None:
        for alert in filter(None, alerts):
            writes.rpush(self._outbox, alert.model_dump_json())
        # An open incident never expires, or its `resolved` alert could not follow.
        lifetime = None if record.has_open_incident() else self._lifetime
        writes.set(self._source_key(source), record.model_dump_json(), ex=lifetime)
        if record.has_open_incident():
            writes.sadd(self._troubled, source)
        elif any(alerts):
            writes.srem(self._troubled, source)

    def _drift_key(self, source: str) -> str:
        return key(self._settings, f"drift:{self._model_version}:{source}")

    def _source_key(self, source: str) -> str:
        return _source_key(self._settings, source)


def _packed(scores: NDArray[np.float32]) -> bytes:
    return scores.astype(SCORE_TYPE).tobytes()
