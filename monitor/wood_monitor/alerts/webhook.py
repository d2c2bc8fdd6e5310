"""Sends alerts as Alertmanager's webhooks do, on a thread of its own, so that no verdict waits for the receiver."""

import hashlib
import threading
from collections import deque
from contextlib import suppress
from datetime import datetime
from http import HTTPStatus
from typing import Any

import redis
import requests
import structlog

from wood_monitor import metrics
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.messages import Alert, Problem
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

TIMEOUT_S = 10
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 60
REDIS_PAUSE_S, CLOSE_TIMEOUT_S = 2, 3
MAX_UNSENT_PROBLEMS = 100
# The receiver will never take this very alert. Any other failure may pass, or be put right by the operator.
FINAL_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)


class Webhook:
    """Starts a thread that posts the outbox's alerts to `url` in order, and retries with a growing pause."""

    def __init__(self, outbox: Outbox, url: str, settings: Settings) -> None:
        self._outbox, self._url, self._prefix = outbox, url, settings.prefix
        token = settings.webhook_token
        self._headers = {"Authorization": f"Bearer {token.get_secret_value()}"} if token else {}
        self.failure: str | None = None  # Set while posts fail.
        self._problems: deque[Problem] = deque(maxlen=MAX_UNSENT_PROBLEMS)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="webhook", daemon=True)
        self._thread.start()

    def tell(self, problem: Problem) -> None:
        """Have a replica's own problem posted. It waits in memory, since Redis may be the problem."""
        if problem.kind != "webhook":
            self._problems.append(problem)

    def close(self) -> None:
        """Give the problems that are waiting a few seconds."""
        self._closed.set()
        self._thread.join(CLOSE_TIMEOUT_S if self._problems else 0)

    def _run(self) -> None:
        pause_s = FIRST_PAUSE_S
        while not self._closed.wait(pause_s):
            try:
                while not self._closed.is_set() and self._deliver_one():
                    pause_s, self.failure = FIRST_PAUSE_S, None
                if not (self.failure and self._outbox.is_webhook_owed()):  # Or it was only another replica's turn.
                    pause_s, self.failure = FIRST_PAUSE_S, None
            except redis.RedisError:
                pause_s = REDIS_PAUSE_S  # The stream's own thread reports it.
            except Exception as error:  # Its text would hold the URL, which is often a secret.
                pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
                metrics.WEBHOOK_POSTS.labels("failed").inc()
                status = getattr(getattr(error, "response", None), "status_code", None)
                self.failure = f"The webhook cannot be reached ({status or type(error).__name__})"
                log.warning("webhook_failed", error=type(error).__name__, status=status, retry_in_s=pause_s)
        with suppress(requests.RequestException):
            while self._problems:
                self._deliver_one()

    def _deliver_one(self) -> bool:
        if not self._problems:
            return self._outbox.deliver_to_webhook(lambda alert: self._post(notification(alert, self._prefix)))
        self._post(problem_notification(self._problems[0], self._prefix))
        self._problems.popleft()
        return True

    def _post(self, body: dict[str, Any]) -> None:
        options: dict[str, Any] = {"timeout": TIMEOUT_S, "allow_redirects": False, "stream": True}
        with requests.post(self._url, json=body, headers=self._headers, **options) as response:
            if response.status_code in FINAL_STATUSES:
                metrics.WEBHOOK_POSTS.labels("refused").inc()
                log.error("webhook_refused", status=response.status_code, **body["groupLabels"])
            elif response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
                raise requests.HTTPError(response=response)
            else:
                metrics.WEBHOOK_POSTS.labels("delivered").inc()


def notification(alert: Alert, prefix: str) -> dict[str, Any]:
    """Build the JSON body for an alert, in the format of Alertmanager's webhooks.

    Receivers match an end to its start by the labels, and so the reason, which may change, is an annotation.
    """
    labels = {"alertname": "WoodIncident", "monitor": prefix, "source": alert.source, "incident_id": alert.incident_id}
    evidence = f", {words}" if (words := alert.evidence()) else ""
    cause = f"; {alert.diagnosis.summary}" if alert.diagnosis else ""
    annotations = {
        "summary": f"{alert.source}: {alert.reason}{evidence}{cause}",
        "reason": alert.reason,
        "example_ids": ", ".join(alert.example_ids),
        "model_version": alert.model_version,
    } | ({"accepted": "true"} if alert.accepted else {})
    return _body(labels, annotations, alert.fired_at, alert.resolved_at)


def problem_notification(problem: Problem, prefix: str) -> dict[str, Any]:
    """Build a body of the same format for one of a replica's own problems."""
    labels = {"alertname": "WoodMonitorProblem", "monitor": prefix, "replica": problem.replica, "problem": problem.kind}
    labels["incident_id"] = f"{problem.replica}-{problem.kind}-{problem.started_at.timestamp():.0f}"
    return _body(labels, {"summary": problem.summary}, problem.started_at, problem.resolved_at)


def _body(labels: dict[str, str], annotations: dict[str, str], start: datetime, end: datetime | None) -> dict[str, Any]:
    status, incident_id = "resolved" if end else "firing", labels["incident_id"]
    entry = {
        "status": status,
        "labels": labels,
        "annotations": annotations,
        "startsAt": start.isoformat(),
        "endsAt": end.isoformat() if end else "0001-01-01T00:00:00Z",
        "generatorURL": "",
        "fingerprint": hashlib.blake2b(incident_id.encode(), digest_size=8).hexdigest(),
    }
    return {
        "version": "4",
        "groupKey": f'{{}}:{{incident_id="{incident_id}"}}',
        "truncatedAlerts": 0,
        "status": status,
        "receiver": "wood-monitor",
        "groupLabels": {"incident_id": incident_id},
        "commonLabels": labels,
        "commonAnnotations": annotations,
        "externalURL": "",
        "alerts": [entry],
    }
