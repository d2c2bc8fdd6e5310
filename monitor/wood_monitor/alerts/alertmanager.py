"""Keeps Alertmanager told of the open incidents and this replica's problems, through its own API.

Its alerts lapse unless they are sent again, and it forgets them when it restarts. So we send state, and queue nothing.
"""

import queue
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

import redis
import structlog

from wood_monitor import metrics
from wood_monitor.alerts.delivery import failure_of, post
from wood_monitor.alerts.history import open_incidents
from wood_monitor.alerts.outbox import MAX_UNSENT, Outbox
from wood_monitor.alerts.webhook import notification, problem_notification
from wood_monitor.messages import Alert, Problem
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

API_PATH = "/api/v2/alerts"
LOOK_S, RESEND_S = 3, 30
# Alertmanager calls an alert resolved when it has not heard of it for this long, so it must outlast our restart.
LEASE_S = 300
# It tells nobody of an alert that ends before its group is next flushed, so each fires for at least this long.
HOLD_S = 60
# An end is repeated for this long, in case Alertmanager restarts before it has passed it on.
# Its messages list the alert for as long.
REPEAT_END_S = 2 * HOLD_S
# How long an incident that is gone from Redis without an end may take to be written there again.
RECALL_S = 300
AT_ONCE, CLOCK_SLACK_S = 500, 30


class Alertmanager:
    """Starts a thread that looks at Redis and `problems`, and one for each Alertmanager that posts what it finds.

    Every replica sends every incident, and Alertmanager merges them by their labels.
    """

    kind = "webhook"  # Of problem.

    def __init__(self, client: redis.Redis, settings: Settings, problems: Callable[[], list[Problem]]) -> None:
        self._incidents, self._problems, self._settings = _Incidents(client, settings), problems, settings
        self._closed = threading.Event()
        self._instances = [_Instance(settings, *each) for each in instances(settings).items()]
        threading.Thread(target=self._run, name="alertmanager", daemon=True).start()

    @property
    def failure(self) -> str | None:
        """What is wrong while posts to any instance fail, with no secret in it, and else None."""
        return "; ".join(filter(None, (instance.failure for instance in self._instances))) or None

    def close(self) -> None:
        """Stop sending. What is firing stays so until another replica ends it, or it lapses."""
        self._closed.set()

    def _run(self) -> None:
        problems: list[_Notice] = []
        while not self._closed.is_set():
            ended: list[_Notice] = []
            # Whatever fails, what was last known must still go out, or Alertmanager would call it resolved.
            try:
                problems = [
                    _Notice.of_problem(each, self._settings) for each in self._problems() if not each.resolved_at
                ]
            except Exception:
                log.exception("alertmanager_look_failed")
            try:
                ended = [_Notice.of_alert(alert, self._settings) for alert in self._incidents.refresh()]
            except redis.RedisError:
                pass  # The loop reports it.
            except Exception:
                log.exception("alertmanager_look_failed")
            firing = [_Notice.of_alert(alert, self._settings) for alert in self._incidents.firing.values()]
            for instance in self._instances:
                instance.looks.put(_Look([*problems, *firing], ended))
            self._closed.wait(LOOK_S)
        for instance in self._instances:
            instance.looks.put(None)


def instances(settings: Settings) -> dict[str, str]:
    """The address of each Alertmanager's API, by a name that holds no secret."""
    urls = [urlsplit(each.get_secret_value()) for each in settings.alertmanager_url]
    return {
        f"Alertmanager {number} of {len(urls)}" if len(urls) > 1 else "Alertmanager": url._replace(
            path=url.path.rstrip("/").removesuffix(API_PATH) + API_PATH
        ).geturl()
        for number, url in enumerate(urls, 1)
    }


def webhook_mistake(settings: Settings) -> str | None:
    """Say so if `webhook_url` leads to Alertmanager's API, which takes another body than a webhook's."""
    url = settings.webhook_url.get_secret_value() if settings.webhook_url else ""
    if url.partition("?")[0].rstrip("/").endswith(API_PATH):
        return f"webhook_url leads to Alertmanager's {API_PATH}, which refuses webhooks; set alertmanager_url instead"
    return None


class _Notice(NamedTuple):
    """An incident or a problem in Alertmanager's terms. The labels are its identity."""

    labels: frozenset[tuple[str, str]]
    annotations: dict[str, str]
    started_at: datetime

    @classmethod
    def of_alert(cls, alert: Alert, settings: Settings) -> Self:
        (entry,) = notification(alert, settings)["alerts"]
        return cls(frozenset(entry["labels"].items()), entry["annotations"], alert.fired_at)

    @classmethod
    def of_problem(cls, problem: Problem, settings: Settings) -> Self:
        (entry,) = problem_notification(problem, settings)["alerts"]
        del entry["labels"]["incident_id"]
        return cls(frozenset(entry["labels"].items()), entry["annotations"], problem.started_at)


class _Look(NamedTuple):
    """All that is firing, and the incidents that have ended since the last look, whether or not that saw them."""

    firing: list[_Notice]
    ended: list[_Notice]


class _Incidents:
    """The unsilenced open incidents, as Redis last showed them."""

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._settings = client, settings
        self._outbox = Outbox(client, settings)
        self.firing: dict[str, Alert] = {}
        self._missing_since: dict[str, float] = {}
        self._ended_ids: list[str] | None = None

    def refresh(self) -> list[Alert]:
        """Update `firing`, and return the incidents that have newly ended. If Redis fails, nothing changes."""
        # In the order in which an incident moves through Redis, so that one on its way is not missed.
        found = self._read_open()
        resolved = {alert.incident_id: alert for alert in reversed(self._outbox.published_resolved())}
        now = time.monotonic()
        self._missing_since = {key: self._missing_since.get(key, now) for key in self.firing if key not in found}
        awaited = {key: self.firing[key] for key, since in self._missing_since.items() if now - since < RECALL_S}
        self.firing = {key: alert for key, alert in (awaited | found).items() if key not in resolved}
        # What had ended before the first look is history, or each restart would announce it again.
        earlier = list(resolved) if self._ended_ids is None else self._ended_ids
        known = set(earlier)
        # Those that Redis no longer lists are kept too, since it may be restored from a snapshot that does.
        self._ended_ids = [*(key for key in earlier if key not in resolved), *resolved][-MAX_UNSENT:]
        return [alert for key, alert in resolved.items() if key not in known and not alert.silenced]

    def _read_open(self) -> dict[str, Alert]:
        incidents = open_incidents(self._client, self._settings)
        published = self._outbox.published_firing([alert.incident_id for alert in incidents])
        # An incident's own counts change with every frame, so they serve only until its alert is there.
        return {
            incident.incident_id: alert or self.firing.get(incident.incident_id) or incident
            for incident, alert in zip(incidents, published, strict=True)
            if not incident.silenced
        }


@dataclass
class _Entry:
    """One alert, and how far one instance has been told of it. The floats are monotonic times."""

    annotations: dict[str, str]
    starts_at: datetime
    ends_at: datetime | None = None
    is_announced: bool = False  # Whether the instance has had it as firing for HOLD_S on end.
    firing_since: float | None = None
    resolved_since: float | None = None
    is_sent: bool = False

    @property
    def is_resolved(self) -> bool:
        return self.is_announced and self.ends_at is not None

    @property
    def is_due(self) -> bool:
        if not self.is_announced:
            # The end of a hold is posted too, since only an answer shows that the instance is still there.
            return not self.is_sent or _has_lasted(self.firing_since, HOLD_S)
        return not self.is_sent or (self.is_resolved and self.resolved_since is None)

    def note_sent(self) -> None:
        self.is_sent = True
        if self.is_resolved:
            self.resolved_since = self.resolved_since or time.monotonic()
        else:
            self.firing_since = self.firing_since or time.monotonic()
            self.is_announced |= _has_lasted(self.firing_since, HOLD_S)

    def body(self, labels: Iterable[tuple[str, str]], ahead: timedelta) -> dict[str, Any]:
        ends_at = self.ends_at if self.ends_at and self.is_resolved else datetime.now(UTC) + timedelta(seconds=LEASE_S)
        return {
            "labels": dict(labels),
            "annotations": self.annotations,
            "generatorURL": self.annotations.get("link", ""),
            "startsAt": (min(self.starts_at, ends_at) + ahead).isoformat(),  # Our own clock may have been set back.
            "endsAt": (ends_at + ahead).isoformat(),
        }


class _Instance:
    """Posts to one Alertmanager on a thread of its own, so that one that hangs does not hold up the others."""

    def __init__(self, settings: Settings, name: str, url: str) -> None:
        self._name, self._url, self._token = name, url, settings.alertmanager_token
        self._entries: dict[frozenset[tuple[str, str]], _Entry] = {}
        self._resend_at, self._ahead = 0.0, timedelta()
        self._is_new, self._was_reached = True, False
        self.failure: str | None = None
        self.looks: queue.SimpleQueue[_Look | None] = queue.SimpleQueue()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def _run(self) -> None:
        while look := self.looks.get():
            self._take(look)
            self._is_new = False
            if self.looks.empty():
                try:
                    self._send()
                except Exception as error:
                    self._note_failure(error)

    def _take(self, look: _Look) -> None:
        now = datetime.now(UTC)
        firing = {notice.labels for notice in look.firing}
        for labels, annotations, started_at in (*look.ended, *look.firing):
            entry = self._entries.get(labels)
            # One from before our start has had its hold. Another would fire it again after other replicas end it.
            is_inherited = self._is_new and ("alertname", "WoodIncident") in labels
            if entry is None or (entry.resolved_since is not None and labels in firing):
                # A camera's clock may be far off, and Alertmanager refuses an alert that ends before it starts.
                starts_at = min(started_at.astimezone(UTC), now)
                self._entries[labels] = _Entry(annotations, starts_at, is_announced=is_inherited)
            elif entry.annotations != annotations:
                entry.annotations, entry.is_sent = annotations, False
        for labels, entry in self._entries.items():
            entry.ends_at = None if labels in firing else entry.ends_at or now
        ended = [labels for labels, entry in self._entries.items() if entry.ends_at]
        for labels in ended[:-MAX_UNSENT]:
            del self._entries[labels]

    def _send(self) -> None:
        now = time.monotonic()
        is_all_due = now >= self._resend_at
        due = [(labels, entry) for labels, entry in self._entries.items() if is_all_due or entry.is_due]
        if not due and not is_all_due:
            return
        # Even with nothing to say, so that a wrong address shows before there is an incident.
        for start in range(0, len(due) or 1, AT_ONCE):
            bodies = [entry.body(labels, self._ahead) for labels, entry in due[start : start + AT_ONCE]]
            if self._has_moved_its_clock(post(self._url, bodies, self._token)):
                self._resend_at = 0.0
                return
        # Repeats are no messages, and would hide that a webhook gets none.
        metrics.WEBHOOK_POSTS.labels("delivered").inc(any(entry.is_due for _, entry in due))
        for labels, entry in due:
            entry.note_sent()
            if _has_lasted(entry.resolved_since, REPEAT_END_S):
                del self._entries[labels]
        self._was_reached = True
        if is_all_due:
            self._resend_at = now + RESEND_S
        if self.failure:
            log.info("alertmanager_recovered", instance=self._name)
            self.failure = None

    def _has_moved_its_clock(self, date: str) -> bool:
        """It compares each end with its own clock, so from one that is far behind it would get only ended alerts."""
        with suppress(ValueError, TypeError):
            if (
                abs((ahead := parsedate_to_datetime(date) - datetime.now(UTC)) - self._ahead).total_seconds()
                > CLOCK_SLACK_S
            ):
                self._ahead = ahead
                return True
        return False

    def _note_failure(self, error: Exception) -> None:
        if (failure := failure_of(self._name, error)) != self.failure:
            log.warning(
                "alertmanager_failed", instance=self._name, error=failure, status=getattr(error, "status", None)
            )
        self.failure = failure
        # It may come back with an empty memory.
        self._resend_at = 0.0
        for entry in self._entries.values():
            entry.firing_since = None
            entry.is_announced &= self._was_reached


def _has_lasted(since: float | None, seconds: float) -> bool:
    return since is not None and time.monotonic() - since >= seconds
