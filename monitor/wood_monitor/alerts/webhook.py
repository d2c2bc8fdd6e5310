"""Alerts and problems in the form of Alertmanager's webhooks."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from wood_monitor.alerts.delivery import post
from wood_monitor.alerts.outbox import WEBHOOK
from wood_monitor.alerts.wording import link_to
from wood_monitor.messages import Alert, Problem
from wood_monitor.settings import Settings


class Webhook:
    """The receiver at `webhook_url`."""

    name, route, alerts_at_once = "The webhook", WEBHOOK, 1

    def __init__(self, settings: Settings) -> None:
        assert settings.webhook_url
        self._url, self._settings = settings.webhook_url.get_secret_value(), settings

    def send(self, alerts: Sequence[Alert]) -> None:
        post(self._url, notification(alerts[0], self._settings), self._settings.webhook_token)

    def tell(self, problem: Problem) -> None:
        post(self._url, problem_notification(problem, self._settings), self._settings.webhook_token)


def notification(alert: Alert, settings: Settings) -> dict[str, Any]:
    """Build the JSON body for an alert, in the format of Alertmanager's webhooks.

    Receivers match an end to its start by the labels, and so the reason, which may change, is an annotation.
    """
    labels = {
        "alertname": "WoodIncident",
        "monitor": settings.prefix,
        "source": alert.source,
        "incident_id": alert.incident_id,
    }
    evidence = f", {words}" if (words := alert.evidence()) else ""
    cause = f"; {alert.diagnosis.summary}" if alert.diagnosis else ""
    annotations = {
        "summary": f"{alert.source}: {alert.reason}{evidence}{cause}",
        "reason": alert.reason,
        "example_ids": ", ".join(alert.example_ids),
        "model_version": alert.model_version,
    } | ({"accepted": "true"} if alert.accepted else {})
    return webhook_body(labels, annotations, alert.fired_at, alert.resolved_at, link_to([alert], settings))


def problem_notification(problem: Problem, settings: Settings) -> dict[str, Any]:
    """Build a body of the same format for one of a replica's own problems."""
    labels = {
        "alertname": "WoodMonitorProblem",
        "monitor": settings.prefix,
        "replica": problem.replica,
        "problem": problem.kind,
    }
    labels["incident_id"] = f"{problem.replica}-{problem.kind}-{problem.started_at.timestamp():.0f}"
    return webhook_body(labels, {"summary": problem.summary}, problem.started_at, problem.resolved_at, settings.console)


def webhook_body(
    labels: dict[str, str], annotations: dict[str, str], start: datetime, end: datetime | None, link: str | None
) -> dict[str, Any]:
    """One alert as a group of its own."""
    status, incident_id = "resolved" if end else "firing", labels["incident_id"]
    annotations = annotations | ({"link": link} if link else {})
    entry = {
        "status": status,
        "labels": labels,
        "annotations": annotations,
        "startsAt": start.isoformat(),
        "endsAt": end.isoformat() if end else "0001-01-01T00:00:00Z",
        "generatorURL": link or "",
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
