"""The open incidents, as Redis knows them."""

import redis

from wood_monitor.alerts.losses import Losses
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.messages import Alert
from wood_monitor.settings import Settings
from wood_monitor.sources import store
from wood_monitor.sources.liveness import Liveness


def open_incidents(client: redis.Redis, settings: Settings) -> list[Alert]:
    """Return an alert for every open incident, with its counts so far, the latest first.

    One that Redis had lost has no model version, and no diagnosis unless it is about a picture.
    """
    alerts = Liveness(client, settings, model_version="").incidents()
    alerts += store.frame_incidents(client, settings) + Losses(client, settings).incidents()
    published = Outbox(client, settings).published_firing([alert.incident_id for alert in alerts])
    kept = ("diagnosis", "model_version", "silenced")
    alerts = [
        alert.model_copy(update={name: getattr(first, name) for name in kept}) if first else alert
        for alert, first in zip(alerts, published, strict=True)
    ]
    return sorted(alerts, key=lambda alert: alert.fired_at, reverse=True)
