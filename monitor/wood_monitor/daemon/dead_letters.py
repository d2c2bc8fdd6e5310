"""Dead letters that wait in Redis, because their topic would hold up the verdicts."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import redis

from wood_monitor.daemon.redis_thread import RedisThread
from wood_monitor.messages import DeadLetter
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings

AT_ONCE = 500
MAX_IN_MEMORY = 100_000


class DeferredLetters:
    """From a failure of their topic until it takes letters again, letters go through Redis, at least once."""

    def __init__(self, client: redis.Redis, thread: RedisThread, settings: Settings) -> None:
        self.is_deferring = self._has_stored = False
        self._client, self._thread, self._key = client, thread, Keys(settings).dead_letters
        self._unstored: deque[str] = deque(maxlen=MAX_IN_MEMORY)

    def divert(self, letters: Sequence[DeadLetter]) -> Sequence[DeadLetter]:
        """Return the letters that may go with their verdicts, and keep the others."""
        if not self.is_deferring or not letters:
            return letters
        self._unstored.extend(letter.model_dump_json() for letter in letters)
        self._thread.flush(self._store)
        return []

    def deliver(self, publish: Callable[[list[DeadLetter]], None]) -> None:
        """Publish the oldest letters, whichever replica kept them."""
        had_stored = self._has_stored
        entries: Any = self._client.lrange(self._key, 0, AT_ONCE - 1)
        if not entries:
            if had_stored:  # Another replica has published them, so the topic takes letters again.
                self.is_deferring = self._has_stored = False
            return
        publish([DeadLetter.model_validate_json(entry) for entry in dict.fromkeys(entries)])
        self.is_deferring = self._has_stored = False
        writes = self._client.pipeline(transaction=False)
        for entry in entries:
            writes.lrem(self._key, 1, entry)
        writes.execute()

    def _store(self) -> None:
        if entries := list(self._unstored.copy()):
            self._client.rpush(self._key, *entries)
            self._has_stored = True
            for _ in entries:
                self._unstored.popleft()
