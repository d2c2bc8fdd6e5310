"""The decisions about a source that the labels topic does not hold, since no retraining needs them."""

from datetime import UTC, datetime, timedelta
from typing import Any

import redis
from pydantic import BaseModel

from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings

KEPT = 100


class Entry(BaseModel):
    """What an operator did, in words, with when and why."""

    at: datetime
    what: str
    why: str


class Journal:
    """Every method may raise redis.RedisError."""

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._keys = client, Keys(settings)
        self._lifetime = timedelta(days=settings.state_ttl_days)

    def add(self, source: str, what: str, why: str) -> None:
        name, writes = self._keys.journal(source), self._client.pipeline()
        writes.lpush(name, Entry(at=datetime.now(UTC), what=what, why=why).model_dump_json())
        writes.ltrim(name, 0, KEPT - 1)
        writes.expire(name, self._lifetime)
        writes.execute()

    def of(self, source: str) -> list[Entry]:
        """The latest first."""
        entries: Any = self._client.lrange(self._keys.journal(source), 0, -1)
        return list(map(Entry.model_validate_json, entries))
