"""What each running replica last said of itself, in Redis."""

from datetime import datetime, timedelta
from typing import Any

import redis
from pydantic import BaseModel

from wood_monitor.messages import Problem
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings

# One that has said nothing for this long is taken to be gone.
SILENT_FOR = timedelta(seconds=60)


class Heartbeat(BaseModel):
    """One replica's word that it is running, and what is wrong with it."""

    replica: str
    at: datetime
    problems: list[Problem]


class Replicas:
    """Reads and writes the heartbeats. Every method may raise redis.RedisError."""

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._key = client, Keys(settings).replicas

    def beat(self, heartbeat: Heartbeat) -> None:
        """Store a heartbeat, and drop those of replicas that are gone."""
        writes = self._client.pipeline(transaction=False)
        for gone in (each for each in self._all() if heartbeat.at - each.at > SILENT_FOR):
            writes.hdel(self._key, gone.replica)
        writes.hset(self._key, heartbeat.replica, heartbeat.model_dump_json())
        writes.expire(self._key, SILENT_FOR)
        writes.execute()

    def leave(self, replica: str) -> None:
        self._client.hdel(self._key, replica)

    def running(self, now: datetime) -> list[Heartbeat]:
        return sorted((each for each in self._all() if now - each.at <= SILENT_FOR), key=lambda each: each.replica)

    def _all(self) -> list[Heartbeat]:
        entries: Any = self._client.hvals(self._key)
        return list(map(Heartbeat.model_validate_json, entries))
