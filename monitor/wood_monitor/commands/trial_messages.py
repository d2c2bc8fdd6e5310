"""A trial message to each receiver."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

from PIL import Image

from wood_monitor.alerts.alertmanager import HOLD_S, instances
from wood_monitor.alerts.delivery import DeliveryError, post
from wood_monitor.alerts.people import people_of
from wood_monitor.alerts.webhook import webhook_body
from wood_monitor.alerts.wording import Words
from wood_monitor.errors import WoodError
from wood_monitor.model.inputs.images import as_jpeg
from wood_monitor.settings import Settings

TRIAL = Words("A trial message from wood-monitor", "Alerts will reach you here. Nothing is wrong.")


def try_receivers(settings: Settings) -> Iterator[tuple[str, str | None]]:
    """Yield each one's name, and what went wrong if anything did."""
    card, now = {"trial.jpg": as_jpeg(Image.linear_gradient("L"))}, datetime.now(UTC)
    labels = {"alertname": "WoodTrial", "monitor": settings.prefix, "incident_id": f"trial-{now.timestamp():.0f}"}
    body = webhook_body(labels, {"summary": f"{TRIAL.title}. {TRIAL.text}"}, now, None, settings.console)
    lapsing = [body["alerts"][0] | {"endsAt": (now + timedelta(seconds=HOLD_S)).isoformat()}]
    trials: dict[str, Callable[[], object]] = {
        each.name: partial(each.say, TRIAL, card, True) for each in people_of(settings)
    }
    if url := settings.webhook_url:
        trials["The webhook"] = partial(post, url.get_secret_value(), body, settings.webhook_token)
    trials |= {
        name: partial(post, api, lapsing, settings.alertmanager_token) for name, api in instances(settings).items()
    }
    if not trials:
        raise WoodError("there is no receiver; set `notify`, `webhook_url` or `alertmanager_url`")
    for name, send in trials.items():
        try:
            send()
        except DeliveryError as error:
            yield name, str(error)
        else:
            yield name, None
