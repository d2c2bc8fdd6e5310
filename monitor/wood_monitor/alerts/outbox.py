"""Published alerts in Redis: those of open and of past incidents, and those that wait for a receiver."""

import hashlib
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import redis
from pydantic import SecretStr, ValidationError
from redis.client import Pipeline
from redis.exceptions import LockNotOwnedError

from wood_monitor.messages import Alert, Diagnosis
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings

LEASE_S = 30
MAX_UNSENT = 10_000
KEPT_PAST = 1000
WEBHOOK = "webhook"


class Outbox:
    """It is shared by all replicas. An alert leaves a receiver's list once it is delivered, so a crash repeats it."""

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._settings = client, settings
        self._keys = keys = Keys(settings)
        self._firing, self._past = keys.firing_alerts, keys.resolved_alerts
        self._token = uuid.uuid4().hex.encode()
        self._routes = [*([WEBHOOK] if settings.webhook_url else []), *map(route_of, settings.notify)]

    def add(self, alerts: Sequence[Alert]) -> None:
        """Note that these were published, and queue those that are not silenced for each receiver."""
        writes = self._client.pipeline()
        for alert in alerts:
            if alert.state == "firing":
                writes.hset(self._firing, alert.incident_id, alert.model_dump_json())
            else:
                writes.hdel(self._firing, alert.incident_id)
                writes.lpush(self._past, alert.model_dump_json())
        unsilenced = [alert.model_dump_json() for alert in alerts if not alert.silenced]
        for unsent in map(self._keys.unsent_alerts, self._routes if unsilenced else ()):
            writes.rpush(unsent, *unsilenced)
            writes.ltrim(unsent, -MAX_UNSENT, -1)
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

    def deliver(self, route: str, send: Callable[[list[Alert]], None], most: int) -> bool:
        """`send` the oldest waiting alerts, unless another replica is delivering. Return whether there were any."""
        unsent = self._keys.unsent_alerts(route)
        lease = self._client.lock(f"{unsent}:lease", timeout=LEASE_S)
        if not self.owed(route):
            return False
        # A call that timed out may have taken it for us.
        if not lease.acquire(blocking=False, token=self._token):
            if self._client.get(lease.name) != self._token:
                return False
            self._client.expire(lease.name, LEASE_S)
        try:
            entries: Any = self._client.lrange(unsent, 0, most - 1)
            if alerts := list(filter(None, map(_parsed, entries))):
                send(alerts)
            writes = self._client.pipeline()
            for entry in entries:
                writes.lrem(unsent, 1, entry)
            return any(writes.execute())
        finally:
            with suppress(LockNotOwnedError):
                lease.do_release(self._token)

    def owed(self, route: str) -> int:
        """How many alerts are waiting."""
        count: Any = self._client.llen(self._keys.unsent_alerts(route))
        return int(count)


def route_of(url: SecretStr) -> str:
    """The name of the list for one of the `notify` URLs."""
    return f"notify:{hashlib.blake2b(url.get_secret_value().encode(), digest_size=4).hexdigest()}"


def _parsed(entry: bytes | None) -> Alert | None:
    """A damaged entry must not hold up the others."""
    with suppress(ValidationError):
        return Alert.model_validate_json(entry or b"")
    return None
