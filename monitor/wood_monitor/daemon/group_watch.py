"""Finds the frame partitions that no replica gets on with, as when their owners keep crashing or rebalancing."""

import hashlib
import json
import math
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import redis
import structlog

from wood_monitor.kafka.group_lag import GroupLag
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings
from wood_monitor.stream.offsets import Checkpoint

log = structlog.get_logger(__name__)

LONGEST_INTERVAL_S = 2


class Wait(NamedTuple):
    """A partition has had unjudged frames since then, and what is committed for it has kept this digest."""

    digest: str
    since: float


def carried_on(behind: Mapping[int, Checkpoint], known: Collection[Mapping[int, Wait]], now: float) -> dict[int, Wait]:
    """Each lagging partition's wait. It starts now, unless one of the `known` waits is for the same checkpoint."""
    waits = {}
    for partition, checkpoint in behind.items():
        digest = hashlib.blake2b(repr(tuple(checkpoint)).encode(), digest_size=8).hexdigest()
        starts = [wait.since for each in known if (wait := each.get(partition)) and wait.digest == digest]
        waits[partition] = Wait(digest, max(starts, default=now))
    return waits


def stalled_partitions(waits: Mapping[int, Wait], looked_at: float, now: float, patience_s: float) -> list[int]:
    """Those whose wait is too long. What stalls a partition often blinds the watch too, and so a wait that was well
    under way at the last look runs on for a while."""
    if now - looked_at > patience_s:
        return []
    return sorted(
        each for each, wait in waits.items() if wait.since < min(now - patience_s, looked_at - patience_s / 2)
    )


class GroupWatch:
    """Times each partition's wait in Redis, so that the clock outlives a process, and in memory, to outlive Redis.

    A wait starts again when the partition's owner vouches for it, since a frame may rightly wait long for its report.
    """

    def __init__(
        self,
        client: redis.Redis,
        settings: Settings,
        all_partitions: Callable[[], Collection[int]],
        take_attended: Callable[[], Collection[int]],
    ) -> None:
        self._client, self._settings, self._key = client, settings, Keys(settings).waits
        self._all_partitions, self._take_attended = all_partitions, take_attended
        self._waits: dict[int, Wait] = {}
        self._looked_at = -math.inf
        self._closed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="group watch", daemon=True).start()

    def failure(self, now: float) -> str | None:
        """Which partitions have stood still for too long, if any. Any thread may ask."""
        stalled = stalled_partitions(self._waits, self._looked_at, now, self._settings.patience_s)
        numbers = ", ".join(map(str, stalled))
        return f"No frame is being judged in partition {numbers}, by any replica" if stalled else None

    def look(self, lag: GroupLag, now: float) -> None:
        """Bring the waits up to date. It raises what Kafka and Redis raise."""
        partitions = self._all_partitions()
        behind, attended = lag.behind(partitions), self._take_attended()
        entries: Any = self._client.hgetall(self._key)
        shared = {int(partition): Wait(*json.loads(entry)) for partition, entry in entries.items()}
        waits = carried_on(behind, [shared, self._waits], now)
        waits |= {each: waits[each]._replace(since=now) for each in attended if each in behind}
        writes = self._client.pipeline(transaction=False)
        for partition in partitions:
            if (wait := waits.get(partition)) != shared.get(partition):
                name = str(partition)
                writes.hset(self._key, name, json.dumps(wait)) if wait else writes.hdel(self._key, name)
        writes.expire(self._key, math.ceil(2 * self._settings.stall_timeout_s))
        self._waits = waits
        writes.execute()
        self._looked_at = now  # Only now, since a Redis that refuses writes also lacks what the owners vouch.

    def forget(self) -> None:
        """Drop the shared clocks, so that a planned stop is no stall at the next start. Other replicas keep theirs."""
        self._closed.set()
        self._client.delete(self._key)

    def _watch(self) -> None:
        with closing(GroupLag(self._settings)) as lag:
            while not self._closed.wait(min(LONGEST_INTERVAL_S, self._settings.patience_s / 4)):
                try:
                    self.look(lag, time.time())
                except Exception as error:  # The replica's other checks announce trouble with Kafka or Redis.
                    log.debug("group_not_checked", error=type(error).__name__)
