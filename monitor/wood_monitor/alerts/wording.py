"""Alerts and problems in words for a person who knows the site, and not the monitor."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from urllib.parse import urlencode

from wood_monitor.messages import SHORT_ID, Alert, Problem
from wood_monitor.settings import Settings
from wood_monitor.text import printable

# For an alert with no diagnosis.
MEANINGS = {
    "misaligned": "The notes do not fit the pictures.",
    "new_domain": "The pictures are unlike the usual ones.",
    "noisy": "The pictures look damaged.",
    "frozen": "The picture has frozen.",
    "silent": "No pictures are coming.",
    "unpaired": "The pictures come without their notes.",
    "rejected": "The pictures or their notes cannot be read.",
    "lost": "Pictures were lost before they were checked.",
}
MAX_LINES, MAX_NAMES = 8, 12


class Words(NamedTuple):
    """A message in plain text."""

    title: str
    text: str
    link: str | None = None

    def body(self, room: int) -> str:
        """The text and the link, in so many characters."""
        link = f"\n{self.link}" if self.link and len(self.link) < room / 2 else ""
        return (self.text if len(self.text + link) <= room else self.text[: room - len(link) - 1] + "…") + link


def words_for(alerts: Sequence[Alert], settings: Settings) -> Words:
    """One message for any number of alerts. Sources with the same news share a line."""
    latest = {alert.incident_id: alert for alert in alerts}.values()
    groups: dict[str, list[Alert]] = {}
    for alert in sorted(latest, key=lambda each: each.state):
        groups.setdefault(_news(alert), []).append(alert)
    lines = [f"{_names(own)}: {news} {_when(own, settings)}" for news, own in groups.items()]
    if len(lines) > MAX_LINES:
        lines[MAX_LINES:] = [f"And {sum(map(len, list(groups.values())[MAX_LINES:]))} more."]
    first, *others = latest
    if others:
        states = {each.source: _state(each) for each in sorted(latest, key=lambda each: not each.resolved_at)}
        counts = [(state, [*states.values()].count(state)) for state in ("in trouble", "back to normal", "closed")]
        title = ", ".join(f"{count} source{'s' * (count > 1)} {state}" for state, count in counts if count)
    else:
        title = f"{_names([first])}: {_state(first) if first.resolved_at else first.title}"
        lines.append(f"Incident {first.incident_id[:SHORT_ID]}")
    return Words(title, "\n".join(lines), link_to(list(latest), settings))


def words_for_a_problem(problem: Problem, settings: Settings) -> Words:
    """The monitor's own trouble, or its end."""
    what, start = _as_text(problem.summary), _moment(problem.started_at, settings)
    if not problem.resolved_at:
        return Words("The monitor has a problem", f"{what}. It began {start}.", settings.console)
    text = f'This is over ("{what}"). It began {start}, and ended {_moment(problem.resolved_at, settings)}.'
    return Words("The monitor's problem has ended", text, settings.console)


def link_to(alerts: Sequence[Alert], settings: Settings) -> str | None:
    """The console's page for these incidents, if there is a console."""
    own = f"?{urlencode({'name': alerts[0].source})}#{alerts[0].incident_id}" if len(alerts) == 1 else ""
    return settings.console and f"{settings.console}/incidents{own}"


def what_is_wrong(alert: Alert) -> str:
    """In a sentence."""
    return alert.diagnosis.summary if alert.diagnosis else MEANINGS[alert.reason]


def _state(alert: Alert) -> str:
    """A source that was retired or rebaselined, or frames that were lost, are not back to normal."""
    return "back to normal" if alert.repaired_at or alert.accepted else "closed" if alert.resolved_at else "in trouble"


def _news(alert: Alert) -> str:
    what = _as_text(what_is_wrong(alert))
    ending = "This is over" if alert.repaired_at else "This was closed with no repair"
    ending = "Someone has accepted this as normal" if alert.accepted else ending
    return f'{ending} ("{what.rstrip(".")}").' if alert.resolved_at else what


def _names(alerts: Sequence[Alert]) -> str:
    names = list(dict.fromkeys(_as_text(each.source) for each in alerts))
    return ", ".join(names[:MAX_NAMES]) + (f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else "")


def _when(alerts: Sequence[Alert], settings: Settings) -> str:
    start = _moment(min(each.started_at for each in alerts), settings)
    ends = [each.ended_at for each in alerts if each.ended_at]
    return f"It began {start}, and ended {_moment(max(ends), settings)}." if ends else f"It began {start}."


def _moment(time: datetime, settings: Settings) -> str:
    return f"{time.astimezone(settings.time_zone):on %a %-d %b at %H:%M %Z}"


def _as_text(text: str) -> str:
    """Chats act on `@everyone`, `<!channel>` and links even in plain text, unless an invisible space splits them."""
    return re.sub(r"@|<|\](?=\()|:(?=//)", "\\g<0>\u200b", printable(text))
