"""Messages with pictures to chat, mail, push and MQTT, through Apprise."""

import logging
import re
from collections.abc import Callable, Sequence
from urllib.parse import unquote

from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType
from apprise.attachment.memory import AttachMemory

from wood_monitor.alerts.delivery import DeliveryError
from wood_monitor.alerts.outbox import route_of
from wood_monitor.alerts.wording import Words, words_for, words_for_a_problem
from wood_monitor.errors import WoodError
from wood_monitor.messages import Alert, Problem
from wood_monitor.settings import Settings
from wood_monitor.text import printable

logging.getLogger("apprise").propagate = False  # Its lines quote the URLs.

PICTURED_INCIDENTS = 3
SENDER = AppriseAsset(app_id="wood-monitor", app_desc="wood-monitor", image_url_mask="", image_url_logo="")

# An incident's JPEG files, by what they show.
Pictures = Callable[[Alert], dict[str, bytes]]


def people_of(settings: Settings, pictures: Pictures = lambda _: {}) -> list["People"]:
    """A receiver for each `notify` URL. Raises WoodError if Apprise cannot use one."""
    return [People(settings, index, pictures) for index in range(len(settings.notify))]


class People:
    """The receiver at the `notify` URL with that index."""

    alerts_at_once = 1000

    def __init__(self, settings: Settings, index: int, pictures: Pictures) -> None:
        self._url, self._settings, self._pictures = settings.notify[index].get_secret_value(), settings, pictures
        self._apprise = Apprise(asset=SENDER)
        if not self._apprise.add([self._url]):
            raise WoodError(f"bad setting: notify: URL {index + 1} is incomplete, or of no service that Apprise knows")
        self.name = f"Receiver {index + 1} ({self._apprise[0].service_name})"
        self.route = route_of(settings.notify[index])

    def send(self, alerts: Sequence[Alert]) -> None:
        firing = [each for each in {alert.incident_id: alert for alert in alerts}.values() if not each.resolved_at]
        pictures = {
            re.sub(r"[^\w.]+", "-", f"{alert.source[:40]}-{what}.jpg").lstrip("-."): picture
            for alert in firing[:PICTURED_INCIDENTS]
            for what, picture in self._pictures(alert).items()
        }
        self.say(words_for(alerts, self._settings), pictures, is_good=not firing)

    def tell(self, problem: Problem) -> None:
        self.say(words_for_a_problem(problem, self._settings), {}, is_good=bool(problem.resolved_at))

    def say(self, words: Words, pictures: dict[str, bytes], is_good: bool) -> None:
        """A service that will not take the pictures gets the words alone."""
        complaints: list[str] = []
        for files in (pictures, {}) if pictures and self._apprise[0].attachment_support else ({},):
            if self._apprise.notify(
                words.body,
                words.title,
                NotifyType.SUCCESS if is_good else NotifyType.FAILURE,
                NotifyFormat.TEXT,
                attach=[AttachMemory(data, name, "image/jpeg") for name, data in files.items()] or None,
                log_callback=lambda entry, _: complaints.append(entry.message),
                log_level=logging.WARNING,
            ):
                return
        raise DeliveryError(f"did not take a message ({self._without_secrets(' '.join(complaints[-1:]))})")

    def _without_secrets(self, text: str) -> str:
        """Any part of the URL may be one."""
        rest = self._url.partition("://")[2]
        parts = {each for part in re.split(r"[/:@?&=#,]", rest) for each in (part, unquote(part)) if each}
        pattern = "|".join(map(re.escape, sorted(parts, key=len, reverse=True)))
        return printable(re.sub(rf"(?<![a-z0-9])({pattern})(?![a-z0-9])", "…", text, flags=re.IGNORECASE)).rstrip(".")
