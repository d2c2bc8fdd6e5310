"""Messages with pictures to chat, mail, push and MQTT, through Apprise."""

import copy
import logging
import math
import re
import time
from collections.abc import Callable, Sequence
from urllib.parse import unquote

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType
from apprise.attachment.memory import AttachMemory

from wood_monitor.alerts.delivery import DeliveryError
from wood_monitor.alerts.outbox import route_of
from wood_monitor.alerts.wording import Words, words_for, words_for_a_problem
from wood_monitor.errors import WoodError
from wood_monitor.messages import Alert, Problem
from wood_monitor.settings import Settings
from wood_monitor.text import printable

logging.getLogger("apprise").propagate = False  # Its lines quote the URLs.

PICTURED_INCIDENTS, WITHOUT_PICTURES_S = 3, 6 * 3600
# The rest of a service's limit is for Apprise's escapes.
ROOM_SHARE, LONGEST_TITLE = 0.85, 80
# These show Markdown in what Apprise takes for plain text.
MARKDOWN_SERVICES = ("Discord", "Mattermost", "Zulip", "Power Automate")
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
        if (service := Apprise.instantiate(self._url, asset=SENDER)) is None:
            raise WoodError(f"bad setting: notify: URL {index + 1} is incomplete, or of no service that Apprise knows")
        self._targets = _each_target_of(service)
        if any(len(each) > 1 for each in self._targets):
            raise WoodError(f"bad setting: notify: URL {index + 1} has several targets; give each a URL of its own")
        self._pictures_from = 0.0 if service.attachment_support else math.inf
        self.name = f"Receiver {index + 1} ({service.service_name})"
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
        """Once any of its targets has the message, that is not tried again."""
        failures = [failure for each in self._targets if (failure := self._say_to(each, words, pictures, is_good))]
        if failures:
            is_partial = len(failures) < len(self._targets)
            what = f"cannot reach {len(failures)} of its targets" if is_partial else "did not take a message"
            raise DeliveryError(f"{what} ({self._without_secrets(failures[-1])})", is_final=is_partial)

    def _say_to(self, target: NotifyBase, words: Words, pictures: dict[str, bytes], is_good: bool) -> str | None:
        """Return any complaint. A service that refuses pictures gets none for a while, since it may post both tries."""
        words = _literal(words, target)
        complaints, title = ["it gave no reason"], words.title[:LONGEST_TITLE]
        for files in (pictures, {}) if pictures and time.monotonic() >= self._pictures_from else ({},):
            if Apprise(target, asset=SENDER).notify(
                words.body(max(int(ROOM_SHARE * target.body_maxlen) - len(title), LONGEST_TITLE)),
                title,
                NotifyType.SUCCESS if is_good else NotifyType.FAILURE,
                NotifyFormat.TEXT,
                attach=[AttachMemory(data, name, "image/jpeg") for name, data in files.items()] or None,
                log_callback=lambda entry, _: complaints.append(entry.message),
                log_level=logging.WARNING,
            ):
                if pictures and not files and time.monotonic() >= self._pictures_from:
                    self._pictures_from = time.monotonic() + WITHOUT_PICTURES_S
                return None
        return complaints[-1]

    def _without_secrets(self, text: str) -> str:
        """Any part of the URL may be one."""
        rest = self._url.partition("://")[2]
        parts = {each for part in re.split(r"[/:@?&=#,]", rest) for each in (part, unquote(part)) if each}
        pattern = "|".join(map(re.escape, sorted(parts, key=len, reverse=True)))
        return printable(re.sub(rf"(?<![a-z0-9])({pattern})(?![a-z0-9])", "…", text, flags=re.IGNORECASE)).rstrip(".")


def _literal(words: Words, target: NotifyBase) -> Words:
    """Escape what Apprise will not: a title that stands apart, and all if it sends plain text."""
    if not str(target.service_name).startswith(MARKDOWN_SERVICES):
        return words
    title, text = (re.sub(r"[\\*_~`|]", r"\\\g<0>", each) for each in words[:2])
    if target.notify_format != NotifyFormat.MARKDOWN:
        return words._replace(title=words.title if target.service_name == "Zulip" else title, text=text)  # A topic.
    return words._replace(title=title) if target.title_maxlen > 0 else words


def _each_target_of(service: NotifyBase) -> list[NotifyBase]:
    """Apprise says only that some target failed, and trying all again would flood the others."""
    if len(service) < 2 or not isinstance(targets := getattr(service, "targets", None), list):
        return [service]
    copies = [copy.copy(service) for _ in targets]
    for each, target in zip(copies, targets, strict=True):
        vars(each)["targets"] = [target]
    return copies
