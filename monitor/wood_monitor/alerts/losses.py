"""Alerts about frames that left Kafka before they were judged. Their source is the frames topic."""

import hashlib
from datetime import datetime, timedelta
from typing import Any

import redis
from redis.client import Pipeline

from wood_monitor.messages import Alert, Diagnosis
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings
from wood_monitor.stored_alerts import enqueue, known, restored, stored
from wood_monitor.stream.join_state import Loss

# Nothing can mend a loss. Its incident stays open long enough to reach someone.
OPEN_FOR = timedelta(minutes=15)


class Losses:
    """The open `lost` incidents in Redis. It is shared by all replicas. Every method may raise redis.RedisError."""

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._settings, self._keys = client, settings, Keys(settings)

    def announce(self, loss: Loss, model_version: str, now: datetime) -> None:
        """Fire an incident for the loss, or raise the count of the one that it has.

        The count rises if frames that had been read before they were removed could not be committed.
        """
        summary = f"Retention removed {loss.frames:,} frames before they were judged."
        if loss.cause == "topic_recreated":
            count = f"At least {loss.frames:,} of its frames" if loss.frames else "It may have held frames that"
            summary = f"The topic was recreated. {count} had not been judged."
        alert = Alert(
            incident_id=hashlib.blake2b(f"{self._keys.losses}:{loss.identity}".encode(), digest_size=16).hexdigest(),
            state="firing",
            source=self._settings.topics["frames"],
            reason="lost",
            frames=loss.frames,
            flagged=0,
            reasons={"lost": loss.frames},
            example_ids=[],
            started_at=now,
            fired_at=now,
            model_version=model_version,
            diagnosis=Diagnosis(cause=loss.cause, summary=summary),
        )

        def update(writes: Pipeline) -> None:
            entry: Any = writes.hget(self._keys.losses, alert.incident_id)
            earlier = restored(entry)
            if earlier is None or earlier.frames < alert.frames:
                times = earlier.model_dump(include={"started_at", "fired_at"}) if earlier else {}
                firing = alert.model_copy(update=times)
                writes.multi()
                writes.hset(self._keys.losses, alert.incident_id, stored(firing))
                enqueue(writes, self._keys, firing)

        self._client.transaction(update, self._keys.losses)

    def is_new_topic(self, topic_id: str) -> bool:
        """Remember the frames topic's id, and return whether it is new and replaces another."""
        calls, name = self._client.pipeline(), self._keys.topic_ids(self._settings.topics["frames"])
        calls.sadd(name, topic_id)
        calls.scard(name)
        is_new, count = calls.execute()
        return bool(is_new and count > 1)

    def incidents(self) -> list[Alert]:
        entries: Any = self._client.hvals(self._keys.losses)
        return [alert for _, alert in known(entries)]

    def resolve_old(self, now: datetime) -> None:
        """Resolve the incidents that have been open for OPEN_FOR."""
        for alert in self.incidents():
            if now - alert.fired_at >= OPEN_FOR:
                writes = self._client.pipeline()
                writes.hdel(self._keys.losses, alert.incident_id)
                enqueue(writes, self._keys, alert.resolved(now))
                writes.execute()

    def reopen(self, firing: Alert, _now: datetime) -> None:
        """Restore an open incident that Redis may have lost."""
        self._client.hset(self._keys.losses, firing.incident_id, stored(firing))
