"""The console's addresses. Any replica shows all its pages, since they come from Redis and Kafka."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import redis
from fastapi import APIRouter

from wood_monitor.console.api import add_api_routes
from wood_monitor.console.context import Context
from wood_monitor.console.decision_pages import DecisionPages
from wood_monitor.console.fleet_pages import FleetPages
from wood_monitor.console.record_pages import RecordPages
from wood_monitor.data.image_store import ImageStore
from wood_monitor.settings import Settings

if TYPE_CHECKING:
    from wood_monitor.model.scorer import Scorer


def console_routes(
    settings: Settings, client: redis.Redis, store: ImageStore, scorer: Callable[[], "Scorer | None"]
) -> APIRouter:
    """Each handler is served under its own name. `scorer` returns the serving model's scorer."""
    context, router = Context(settings, client, store, scorer), APIRouter()
    fleet, records, decisions = FleetPages(context), RecordPages(context), DecisionPages(context)
    router.get("/")(fleet.overview)
    for view in (
        fleet.incidents,
        fleet.source,
        fleet.models,
        records.record,
        records.review,
        records.picture,
        decisions.decide,
    ):
        router.get(f"/{view.__name__}")(view)
    for action in (
        records.label,
        records.labels,
        decisions.accept,
        decisions.unaccept,
        decisions.rebaseline,
        decisions.undo,
        decisions.silence,
        decisions.retire,
    ):
        router.post(f"/{action.__name__}")(action)
    add_api_routes(router, context)
    return router
