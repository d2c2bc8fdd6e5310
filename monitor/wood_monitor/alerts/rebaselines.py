"""Asking for a rebaseline in Redis, how far it has come, and taking it back."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import redis
from pydantic import BaseModel, ConfigDict
from redis.client import Pipeline

from wood_monitor.alerts.samples import LIFETIME as EXAMPLES_LIFETIME
from wood_monitor.alerts.samples import Examples
from wood_monitor.messages import Rebaseline
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings
from wood_monitor.sources.store import SCORE_TYPE, read_records
from wood_monitor.sources.threshold import baseline_size
from wood_monitor.sources.view_store import INCIDENTS_FIELD, read_views

UNDO_WITHIN = timedelta(days=1)


class Before(BaseModel):
    """What a source had learned under one model before the `rebaselines`, as Redis held it."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    rebaselines: list[Rebaseline]
    model_version: str
    view: dict[str, bytes]
    threshold: dict[str, bytes]
    normal_examples: list[bytes]


class Rebaselines:
    """Every method may raise redis.RedisError."""

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._settings, self._keys = client, settings, Keys(settings)
        self._lifetime = timedelta(days=settings.state_ttl_days)
        self.model_version = next(iter(Examples(client, settings).models()), None)

    def request(self, rebaseline: Rebaseline) -> None:
        """Mark the source as due. The replica that scores its next frame carries that out, for its model alone."""
        source = rebaseline.source

        def update(writes: Pipeline) -> None:
            # What is half learned is not worth going back to.
            before = (self._is_under_way(source) and self.before(source)) or self._snapshot(source)
            self._mark(writes, source, is_due=True)
            if before:
                before.rebaselines.append(rebaseline)
                writes.set(self._keys.before_rebaseline(source), before.model_dump_json(), ex=UNDO_WITHIN)

        self._client.transaction(update, self._keys.record(source))

    def before(self, source: str) -> Before | None:
        """What `undo` would bring back, or None if there is no recent rebaseline."""
        stored: Any = self._client.get(self._keys.before_rebaseline(source))
        return Before.model_validate_json(stored) if stored else None

    def undo(self, source: str, before: Before) -> None:
        """Bring back the view, the threshold and the normal examples. Incidents stay as they are now."""
        keys, version = self._keys, before.model_version

        def update(writes: Pipeline) -> None:
            learned = self._fields(keys.view(source))
            self._mark(writes, source, is_due=False)
            writes.delete(keys.before_rebaseline(source))
            if learned:
                writes.hdel(keys.view(source), *learned)
            for each in {version, self.model_version or version}:
                writes.delete(keys.threshold(each, source), keys.normal_examples(each, source))
            hashes: Any = {keys.view(source): before.view, keys.threshold(version, source): before.threshold}
            for name in filter(hashes.get, hashes):
                writes.hset(name, mapping=hashes[name])
                writes.expire(name, self._lifetime)
            if before.normal_examples:
                writes.rpush(keys.normal_examples(version, source), *before.normal_examples)
                writes.expire(keys.normal_examples(version, source), EXAMPLES_LIFETIME)

        self._client.transaction(update, keys.record(source))

    def progress(self, sources: Sequence[str]) -> list[float | None]:
        """How much of its baseline each source has sent, or None where none is being taken."""
        reads = self._client.pipeline(transaction=False)
        for source in sources:
            reads.hstrlen(self._keys.threshold(self.model_version or "", source), "baseline")
        sizes = (baseline_size(self._settings.of(source).false_alarm_rate) for source in sources)
        shares = (length / SCORE_TYPE.itemsize / size for length, size in zip(reads.execute(), sizes, strict=True))
        return [share if 0 < share < 1 else None for share in shares]

    def _is_under_way(self, source: str) -> bool:
        (record,) = read_records(self._client, self._settings, [source])
        (view,) = read_views(self._client, self._settings, [source])
        is_learning = view.stage == "learning" if view and view.is_fixed else self.progress([source]) != [None]
        return record.rebaseline_due or is_learning

    def _snapshot(self, source: str) -> Before | None:
        """None while only replicas of the first release have run, which do not say what model they serve."""
        if not (version := self.model_version):
            return None
        examples: Any = self._client.lrange(self._keys.normal_examples(version, source), 0, -1)
        view, threshold = self._fields(self._keys.view(source)), self._fields(self._keys.threshold(version, source))
        return Before(rebaselines=[], model_version=version, view=view, threshold=threshold, normal_examples=examples)

    def _fields(self, name: str) -> dict[str, bytes]:
        fields: Any = self._client.hgetall(name)
        return {field.decode(): value for field, value in fields.items() if field.decode() != INCIDENTS_FIELD}

    def _mark(self, writes: Pipeline, source: str, is_due: bool) -> None:
        """It starts the transaction's writes."""
        (record,) = read_records(self._client, self._settings, [source])
        record.rebaseline_due, name = is_due, self._keys.record(source)
        is_new = not self._client.exists(name)
        writes.multi()
        writes.set(name, record.model_dump_json(), ex=self._lifetime if is_new else None, keepttl=not is_new)
