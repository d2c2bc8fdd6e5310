"""Each source's rolling threshold and incidents, in Redis. docs/calibration.md lists the keys."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import redis
import structlog
from redis.backoff import NoBackoff
from redis.client import Pipeline
from redis.exceptions import LockNotOwnedError
from redis.retry import Retry

from wood_monitor.core.decide import Threshold
from wood_monitor.core.incident import Observation
from wood_monitor.core.source import SourceRecord, rules_of
from wood_monitor.core.threshold import MIN_WINDOW_SIZE, Drift, Reference
from wood_monitor.errors import WoodError
from wood_monitor.messages import Alert
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

FORMAT_VERSION = 1
TIMEOUT_S = 2
OUTBOX_LEASE_S = 30
SCORE_TYPE = np.dtype("<f4")


def key(settings: Settings, name: str) -> str:
    return f"{settings.prefix}:v{FORMAT_VERSION}:{name}"


def connect(settings: Settings) -> redis.Redis:
    """The URL may hold a password, so no message repeats it."""
    try:
        client = redis.Redis.from_url(
            settings.redis.get_secret_value(),
            password=settings.redis_password.get_secret_value() if settings.redis_password else None,
            socket_timeout=TIMEOUT_S,
            socket_connect_timeout=TIMEOUT_S,
            retry=Retry(NoBackoff(), 1),  # Once, for a connection that a restart closed.
        )
        client.ping()
    except (ValueError, TypeError):
        raise WoodError("bad setting: redis: should be a URL such as redis://HOST:PORT/0") from None
    except redis.RedisError as error:
        raise WoodError(
            f"cannot reach Redis ({error}); check --redis, or start a local one with `wood-monitor stack`"
        ) from error
    return client


class SourceStates:
    """Shared by all replicas. Every method may raise redis.RedisError."""

    def __init__(self, client: redis.Redis, settings: Settings, model_version: str, reference: Reference) -> None:
        self._client = client
        self._model_version = model_version
        self._reference = reference
        self._rules = rules_of(settings)
        self._lifetime = timedelta(days=settings.state_ttl_days)
        self._settings = settings
        self._outbox = key(settings, "outbox")

    def thresholds(self, sources: Collection[str]) -> dict[str, Threshold]:
        reads = self._client.pipeline(transaction=False)
        for source in sources:
            reads.hmget(self._drift_key(source), ["offset", "size"])
        return {
            source: Threshold(
                self._reference.threshold + float(offset or 0),
                "rolling" if int(size or 0) >= MIN_WINDOW_SIZE else "reference",
            )
            for source, (offset, size) in zip(sources, reads.execute(), strict=True)
        }

    def record(self, batch_id: str, batch: Mapping[str, Sequence[Observation]], now: datetime) -> None:
        """Count a batch, by source, in one atomic update. Repeating a `batch_id` changes nothing."""

        def update(writes: Pipeline) -> None:
            reads = self._client.pipeline(transaction=False)
            for source in batch:
                reads.hmget(self._drift_key(source), ["offset", "window"])
                reads.get(self._source_key(source))
            stored = reads.execute()
            writes.multi()
            for source, (offset, window), text in zip(batch, stored[::2], stored[1::2], strict=True):
                record = SourceRecord.model_validate_json(text or "{}")
                if record.admit(batch_id):
                    drift = Drift(float(offset or 0), np.frombuffer(window or b"", SCORE_TYPE))
                    self._advance(writes, source, record, drift, batch[source], now)

        # Runs again if another replica changes one of the keys meanwhile.
        self._client.transaction(update, *map(self._drift_key, batch), *map(self._source_key, batch))

    def reopen(self, firing: Alert, now: datetime) -> None:
        """Take up an incident that Redis may have lost."""

        def update(writes: Pipeline) -> None:
            text: Any = writes.get(self._source_key(firing.source))
            record = SourceRecord.model_validate_json(text or "{}")
            ended = record.reopen(firing, self._rules, now)
            writes.multi()
            self._store(writes, firing.source, record, [ended])

        self._client.transaction(update, self._source_key(firing.source))

    def deliver_alerts(self, publish: Callable[[list[Alert]], None]) -> None:
        """An alert leaves the outbox only once `publish` has returned, so a crash repeats it at worst."""
        if not self._client.llen(self._outbox):
            return
        lease = self._client.lock(f"{self._outbox}:lease", timeout=OUTBOX_LEASE_S)
        if not lease.acquire(blocking=False):
            return
        try:
            entries: Any = self._client.lrange(self._outbox, 0, 99)
            if entries:
                publish([Alert.model_validate_json(entry) for entry in entries])
            for entry in entries:
                self._client.lrem(self._outbox, 1, entry)
        finally:
            with suppress(LockNotOwnedError):
                lease.release()

    def _advance(
        self,
        writes: Pipeline,
        source: str,
        record: SourceRecord,
        drift: Drift,
        observations: Sequence[Observation],
        now: datetime,
    ) -> None:
        steps = record.count(observations, lambda score: drift.is_high(score, self._reference), self._rules, now)
        alerts = [after.alert_since(before, source, self._model_version, now) for before, after in steps]
        self._store(writes, source, record, alerts)

        if not (scores := [observation.score for observation in observations if observation.score is not None]):
            return
        moved = drift.after(scores, self._reference, record.suspicion is not None)
        if moved is not drift:
            window = moved.window.astype(SCORE_TYPE).tobytes()
            fields: Any = {"offset": moved.offset, "size": len(moved.window), "window": window}
            writes.hset(self._drift_key(source), mapping=fields)
        writes.expire(self._drift_key(source), self._lifetime)
        if moved.is_at_limit(self._reference) and not drift.is_at_limit(self._reference):
            log.warning("calibration_at_limit", source=source, offset=moved.offset)

    def _store(self, writes: Pipeline, source: str, record: SourceRecord, alerts: Sequence[Alert | None]) -> None:
        for alert in filter(None, alerts):
            writes.rpush(self._outbox, alert.model_dump_json())
        # An open incident never expires, or its `resolved` alert could not follow.
        lifetime = None if record.has_open_incident() else self._lifetime
        writes.set(self._source_key(source), record.model_dump_json(), ex=lifetime)

    def _drift_key(self, source: str) -> str:
        return key(self._settings, f"drift:{self._model_version}:{source}")

    def _source_key(self, source: str) -> str:
        return key(self._settings, f"source:{source}")
