"""Finds the frame that kills the process, by noting in Redis which frames are being worked on."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import redis
import structlog

from wood_monitor.daemon.redis_thread import RedisThread
from wood_monitor.errors import WoodError
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

# Once in its batch, and twice alone.
MAX_CRASHES = 3
# A suspect is among the first frames after a takeover, so only then does a batch wait for its note, and only briefly.
WARY_S, PATIENCE_S = 60, 0.25
LIFETIME_S = 7 * 86_400
START_UNLESS_SUSPECT = f"""
for _, name in ipairs(ARGV) do
    if redis.call('HEXISTS', KEYS[1], name) == 1 then return 0 end
end
for _, name in ipairs(ARGV) do redis.call('HSET', KEYS[1], name, 1) end
redis.call('EXPIRE', KEYS[1], {LIFETIME_S})
return 1
"""


class CrashGuard:
    """An attempt that is still noted when a frame is met again did not end. While Redis is away, none is noted."""

    def __init__(self, client: redis.Redis, thread: RedisThread, settings: Settings) -> None:
        self._client, self._thread, self._key = client, thread, Keys(settings).attempts
        self._one_suspect_at_a_time = threading.Lock()
        self._wary_until = -math.inf

    def be_wary(self) -> None:
        self._wary_until = math.inf  # The time counts from the next batch.

    def run(
        self,
        items: Sequence[Item],
        names: Sequence[str],
        work: Callable[[Sequence[Item]], list[Result]],
        disarmed: Callable[[Item], Item],
    ) -> list[Result]:
        """Work on the items together, or one by one after a crash. One that keeps crashing is `disarmed` first."""
        start = partial(self._client.eval, START_UNLESS_SUSPECT, 1, self._key, *names)
        if not (is_noted := not self._thread.failure) or self._thread.ask(start, self._patience_s()) != 0:
            return self._attempt(items, names if is_noted else [], work)
        results = []
        for item, name in zip(items, names, strict=True):
            with self._one_suspect_at_a_time:
                attempts: Any = self._thread.ask(partial(self._client.hincrby, self._key, name), PATIENCE_S)
                if (attempts or 0) > MAX_CRASHES:
                    log.error("frame_set_aside", frame=name)
                    results += work([disarmed(item)])
                else:
                    results += self._attempt([item], [name], work)
        return results

    def _patience_s(self) -> float:
        self._wary_until = min(self._wary_until, time.monotonic() + WARY_S)
        return PATIENCE_S if time.monotonic() < self._wary_until else 0

    def _attempt(
        self, items: Sequence[Item], names: Sequence[str], work: Callable[[Sequence[Item]], list[Result]]
    ) -> list[Result]:
        forget = partial(self._client.hdel, self._key, *names) if names else None
        try:
            results = work(items)
        except WoodError:  # It names its cause, which is not the frame.
            if forget:
                self._thread.ask(forget, PATIENCE_S)
            raise
        if forget:
            self._thread.owe(forget)
        return results
