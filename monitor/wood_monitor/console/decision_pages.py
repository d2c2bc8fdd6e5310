"""The decisions about a source. Each has a page that says what will follow, and asks why."""

from collections.abc import Callable, Hashable
from datetime import timedelta
from functools import partial
from http import HTTPStatus
from time import time
from typing import Annotated, Literal

from fastapi import Form, Response

from wood_monitor.alerts.history import find_incident
from wood_monitor.alerts.incident_pictures import IncidentPictures
from wood_monitor.commands import decisions
from wood_monitor.commands.status import read_fleet
from wood_monitor.console.context import Context
from wood_monitor.console.rendering import Why, redirect

Action = Literal["silence", "rebaseline", "undo", "retire", "accept", "unaccept"]


class DecisionPages:
    """Each action ends on the source's page, which lists it."""

    def __init__(self, context: Context) -> None:
        self._context, self._settings = context, context.settings

    def decide(self, name: str, action: Action, incident: str | None = None) -> Response:
        """Ask for confirmation, beside the source's latest picture or one from the incident."""
        return self._question(name, action, incident=incident)

    def rebaseline(self, name: str, why: Why = "") -> Response:
        return self._carry_out(
            name, ("rebaseline", why), lambda: decisions.rebaseline_source(self._settings, name, why)
        )

    def undo(self, name: str, why: Why = "") -> Response:
        """Undo the last rebaseline."""
        return self._carry_out(name, ("undo", why), lambda: decisions.undo_rebaseline(self._settings, name, why))

    def accept(self, name: str, incident: str, why: Why = "") -> Response:
        return self._carry_out(name, (incident, why), lambda: decisions.accept_incident(self._settings, incident, why))

    def unaccept(self, name: str, incident: str, why: Why = "") -> Response:
        undo = partial(decisions.accept_incident, self._settings, incident, why, undo=True)
        return self._carry_out(name, ("unaccept", incident, why), undo)

    def retire(self, name: str, why: Why = "") -> Response:
        return self._carry_out(name, ("retire", why), lambda: decisions.retire_source(self._settings, name, why))

    def silence(
        self,
        name: str,
        hours: Annotated[int, Form(ge=0, le=24 * 366)],
        why: Why = "",
        replace: Annotated[bool, Form()] = True,
    ) -> Response:
        """Silence the source, or end its silence with 0 hours. Unless told to `replace` one that it has, ask again."""

        def act() -> str:
            if hours and not replace and decisions.silence_of(self._settings, name):
                raise _AlreadySilencedError
            return decisions.silence_source(self._settings, name, timedelta(hours=hours), why)

        try:
            return self._carry_out(name, ("silence", hours, why), act)
        except _AlreadySilencedError:
            return self._question(name, "silence", HTTPStatus.CONFLICT, hours, why)

    def _carry_out(self, name: str, request: Hashable, action: Callable[[], str]) -> Response:
        told = str(self._context.once((name, request), action))
        return redirect("source", name=name, queued=told.endswith(decisions.QUEUED) or None)

    def _question(
        self,
        name: str,
        action: Action,
        status: int = HTTPStatus.OK,
        hours: int = 2,
        why: str = "",
        incident: str | None = None,
    ) -> Response:
        fleet = read_fleet(self._context.client, self._settings, time(), only=name)
        if not fleet.sources:  # As on going back after retiring it.
            return redirect("source", name=name)
        alert = find_incident(self._context.client, self._settings, incident) if incident else None
        is_past = alert and alert.resolved_at
        during = (
            IncidentPictures(self._context.client, self._settings).of([alert])[0].during if alert and is_past else None
        )
        return self._context.page(
            "decide.html",
            status,
            fleet,
            source=fleet.sources[0],
            action=action,
            incident=incident,
            caption="During the incident" if is_past else "Latest frame",
            picture=during if is_past else self._context.examples.latest([name])[0],
            what_follows=decisions.after_a_rebaseline(self._settings.of(name), fleet.sources[0].view),
            is_refused=status != HTTPStatus.OK,
            hours=hours,
            why=why,
        )


class _AlreadySilencedError(Exception):
    """Someone else silenced it while the form was open."""
