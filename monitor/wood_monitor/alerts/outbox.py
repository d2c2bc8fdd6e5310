"""Published alerts in Redis: those of open and of past incidents, and those that wait for the webhook."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import redis
from pydantic import ValidationError
from redis.client import Pipeline
from redis.exceptions import LockNotOwnedError

from wood_monitor.messages import Alert, Diagnosis
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings

LEASE_S = 30
MAX_UNSENT = 10_000
KEPT_PAST = 1000


class Outbox:
    """It is shared by all replicas. An alert leaves the webhook's list once it is delivered, so a crash repeats it."""

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._settings = client, settings
        keys = Keys(settings)
        self._unsent, self._firing, self._past = keys.alerts_for_webhook, keys.firing_alerts, keys.resolved_alerts

    def add(self, alerts: Sequence[Alert]) -> None:
        """Note that these were published, and queue those that are not silenced for any webhook."""
        writes = self._client.pipeline()
        for alert in alerts:
            if alert.state == "firing":
                writes.hset(self._firing, alert.incident_id, alert.model_dump_json())
            else:
                writes.hdel(self._firing, alert.incident_id)
                writes.lpush(self._past, alert.model_dump_json())
            if self._settings.webhook_url and not alert.silenced:
                writes.rpush(self._unsent, alert.model_dump_json())
        writes.ltrim(self._unsent, -MAX_UNSENT, -1)
        writes.ltrim(self._past, 0, KEPT_PAST - 1)
        writes.expire(self._past, timedelta(days=self._settings.state_ttl_days))
        writes.execute()

    def published_firing(self, incident_ids: list[str]) -> list[Alert | None]:
        """The firing alert that was published for each of these incidents, or None where none is kept."""
        entries: Any = self._client.hmget(self._firing, incident_ids) if incident_ids else []
        return list(map(_parsed, entries))

    def published_resolved(self) -> list[Alert]:
        """The alerts of the recently resolved incidents, the latest first."""
        entries: Any = self._client.lrange(self._past, 0, -1)
        return list({alert.incident_id: alert for alert in filter(None, map(_parsed, entries))}.values())

    def set_diagnosis(self, incident_id: str, diagnosis: Diagnosis | None) -> None:
        """Change the diagnosis in the kept copy of a published alert, unless its incident has ended meanwhile."""

        def amend(writes: Pipeline) -> None:
            if alert := self.published_firing([incident_id])[0]:
                alert.diagnosis = diagnosis
                writes.multi()
                writes.hset(self._firing, incident_id, alert.model_dump_json())

        self._client.transaction(amend, self._firing)

    def deliver_to_webhook(self, send: Callable[[Alert], None]) -> bool:
        """`send` the oldest waiting alert, unless another replica is delivering. Return whether there was one."""
        lease = self._client.lock(f"{self._unsent}:lease", timeout=LEASE_S)
        if not self.is_webhook_owed() or not lease.acquire(blocking=False):
            return False
        try:
            entry: Any = self._client.lindex(self._unsent, 0)
            if alert := _parsed(entry):
                send(alert)
            return bool(entry and self._client.lrem(self._unsent, 1, entry))
        finally:
            with suppress(LockNotOwnedError):
                lease.release()

    def is_webhook_owed(self) -> bool:
        """Whether any alert is waiting for the webhook."""
        return bool(self._client.exists(self._unsent))


def _parsed(entry: bytes | None) -> Alert | None:
    """A damaged entry must not hold up the others."""
    with suppress(ValidationError):
        return Alert.model_validate_json(entry or b"")
    return None
