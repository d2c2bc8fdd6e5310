"""The decisions about a source. Each has a page that says what will follow, and asks why."""

from datetime import timedelta
from http import HTTPStatus
from time import time
from typing import Annotated, Literal

from fastapi import Form, HTTPException, Response

from wood_monitor.commands import decisions
from wood_monitor.commands.status import read_fleet
from wood_monitor.console.context import Context
from wood_monitor.console.rendering import Why, redirect

Action = Literal["silence", "rebaseline", "undo", "retire"]


class DecisionPages:
    """Each action ends on the source's page, which lists it."""

    def __init__(self, context: Context) -> None:
        self._context, self._settings = context, context.settings

    def decide(self, name: str, action: Action) -> Response:
        """Ask for confirmation, beside the source's latest picture."""
        return self._question(name, action)

    def rebaseline(self, name: str, why: Why = "") -> Response:
        self._context.once(("rebaseline", name, why), lambda: decisions.rebaseline_source(self._settings, name, why))
        return redirect("source", name=name)

    def undo(self, name: str, why: Why = "") -> Response:
        """Undo the last rebaseline."""
        self._context.once(("undo", name, why), lambda: decisions.undo_rebaseline(self._settings, name, why))
        return redirect("source", name=name)

    def retire(self, name: str, why: Why = "") -> Response:
        self._context.once(("retire", name, why), lambda: decisions.retire_source(self._settings, name, why))
        return redirect("source", name=name)

    def silence(
        self,
        name: str,
        hours: Annotated[int, Form(ge=0, le=24 * 366)],
        why: Why = "",
        replace: Annotated[bool, Form()] = True,
    ) -> Response:
        """Silence the source, or end its silence with 0 hours. Unless told to `replace` one that it has, ask again."""

        def act() -> None:
            if hours and not replace and decisions.silence_of(self._settings, name):
                raise _AlreadySilencedError
            decisions.silence_source(self._settings, name, timedelta(hours=hours), why)

        try:
            self._context.once(("silence", name, hours, why), act)
        except _AlreadySilencedError:
            return self._question(name, "silence", HTTPStatus.CONFLICT, hours, why)
        return redirect("source", name=name)

    def _question(
        self, name: str, action: Action, status: int = HTTPStatus.OK, hours: int = 2, why: str = ""
    ) -> Response:
        fleet = read_fleet(self._context.client, self._settings, time(), only=name)
        if not fleet.sources:
            raise HTTPException(HTTPStatus.NOT_FOUND, f"the monitor knows no source called {name}")
        return self._context.page(
            "decide.html",
            status,
            fleet,
            source=fleet.sources[0],
            action=action,
            latest=self._context.examples.latest([name])[0],
            what_follows=decisions.after_a_rebaseline(self._settings.of(name), fleet.sources[0].view),
            is_refused=status != HTTPStatus.OK,
            hours=hours,
            why=why,
        )


class _AlreadySilencedError(Exception):
    """Someone else silenced it while the form was open."""
