"""Which frames show an incident's source before and during it. They are noted as it fires, since examples move on."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import redis

from wood_monitor.alerts.samples import Example, Examples
from wood_monitor.messages import OOD_REASONS, Alert
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings

# After its end. Kafka's own frames serve for as long as they last.
COPY_LIFETIME = timedelta(days=1)


class Pictures(NamedTuple):
    """Either may be unknown."""

    before: Example | None
    during: Example | None


class IncidentPictures:
    """Every method may raise redis.RedisError."""

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._keys, self._examples = client, Keys(settings), Examples(client, settings)
        self._lifetime = timedelta(days=settings.state_ttl_days)

    def note(self, alert: Alert, copy: Callable[[Example], bytes | None] = lambda _: None) -> None:
        """Keep the pictures of an incident that fires, unless it has them already. `copy` may give a small JPEG."""
        name, writes = self._keys.incident_pictures(alert.incident_id), self._client.pipeline(transaction=False)
        if alert.state == "firing" and not self._client.exists(name):
            for field, example in self._choose(alert)._asdict().items():
                if example and (data := copy(example)):
                    example.copy_name = _copy_name(alert, field)
                    writes.set(self._keys.kept_picture(example.copy_name), data)
                if example:
                    writes.hset(name, field, example.model_dump_json())
        elif alert.state == "resolved":
            writes.expire(name, self._lifetime)
            for field in Pictures._fields:
                writes.expire(self._keys.kept_picture(_copy_name(alert, field)), COPY_LIFETIME)
        writes.execute()

    def copy(self, name: str) -> bytes | None:
        """The JPEG with an example's `copy_name`."""
        found: Any = self._client.get(self._keys.kept_picture(name))
        return bytes(found) if found else None

    def copies(self, alert: Alert) -> dict[str, bytes]:
        """Those of an incident, by what they show."""
        found = {"before": self.copy(_copy_name(alert, "before")), "now": self.copy(_copy_name(alert, "during"))}
        return {what: data for what, data in found.items() if data}

    def of(self, alerts: Sequence[Alert]) -> list[Pictures]:
        reads = self._client.pipeline(transaction=False)
        for alert in alerts:
            reads.hmget(self._keys.incident_pictures(alert.incident_id), list(Pictures._fields))
        found: Any = reads.execute()
        return [Pictures(*(entry and Example.model_validate_json(entry) for entry in entries)) for entries in found]

    def _choose(self, alert: Alert) -> Pictures:
        normal = self._examples.normal_under_any_model(alert.source)
        before = next((each for each in normal if each.incident_time < alert.started_at.timestamp()), None)
        if alert.reason == "silent":
            return Pictures(before, None)
        flagged = self._examples.flagged(alert.source, 1) if alert.reason in OOD_REASONS else []
        return Pictures(before, (flagged or self._examples.latest([alert.source]))[0])


def _copy_name(alert: Alert, field: str) -> str:
    return f"{alert.incident_id}:{field}"
