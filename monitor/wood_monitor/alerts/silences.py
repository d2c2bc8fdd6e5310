"""The sources whose alerts an operator has silenced, in Redis."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import redis

from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings


class Silences:
    """Starts, ends and looks up silences. Each is a Redis key that holds the reason and expires by itself."""

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._keys = client, Keys(settings)

    def start(self, source: str, duration: timedelta, why: str) -> None:
        self._client.set(self._keys.silence(source), why, px=duration)

    def end(self, source: str) -> bool:
        """End the source's silence, and return whether it had one."""
        return bool(self._client.delete(self._keys.silence(source)))

    def among(self, sources: Sequence[str]) -> dict[str, tuple[float, str]]:
        """The seconds left and the reason, for those that are silenced."""
        reasons: Any = self._client.mget(map(self._keys.silence, sources)) if sources else []
        found = {source: why.decode() for source, why in zip(sources, reasons, strict=True) if why is not None}
        reads = self._client.pipeline(transaction=False)
        for source in found:
            reads.pttl(self._keys.silence(source))
        return {source: (ms / 1000, why) for (source, why), ms in zip(found.items(), reads.execute(), strict=True)}

    def covers(self, source: str) -> bool:
        """Whether the source is silenced now."""
        return bool(self._client.exists(self._keys.silence(source)))
