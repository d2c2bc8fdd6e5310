"""Incidents, as the alerts topic tells them."""

from collections.abc import Iterable

from wood_monitor.kafka.history import parsed
from wood_monitor.kafka.producer import MONITOR_HEADER
from wood_monitor.messages import Alert
from wood_monitor.settings import Settings
from wood_monitor.stream.records import Record


def incidents_in(records: Iterable[Record], settings: Settings) -> list[Alert]:
    """Return one alert for each of this monitor's incidents: its resolved alert, or else its firing one.

    A crash may have repeated either, in any order.
    """
    latest: dict[str, Alert] = {}
    # Monitors may share the topic. An alert that names none is ours only in our own topic.
    ours = settings.prefix.encode()
    unnamed = None if settings.alerts_topic else ours
    for record in records:
        alert = parsed(record, Alert) if record.headers.get(MONITOR_HEADER, unnamed) == ours else None
        if alert and (alert.state == "resolved" or alert.incident_id not in latest):
            latest[alert.incident_id] = alert
    return list(latest.values())
