"""Alerts as Redis holds them, where replicas of other releases read them too."""

import json
from collections.abc import Iterable
from typing import get_args

import structlog
from redis.client import Pipeline

from wood_monitor.messages import Alert, NoteCause
from wood_monitor.redis_client import Keys

log = structlog.get_logger(__name__)

# The first release crashes on a cause that it does not know, but passes over a field that it does not know.
LATER_DIAGNOSIS = "later_diagnosis"
# It crashes on any other reason too, so such alerts are kept under keys that it does not read.
FIRST_RELEASE_REASONS = ("misaligned", "new_domain", "noisy", "frozen", "silent", "unpaired", "rejected")


def key_for(alert: Alert, name: str) -> str:
    """Which of `both_keys(name)` may hold this alert."""
    return name if alert.reason in FIRST_RELEASE_REASONS else Keys.for_later_reasons(name)


def both_keys(name: str) -> tuple[str, str]:
    """A key that holds alerts, and its twin for the reasons that were added after the first release."""
    return name, Keys.for_later_reasons(name)


def enqueue(writes: Pipeline, keys: Keys, alert: Alert) -> None:
    """Add an alert to the outbox, as part of the update that raised it."""
    writes.rpush(key_for(alert, keys.alerts_for_kafka), stored(alert))


def stored(alert: Alert) -> str:
    """Serialise an alert as JSON, with a picture's diagnosis in a field that the first release ignores."""
    fields = alert.model_dump(mode="json")
    if alert.diagnosis and alert.diagnosis.cause not in get_args(NoteCause):
        fields |= {"diagnosis": None, LATER_DIAGNOSIS: fields["diagnosis"]}
    return json.dumps(fields, separators=(",", ":"))


def restored(entry: bytes | None) -> Alert | None:
    """Parse what `stored` wrote. Return None for no entry, and for one that only a later release can read."""
    if not entry:
        return None
    try:
        fields = json.loads(entry)
        return Alert.model_validate(fields | {"diagnosis": fields.get(LATER_DIAGNOSIS) or fields.get("diagnosis")})
    except (ValueError, TypeError, AttributeError):
        log.debug("unknown_alert_skipped")
        return None


def known(entries: Iterable[bytes]) -> list[tuple[bytes, Alert]]:
    """Pair each entry that this release can read with its alert. The others are left for a release that can."""
    return [(entry, alert) for entry in entries if (alert := restored(entry))]
