"""The pages that say how things stand: the wall of sources, the incidents, one source, and the models."""

import time
from collections import Counter
from collections.abc import Sequence
from http import HTTPStatus
from itertools import groupby
from typing import Annotated, NamedTuple

from fastapi import HTTPException, Query, Response

from wood_monitor.alerts.history import read_sources
from wood_monitor.alerts.incident_pictures import IncidentPictures
from wood_monitor.alerts.journal import Entry, Journal
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.alerts.samples import Example
from wood_monitor.commands.status import Fleet, read_fleet
from wood_monitor.console.context import Context
from wood_monitor.console.rendering import Page, PageNumber
from wood_monitor.kafka.label_log import labels_in
from wood_monitor.messages import Alert, Decision, Label, Rebaseline
from wood_monitor.model.registry import IN_DATA_FOLDER, Registry
from wood_monitor.sources.observation import as_datetime
from wood_monitor.sources.trends import KEPT_HOURS, Trends
from wood_monitor.views.scenes import Scene

SOURCES_A_PAGE, INCIDENTS_A_PAGE = 48, 24
OPEN_INCIDENTS, FIRST_INCIDENTS, FIRST_FLAGGED = 12, 4, 12
DECISIONS_PATIENCE_S = 2
LABEL_WORDS = {"ok": "normal", "ood": "faulty"}
QUEUED = "Your decision was queued behind the source's earlier frames. It takes effect once those are judged."


class Incident(NamedTuple):
    """An alert with its pictures. `after` is the latest frame if `is_now`, and otherwise one from its time."""

    alert: Alert
    before: Example | None
    after: Example | None
    is_now: bool
    is_recovering: bool
    scene: Scene | None  # While its source remembers that.
    is_silenced: bool
    note: str | None  # That came with `after`, if the incident is about notes.


class FleetPages:
    """They need only Redis, and wait for Kafka no longer than a moment."""

    def __init__(self, context: Context) -> None:
        self._context, self._client, self._settings = context, context.client, context.settings
        self._trends, self._outbox = Trends(self._client, self._settings), Outbox(self._client, self._settings)

    def overview(self, find: str = "", number: PageNumber = 1) -> Response:
        """Show the latest open incidents, and a page of the sources whose name contains `find`."""
        fleet = read_fleet(self._client, self._settings, now := time.time())
        found = [each for each in fleet.sources if find.strip().casefold() in each.source.casefold()]
        page = Page.of(found, number, SOURCES_A_PAGE)
        names = [each.source for each in page.items]
        return self._context.page(
            "overview.html",
            health=fleet,
            fleet=fleet,
            states=Counter(each.state for each in fleet.sources),
            incidents=self._with_pictures(fleet.incidents[:OPEN_INCIDENTS], fleet),
            tiles=list(
                zip(page.items, self._context.examples.latest(names), self._trends.read(names, 1, now), strict=True)
            ),
            find=find,
            page=page,
        )

    def incidents(self, number: PageNumber = 1, name: str | None = None) -> Response:
        """Show a page of the incidents, or of one source's: the open ones, and then the resolved ones."""
        fleet = read_fleet(self._client, self._settings, time.time(), only=name)
        page = Page.of(fleet.incidents + self._resolved(name), number, INCIDENTS_A_PAGE)
        incidents = self._with_pictures(page.items, fleet)
        return self._context.page("incidents.html", health=fleet, incidents=incidents, page=page, name=name)

    def source(
        self, name: str, hours: Annotated[int, Query(ge=1, le=KEPT_HOURS)] = 1, queued: bool = False
    ) -> Response:
        """Show one source's state, incidents, flagged frames, decisions and trend. Of a retired one, what is left."""
        fleet = read_fleet(self._client, self._settings, now := time.time(), only=name)
        journal, alerts = Journal(self._client, self._settings).of(name), fleet.incidents + self._resolved(name)
        if not (fleet.sources or journal or alerts):
            raise HTTPException(HTTPStatus.NOT_FOUND, f"the monitor knows no source called {name}")
        decisions, warning = self._context.decisions(DECISIONS_PATIENCE_S)
        entries = journal + _as_entries([each for each in decisions if each.source == name])
        return self._context.page(
            "source.html",
            health=fleet,
            name=name,
            source=next(iter(fleet.sources), None),
            latest=self._context.examples.latest([name])[0],
            mask=self._settings.of(name).at(as_datetime(now)).mask,
            incidents=self._with_pictures(alerts[:FIRST_INCIDENTS], fleet),
            incident_count=len(alerts),
            flagged=self._context.examples.flagged(name, FIRST_FLAGGED),
            labels=labels_in(decisions),
            entries=sorted(entries, key=lambda entry: entry.at, reverse=True),
            warning=warning or (QUEUED if queued else None),
            can_undo=any(
                each.undoable_at(as_datetime(now))
                for each in read_sources(self._client, self._settings, [name]).values()
            ),
            trend=self._trends.read([name], hours, now)[0],
            hours=hours,
        )

    def models(self) -> Response:
        """Show the model that this replica serves, and its registry's changes and retrainings."""
        folder = self._settings.model or (self._settings.data and self._settings.data / IN_DATA_FOLDER)
        registry = Registry(folder) if folder and Registry(folder).exists() else None
        return self._context.page("models.html", scorer=self._context.scorer(), registry=registry)

    def _resolved(self, name: str | None) -> list[Alert]:
        return [each for each in self._outbox.published_resolved() if name in (None, each.source)]

    def _with_pictures(self, alerts: Sequence[Alert], fleet: Fleet) -> list[Incident]:
        kept = IncidentPictures(self._client, self._settings).of(alerts)
        latest = self._context.examples.latest([alert.source for alert in alerts])
        sources = read_sources(self._client, self._settings, {alert.source for alert in alerts})
        scenes = {scene.incident: scene for each in sources.values() for scene in each.learned.view.scenes.kept}
        afters = [
            now if _speaks_for(now, alert) else during
            for alert, (_, during), now in zip(alerts, kept, latest, strict=True)
        ]
        noted = [after for alert, after in zip(alerts, afters, strict=True) if after and _is_about_notes(alert)]
        notes = self._context.notes(noted, DECISIONS_PATIENCE_S)
        silenced = {each.source for each in fleet.sources if each.silence}
        return [
            Incident(
                alert,
                before,
                after,
                _speaks_for(now, alert),
                alert.incident_id in fleet.recovering,
                scenes.get(alert.incident_id),
                alert.silenced or (alert.source in silenced and not alert.resolved_at),
                notes.get(after.frame) if after and _is_about_notes(alert) else None,
            )
            for alert, (before, _), after, now in zip(alerts, kept, afters, latest, strict=True)
        ]


def _is_about_notes(alert: Alert) -> bool:
    return alert.reason == "misaligned" or bool(alert.diagnosis and alert.diagnosis.cause == "unknown_note")


def _speaks_for(latest: Example | None, alert: Alert) -> bool:
    """A clear picture shows a lens's repair, but a right note or a usual part would look like the accused."""
    is_about_pairs = _is_about_notes(alert) or bool(alert.diagnosis and alert.diagnosis.cause == "unfamiliar")
    return not alert.resolved_at and (not is_about_pairs or bool(latest and latest.reason == alert.reason))


def _as_entries(decisions: Sequence[Decision]) -> list[Entry]:
    """A run of labels with the same value and reason is one entry."""

    def words(decision: Decision) -> tuple[str, str]:
        if isinstance(decision, Rebaseline):
            return "Rebaselined, and later undone" if decision.undone_at else "Rebaselined", decision.why
        if isinstance(decision, Label):
            return f"Labelled {{}} as {LABEL_WORDS[decision.label]}", decision.why
        return "Withdrew the label of {}", decision.why

    entries = []
    for (what, why), group in groupby(decisions, words):
        *earlier, last = run = list(group)
        if isinstance(last, Rebaseline):
            entries += [Entry(at=each.at, what=what, why=why) for each in run]
        else:
            entries.append(
                Entry(at=last.at, what=what.format(f"{len(run):,} records" if earlier else last.id), why=why)
            )
    return entries
