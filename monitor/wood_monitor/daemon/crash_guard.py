"""Finds the frame that kills the process, by noting in Redis which frames are being worked on."""

import threading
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

    def run(
        self,
        items: Sequence[Item],
        names: Sequence[str],
        work: Callable[[Sequence[Item]], list[Result]],
        disarmed: Callable[[Item], Item],
    ) -> list[Result]:
        """Work on the items together, or one by one after a crash. One that keeps crashing is `disarmed` first."""
        answer = self._thread.ask(lambda: self._client.eval(START_UNLESS_SUSPECT, 1, self._key, *names))
        if answer != 0:
            return self._attempt(items, names if answer else [], work)
        results = []
        for item, name in zip(items, names, strict=True):
            with self._one_suspect_at_a_time:
                attempts: Any = self._thread.ask(partial(self._client.hincrby, self._key, name))
                if (attempts or 0) > MAX_CRASHES:
                    log.error("frame_set_aside", frame=name)
                    results += work([disarmed(item)])
                else:
                    results += self._attempt([item], [name], work)
        return results

    def _attempt(
        self, items: Sequence[Item], names: Sequence[str], work: Callable[[Sequence[Item]], list[Result]]
    ) -> list[Result]:
        forget = partial(self._client.hdel, self._key, *names) if names else None
        try:
            results = work(items)
        except WoodError:  # It names its cause, which is not the frame.
            if forget:
                self._thread.flush(forget)
            raise
        if forget:
            self._thread.owe(forget)
        return results
