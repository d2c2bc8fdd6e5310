"""Alerts on their way from Redis to Kafka and the webhook, and the operator's silences."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import redis
from redis.exceptions import LockNotOwnedError

from wood_monitor.edge.state import key
from wood_monitor.messages import Alert
from wood_monitor.settings import Settings

LEASE_S = 30
MAX_UNSENT = 10_000


class Outbox:
    """Shared by all replicas. An alert leaves a list only once it is delivered, so a crash repeats it at worst."""

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._settings = client, settings
        self._for_kafka, self._unsent, self._held = (key(settings, name) for name in ("outbox", "webhook", "held"))

    def silence(self, source: str, duration: timedelta, why: str) -> None:
        self._client.set(self._silence_key(source), why, px=duration)

    def end_silence(self, source: str) -> bool:
        return bool(self._client.delete(self._silence_key(source)))

    def deliver_to_kafka(self, publish: Callable[[list[Alert]], None]) -> None:
        with self._turn(self._for_kafka, count=100) as entries:
            if alerts := [self._marked(Alert.model_validate_json(entry)) for entry in entries]:
                publish(alerts)
            for entry, alert in zip(entries, alerts, strict=True):
                self._hand_on(entry, alert)

    def deliver_to_webhook(self, send: Callable[[Alert], None]) -> bool:
        """The oldest one. Return whether there was any."""
        with self._turn(self._unsent, count=1) as entries:
            for entry in entries:
                send(Alert.model_validate_json(entry))
                self._client.lrem(self._unsent, 1, entry)
        return bool(entries)

    def release_held(self) -> None:
        """Incidents that fired during a silence, and have outlasted it."""

        def update(writes: Any) -> None:
            alerts = [Alert.model_validate_json(entry) for entry in writes.hvals(self._held)]
            due = [alert for alert in map(self._marked, alerts) if not alert.silenced]
            writes.multi()
            for alert in sorted(due, key=lambda alert: alert.fired_at):
                writes.hdel(self._held, alert.incident_id)
                writes.rpush(self._unsent, alert.model_dump_json())

        self._client.transaction(update, self._held)

    def _hand_on(self, entry: bytes, alert: Alert) -> None:
        """A webhook that heard of an incident always hears of its end, and one that did not never does."""

        def update(writes: Any) -> None:
            was_held = writes.hexists(self._held, alert.incident_id)
            writes.multi()
            writes.lrem(self._for_kafka, 1, entry)
            if not self._settings.webhook_url:
                return
            if alert.state == "firing" and alert.silenced:
                writes.hset(self._held, alert.incident_id, alert.model_dump_json())
            elif was_held and alert.state == "resolved":
                writes.hdel(self._held, alert.incident_id)
            else:
                writes.rpush(self._unsent, alert.model_dump_json())
                writes.ltrim(self._unsent, -MAX_UNSENT, -1)

        self._client.transaction(update, self._held)

    def _marked(self, alert: Alert) -> Alert:
        return alert.model_copy(update={"silenced": bool(self._client.exists(self._silence_key(alert.source)))})

    @contextmanager
    def _turn(self, name: str, count: int) -> Iterator[Sequence[Any]]:
        """The list's first entries, or none while another replica is delivering them."""
        lease = self._client.lock(f"{name}:lease", timeout=LEASE_S)
        if not self._client.llen(name) or not lease.acquire(blocking=False):
            yield []
            return
        try:
            entries: Any = self._client.lrange(name, 0, count - 1)
            yield entries
        finally:
            with suppress(LockNotOwnedError):
                lease.release()

    def _silence_key(self, source: str) -> str:
        return key(self._settings, f"silence:{source}")
