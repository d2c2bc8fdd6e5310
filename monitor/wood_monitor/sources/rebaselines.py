"""Asking for a rebaseline in Redis, how far it has come, and taking it back."""

import base64
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import redis
from pydantic import BaseModel
from redis.client import Pipeline

from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings
from wood_monitor.sources.store import SCORE_TYPE, read_records
from wood_monitor.sources.threshold import baseline_size
from wood_monitor.sources.view_store import INCIDENTS_FIELD

UNDO_WITHIN = timedelta(days=1)


class Before(BaseModel):
    """What a source had learned before the rebaseline `at` that time: hashes by key, with their values in base64."""

    at: datetime
    hashes: dict[str, dict[str, str]]


class Rebaselines:
    """`version` is the serving model's, if one is known. Every method may raise redis.RedisError."""

    def __init__(self, client: redis.Redis, settings: Settings, version: str = "") -> None:
        self._client, self._settings, self._keys, self._version = client, settings, Keys(settings), version
        self._lifetime = timedelta(days=settings.state_ttl_days)

    def request(self, source: str, at: datetime) -> None:
        """Mark the source as due. The replica that scores its next frame carries that out, for its model alone."""

        def update(writes: Pipeline) -> None:
            hashes = {name: self._copy_of(name) for name in self._learned(source)}
            self._mark(writes, source, is_due=True)
            before = Before(at=at, hashes=hashes).model_dump_json()
            writes.set(self._keys.before_rebaseline(source), before, ex=UNDO_WITHIN)

        self._client.transaction(update, self._keys.record(source))

    def before(self, source: str) -> Before | None:
        """What `undo` would bring back, or None if there is no recent rebaseline."""
        stored: Any = self._client.get(self._keys.before_rebaseline(source))
        return Before.model_validate_json(stored) if stored else None

    def undo(self, source: str, before: Before) -> None:
        """Bring back the view and the threshold. Incidents stay as they are now."""

        def update(writes: Pipeline) -> None:
            view: Any = self._client.hkeys(self._keys.view(source))
            self._mark(writes, source, is_due=False)
            if learned := [field for field in view if field != INCIDENTS_FIELD.encode()]:
                writes.hdel(self._keys.view(source), *learned)
            thresholds = {*self._learned(source), *before.hashes} - {self._keys.view(source)}
            writes.delete(self._keys.before_rebaseline(source), *thresholds)
            for name, fields in before.hashes.items():
                if fields:
                    writes.hset(name, mapping={field: base64.b64decode(value) for field, value in fields.items()})
                    writes.expire(name, self._lifetime)

        self._client.transaction(update, self._keys.record(source))

    def progress(self, sources: Sequence[str]) -> list[float | None]:
        """How much of its baseline each source has sent, or None where none is being taken."""
        reads = self._client.pipeline(transaction=False)
        for source in sources:
            reads.hstrlen(self._keys.threshold(self._version, source), "baseline")
        sizes = (baseline_size(self._settings.of(source).false_alarm_rate) for source in sources)
        shares = (length / SCORE_TYPE.itemsize / size for length, size in zip(reads.execute(), sizes, strict=True))
        return [share if 0 < share < 1 else None for share in shares]

    def _learned(self, source: str) -> tuple[str, str]:
        return self._keys.view(source), self._keys.threshold(self._version, source)

    def _copy_of(self, name: str) -> dict[str, str]:
        fields: Any = self._client.hgetall(name)
        fields.pop(INCIDENTS_FIELD.encode(), None)
        return {field.decode(): base64.b64encode(value).decode() for field, value in fields.items()}

    def _mark(self, writes: Pipeline, source: str, is_due: bool) -> None:
        """It starts the transaction's writes."""
        (record,) = read_records(self._client, self._settings, [source])
        record.rebaseline_due, name = is_due, self._keys.record(source)
        is_new = not self._client.exists(name)
        writes.multi()
        writes.set(name, record.model_dump_json(), ex=self._lifetime if is_new else None, keepttl=not is_new)
