"""Sources that have stopped sending, in Redis.

Time here is the lowest of the frame partitions' watermarks, so lag or a dead replica makes no source look silent.
"""

import hashlib
import math
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from itertools import chain
from typing import Any

import redis
from redis.client import Pipeline

from wood_monitor.messages import Alert
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings
from wood_monitor.sources.verdict import as_datetime
from wood_monitor.stored_alerts import enqueue

# ZMSCORE and ZADD GT, which Redis 6.0 lacks.
READ_SCORES = """
local scores = {}
for index, member in ipairs(ARGV) do scores[index] = redis.call('ZSCORE', KEYS[1], member) end
return scores
"""
RAISE_SCORES = """
for index = 1, #ARGV, 2 do
    local known = redis.call('ZSCORE', KEYS[1], ARGV[index])
    if not known or tonumber(known) < tonumber(ARGV[index + 1]) then
        redis.call('ZADD', KEYS[1], ARGV[index + 1], ARGV[index])
    end
end
"""
# Another replica may have seen the source since it was read.
REMOVE_UNCHANGED = """
for index = 1, #ARGV, 2 do
    if tonumber(redis.call('ZSCORE', KEYS[1], ARGV[index])) == tonumber(ARGV[index + 1]) then
        redis.call('ZREM', KEYS[1], ARGV[index])
    end
end
"""


class Liveness:
    """Tracks when each source was last seen, and fires and resolves its `silent` incidents.

    It is shared by all replicas. Every method may raise redis.RedisError.
    """

    def __init__(self, client: redis.Redis, settings: Settings, model_version: str) -> None:
        self._client = client
        self.model_version = model_version
        self._settings = settings
        self._shortest_s = min(filter(None, settings.every("silent_after_s")), default=0)
        self._lifetime = timedelta(days=settings.state_ttl_days)
        self._keys = keys = Keys(settings)
        self._last_seen, self._silent, self._watermarks = keys.last_seen, keys.silent_sources, keys.watermarks

    def note_last_seen(self, sources: Mapping[str, float], watermarks: Mapping[int, float]) -> None:
        """Store these times and watermarks, and resolve the incidents of sources that are sending again.

        `sources` must hold every frame's source up to `watermarks` that no earlier call did.
        """
        times = {source: round(time, 3) for source, time in sources.items()}  # As an alert's times keep them.

        def update(writes: Pipeline) -> None:
            silent_from = self._silent_from(times)
            writes.multi()
            for (source, time), start in zip(times.items(), silent_from, strict=True):
                if start is not None and time > start:
                    self._resolve(writes, source, start, time)
            if watched := [(source, time) for source, time in times.items() if self._limit_s(source)]:
                writes.eval(RAISE_SCORES, 1, self._last_seen, *map(str, chain.from_iterable(watched)))
            for partition, time in watermarks.items():
                writes.hset(self._watermarks, str(partition), str(time))
            for name in (self._last_seen, self._silent, self._watermarks):
                writes.expire(name, self._lifetime)

        self._client.transaction(update, self._silent)

    def sweep(self, partitions: Collection[int]) -> None:
        """Fire for the sources that have just fallen silent, and give up on those that seem to be gone for good."""
        watermarks: Any = self._client.hmget(self._watermarks, list(map(str, partitions)))
        if not self._shortest_s or None in watermarks:
            return
        now = min(map(float, watermarks))

        def update(writes: Pipeline) -> None:
            quiet = self._overdue(writes, self._last_seen, now)
            known = self._silent_from(quiet)
            gone = self._overdue(writes, self._silent, now - self._lifetime.total_seconds())
            writes.multi()
            for (source, start), earlier in zip(quiet.items(), known, strict=True):
                if earlier is None and self._limit_s(source):
                    enqueue(writes, self._keys, self._firing(source, start))
                    writes.zadd(self._silent, {source: start})
            for source, start in gone.items():
                self._resolve(writes, source, start, now)
            if quiet:
                writes.eval(REMOVE_UNCHANGED, 1, self._last_seen, *map(str, chain.from_iterable(quiet.items())))

        self._client.transaction(update, self._silent)

    def reopen(self, firing: Alert, now: datetime) -> None:
        """Restore an incident that Redis may have lost, from its alert. Of two for one source, the earlier ends."""
        source, start = firing.source, round(firing.started_at.timestamp(), 3)

        def update(writes: Pipeline) -> None:
            (known,) = self._silent_from([source])
            writes.multi()
            if known is not None and known != start:
                self._resolve(writes, source, min(known, start), now.timestamp())
            writes.zadd(self._silent, {source: max(start, known or start)})

        self._client.transaction(update, self._silent)

    def incidents(self) -> list[Alert]:
        """A firing alert for each source that is silent now."""
        return [self._firing(*each) for each in self._up_to(self._client, self._silent, math.inf).items()]

    def forget_live_sources(self) -> None:
        """Drop the last-seen times and watermarks. Those of an older snapshot would make live sources look silent."""
        self._client.delete(self._last_seen, self._watermarks)

    def _limit_s(self, source: str) -> float:
        return self._settings.of(source).silent_after_s

    def _overdue(self, reads: redis.Redis, name: str, now: float) -> dict[str, float]:
        times = self._up_to(reads, name, now - self._shortest_s)
        return {source: time for source, time in times.items() if time <= now - self._limit_s(source)}

    def _silent_from(self, sources: Collection[str]) -> list[float | None]:
        starts: Any = self._client.eval(READ_SCORES, 1, self._silent, *sources) if sources else []
        return [None if start is None else float(start) for start in starts]

    def _up_to(self, reads: redis.Redis, name: str, time: float) -> dict[str, float]:
        entries: Any = reads.zrangebyscore(name, "-inf", time, withscores=True)
        return {source.decode(): start for source, start in entries}

    def _resolve(self, writes: Pipeline, source: str, start: float, end: float) -> None:
        resolved = self._firing(source, start).resolved(as_datetime(end))
        enqueue(writes, self._keys, resolved)
        writes.zrem(self._silent, source)

    def _firing(self, source: str, start: float) -> Alert:
        """Follows from the last frame's time alone, so that nothing else need be stored."""
        return Alert(
            incident_id=hashlib.blake2b(f"{self._silent}:{start:.3f}:{source}".encode(), digest_size=16).hexdigest(),
            state="firing",
            source=source,
            reason="silent",
            frames=0,
            flagged=0,
            reasons={},
            example_ids=[],
            started_at=as_datetime(start),
            fired_at=as_datetime(start + self._limit_s(source)),
            model_version=self.model_version,
        )
