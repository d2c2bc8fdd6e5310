"""The sources and the incidents as JSON, for other services."""

import time
from typing import Literal

from fastapi import APIRouter

from wood_monitor.alerts.history import open_incidents
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.commands.status import SourceStatus, read_fleet
from wood_monitor.console.context import Context
from wood_monitor.messages import Alert

PREFIX = "/api"


def add_api_routes(router: APIRouter, context: Context) -> None:
    """Each answers with a list, which `source` narrows to one source's entries."""
    client, settings = context.client, context.settings

    @router.get(f"{PREFIX}/sources")
    def sources(source: str | None = None) -> list[SourceStatus]:
        return read_fleet(client, settings, time.time(), only=source).sources

    @router.get(f"{PREFIX}/incidents")
    def incidents(source: str | None = None, state: Literal["firing", "resolved"] = "firing") -> list[Alert]:
        found = open_incidents(client, settings) if state == "firing" else Outbox(client, settings).published_resolved()
        return [each for each in found if source in (None, each.source)]
