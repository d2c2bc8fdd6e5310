"""Alerts on their way from Redis to Kafka and the webhook."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import count
from typing import Any

import redis
from redis.client import Pipeline
from redis.exceptions import LockNotOwnedError

from wood_monitor.alerts.silences import Silences
from wood_monitor.messages import Alert, Diagnosis
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings
from wood_monitor.stored_alerts import both_keys, key_for, known, restored, stored

LEASE_S = 30
MAX_UNSENT = 10_000
KEPT_PAST = 1000
AT_ONCE = 100

Diagnose = Callable[[Sequence[Alert]], list[Alert]]


class Outbox:
    """The lists of alerts in Redis that wait for Kafka and for the webhook, and a record of those published.

    It is shared by all replicas. An alert leaves a list only once it is delivered, so a crash repeats it at worst.
    """

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._settings = client, settings
        keys = Keys(settings)
        self._for_kafka, self._unsent, self._held = keys.alerts_for_kafka, keys.alerts_for_webhook, keys.silenced_alerts
        self._firing, self._past = keys.firing_alerts, keys.resolved_alerts
        self._silences = Silences(client, settings)

    def unpublished(self) -> list[Alert]:
        """All the alerts that wait for Kafka."""
        lists: Any = [self._client.lrange(name, 0, -1) for name in both_keys(self._for_kafka)]
        return [alert for entries in lists for _, alert in known(entries)]

    def published_firing(self, incident_ids: list[str]) -> list[Alert | None]:
        """The firing alert that was published for each of these incidents, or None where none is kept."""
        entries: Any = self._client.hmget(self._firing, incident_ids) if incident_ids else []
        return [restored(entry) for entry in entries]

    def published_resolved(self) -> list[Alert]:
        """The alerts of the recently resolved incidents, the latest first."""
        lists: Any = [self._client.lrange(name, 0, -1) for name in both_keys(self._past)]
        alerts = ([alert for _, alert in known(entries)] for entries in lists)
        merged = heapq.merge(*alerts, key=lambda alert: alert.resolved_at or alert.fired_at, reverse=True)
        return list({alert.incident_id: alert for alert in merged}.values())

    def set_diagnosis(self, incident_id: str, diagnosis: Diagnosis | None) -> None:
        """Change the diagnosis in the kept copy of a published alert, unless its incident has ended meanwhile."""

        def amend(writes: Pipeline) -> None:
            if alert := self.published_firing([incident_id])[0]:
                writes.multi()
                writes.hset(self._firing, incident_id, stored(alert.model_copy(update={"diagnosis": diagnosis})))

        self._client.transaction(amend, self._firing)

    def deliver_to_kafka(self, publish: Callable[[list[Alert]], None], diagnose: Diagnose) -> bool:
        """Diagnose and `publish` the oldest waiting alerts, and queue those not silenced for any webhook.

        Return False, having done nothing, while another replica is delivering them.
        """
        if not self._client.exists(*both_keys(self._for_kafka), *both_keys(self._held)):
            return True
        with self._turn(self._for_kafka) as is_ours:
            if not is_ours:
                return False
            self._release_held()
            waiting = self._oldest(self._for_kafka)
            alerts = self._marked(diagnose([alert for _, alert in waiting]))
            if alerts := self._with_known_diagnoses(alerts):
                publish(alerts)
            for (entry, _), alert in zip(waiting, alerts, strict=True):
                self._hand_on(entry, alert)
        return True

    def deliver_to_webhook(self, send: Callable[[Alert], None]) -> bool:
        """`send` the oldest waiting alert, unless another replica is delivering. Return whether one was sent."""
        with self._turn(self._unsent) as is_ours:
            waiting = self._oldest(self._unsent) if is_ours else []
            for entry, alert in waiting[:1]:
                send(alert)
                self._client.lrem(key_for(alert, self._unsent), 1, entry)
        return bool(waiting)

    def is_webhook_owed(self) -> bool:
        """Whether any alert is waiting for the webhook."""
        return bool(self._client.exists(*both_keys(self._unsent)))

    def _oldest(self, name: str) -> list[tuple[Any, Alert]]:
        """A list's first alerts that this release can read, each after its entry."""
        oldest = []
        for key in both_keys(name):
            for start in count(step=AT_ONCE):
                entries: Any = self._client.lrange(key, start, start + AT_ONCE - 1)
                if (found := known(entries)) or len(entries) < AT_ONCE:
                    break
            oldest += found
        return oldest

    def _release_held(self) -> None:
        """An incident that has outlasted its silence fires again, ahead of its end if that is waiting."""
        hashes: Any = [self._client.hvals(name) for name in both_keys(self._held)]
        held = [alert for entries in hashes for _, alert in known(entries)]
        silenced = self._silences.among([alert.source for alert in held])
        for alert in held:
            if alert.source not in silenced:
                writes = self._client.pipeline()
                writes.hdel(key_for(alert, self._held), alert.incident_id)
                writes.lpush(key_for(alert, self._for_kafka), stored(alert))
                writes.execute()

    def _marked(self, alerts: Sequence[Alert]) -> list[Alert]:
        """Set `silenced`: on a firing alert if its source is, and on a resolved one if its start still was."""
        unheard: dict[str, bool] = {}
        for alert in alerts:
            if alert.state == "firing":
                unheard[alert.incident_id] = self._silences.covers(alert.source)
            elif alert.incident_id not in unheard:
                unheard[alert.incident_id] = bool(self._client.hexists(key_for(alert, self._held), alert.incident_id))
        return [alert.model_copy(update={"silenced": unheard[alert.incident_id]}) for alert in alerts]

    def _with_known_diagnoses(self, alerts: Sequence[Alert]) -> list[Alert]:
        """An incident's end repeats what its latest firing alert said."""
        firing = [alert for alert in alerts if alert.state == "firing"]
        known = [*alerts, *self.published_firing([alert.incident_id for alert in alerts]), *firing]
        diagnoses = {alert.incident_id: alert.diagnosis for alert in known if alert and alert.diagnosis}
        return [alert.model_copy(update={"diagnosis": diagnoses.get(alert.incident_id)}) for alert in alerts]

    def _hand_on(self, entry: Any, alert: Alert) -> None:
        past, held, unsent = (key_for(alert, name) for name in (self._past, self._held, self._unsent))
        writes = self._client.pipeline()
        writes.lrem(key_for(alert, self._for_kafka), 1, entry)
        if alert.state == "firing":
            writes.hset(self._firing, alert.incident_id, stored(alert))
        else:
            writes.hdel(self._firing, alert.incident_id)
            writes.lpush(past, stored(alert))
            writes.ltrim(past, 0, KEPT_PAST - 1)
            writes.expire(past, timedelta(days=self._settings.state_ttl_days))
        if alert.silenced and alert.state == "firing":
            writes.hset(held, alert.incident_id, stored(alert))
        else:
            writes.hdel(held, alert.incident_id)
        if self._settings.webhook_url and not alert.silenced:
            writes.rpush(unsent, stored(alert))
            writes.ltrim(unsent, -MAX_UNSENT, -1)
        writes.execute()

    @contextmanager
    def _turn(self, name: str) -> Iterator[bool]:
        """False while another replica is delivering that list."""
        lease = self._client.lock(Keys.lease(name), timeout=LEASE_S)
        is_ours = lease.acquire(blocking=False)
        try:
            yield is_ours
        finally:
            if is_ours:
                with suppress(LockNotOwnedError):
                    lease.release()
