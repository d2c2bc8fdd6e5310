"""The console's pages and buttons. Any replica shows them all, since they come from Redis and Kafka."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Literal

import redis
from fastapi import APIRouter, Depends, Form, HTTPException, Query, Response
from fastapi.responses import FileResponse, RedirectResponse

from wood_monitor.alerts.outbox import Outbox
from wood_monitor.alerts.samples import Examples
from wood_monitor.commands import decisions
from wood_monitor.commands.explain import Explainer
from wood_monitor.commands.status import read_fleet
from wood_monitor.console import rendering
from wood_monitor.console.rendering import link, page
from wood_monitor.data.image_store import ImageStore
from wood_monitor.errors import UnreadableError
from wood_monitor.kafka.history import History, open_history
from wood_monitor.kafka.verdict_log import latest_verdicts
from wood_monitor.messages import LabelValue, Position, Verdict
from wood_monitor.model.scorer import Scorer
from wood_monitor.settings import Settings
from wood_monitor.sources.trends import KEPT_HOURS, Trends

PAGE_SIZE = 100
REFRESH = {"Refresh": "30"}
# The search shares the daemon's process, so it may not read through a week of verdicts.
SEARCHED_OFFSETS = 100_000
CLOCK_SKEW_S = 5

Why = Annotated[str, Form(max_length=1000)]
PageNumber = Annotated[int, Query(alias="page", ge=1)]


@dataclass
class Wanted:
    """The query that names a verdict by its `id`. The other fields tell apart the records of one id."""

    id: str
    before: Annotated[float | None, Query(gt=0, lt=2**34)] = None
    frame: str | None = None
    source: str | None = None

    def fits(self, verdict: Verdict) -> bool:
        """Whether the verdict has the wanted frame position and source, as far as those are given."""
        return self.frame in (None, str(verdict.frame)) and self.source in (None, verdict.source)


class Routes:
    """The handlers of the console's pages and forms. `scorer` returns the serving model's scorer."""

    def __init__(
        self, settings: Settings, client: redis.Redis, store: ImageStore, scorer: Callable[[], Scorer]
    ) -> None:
        self._settings, self._client, self._store, self._scorer = settings, client, store, scorer
        self._trends, self._examples = Trends(client, settings), Examples(client, settings)
        self._outbox = Outbox(client, settings)
        self._reading_kafka = threading.Lock()  # However many are looking, verdicts lose one thread's work at most.

    def router(self) -> APIRouter:
        router = APIRouter()
        router.get("/")(self.overview)
        router.get("/style.css")(lambda: FileResponse(Path(__file__).with_name("static") / "style.css"))
        for view in (self.incidents, self.source, self.record, self.picture):
            router.get(f"/{view.__name__}")(view)
        for action in (self.label, self.rebaseline, self.silence):
            router.post(f"/{action.__name__}")(action)
        return router

    def overview(self, find: str = "", number: PageNumber = 1) -> Response:
        """Show a page of the sources whose name contains `find`, each with its last hour."""
        fleet = read_fleet(self._client, self._settings, now := time.time())
        found = [each for each in fleet.sources if find.strip().casefold() in each.source.casefold()]
        shown = found[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
        rows = list(zip(shown, self._trends.read([each.source for each in shown], 1, now), strict=True))
        paging = {"number": number, "has_more": len(found) > number * PAGE_SIZE}
        return page("overview.html", HTTPStatus.OK, REFRESH, fleet=fleet, rows=rows, find=find, paging=paging)

    def incidents(self, number: PageNumber = 1) -> Response:
        """Show a page of the incidents: the open ones, and then the resolved ones."""
        alerts = read_fleet(self._client, self._settings, time.time()).incidents + self._outbox.published_resolved()
        paging = {"number": number, "has_more": len(alerts) > number * PAGE_SIZE}
        return page("incidents.html", alerts=alerts[(number - 1) * PAGE_SIZE : number * PAGE_SIZE], paging=paging)

    def source(
        self,
        name: str,
        hours: Annotated[int, Query(ge=1, le=KEPT_HOURS)] = 1,
        done: Literal["rebaseline"] | None = None,
    ) -> Response:
        """Show one source's trend, incidents and latest flagged frames."""
        fleet = read_fleet(self._client, self._settings, now := time.time(), only=name)
        if not fleet.sources:
            raise HTTPException(HTTPStatus.NOT_FOUND, f"the monitor knows no source called {name}")
        return page(
            "source.html",
            source=fleet.sources[0],
            alerts=fleet.incidents + [each for each in self._outbox.published_resolved() if each.source == name],
            trend=self._trends.read([name], hours, now)[0],
            flagged=self._examples.flagged(name),
            hours=hours,
            done=done,
            what_follows=decisions.after_a_rebaseline(self._settings.of(name), fleet.sources[0].view),
        )

    def record(self, wanted: Annotated[Wanted, Depends()], done: LabelValue | None = None) -> Response:
        """Show the explanation of one verdict."""
        with self._history() as history:
            found = self._explainer(history).explain(self._verdict(history, wanted), self._scorer())
        return page("record.html", found=found, before=wanted.before or time.time(), done=done)

    def picture(self, record_id: Annotated[str, Query(alias="id")], partition: int, offset: int) -> Response:
        """Serve a thumbnail of the frame at that position."""
        frame = Position(topic=self._settings.topics["frames"], partition=partition, offset=offset)
        try:
            with self._history() as history:
                scales = self._scorer().backbone.scales
                return rendering.picture(self._explainer(history).thumbnail(record_id, frame, scales))
        except UnreadableError as error:
            raise HTTPException(HTTPStatus.NOT_FOUND, error.detail) from None

    def label(
        self, wanted: Annotated[Wanted, Depends()], label: Annotated[LabelValue, Form()], why: Why = ""
    ) -> Response:
        """Label the wanted verdict, and redirect to its page."""
        with self._history() as history:
            verdict = self._verdict(history, wanted)
        decisions.label_verdicts(self._settings, [verdict], label, why)
        return RedirectResponse(link("record", **vars(wanted), done=label), HTTPStatus.SEE_OTHER)

    def rebaseline(self, name: str, why: Why = "") -> Response:
        """Rebaseline the source, and redirect to its page."""
        decisions.rebaseline_source(self._settings, name, why)
        return RedirectResponse(link("source", name=name, done="rebaseline"), HTTPStatus.SEE_OTHER)

    def silence(self, name: str, hours: Annotated[int, Form(ge=0, le=24 * 366)], why: Why = "") -> Response:
        """Silence the source, or end its silence with 0 hours, and redirect to its page."""
        decisions.silence_source(self._settings, name, timedelta(hours=hours), why)
        return RedirectResponse(link("source", name=name), HTTPStatus.SEE_OTHER)

    @contextmanager
    def _history(self) -> Iterator[History]:
        with self._reading_kafka, open_history(self._settings) as history:
            yield history

    def _explainer(self, history: History) -> Explainer:
        return Explainer(history, self._store, self._examples, self._settings)

    def _verdict(self, history: History, wanted: Wanted) -> Verdict:
        search = partial(latest_verdicts, history, self._settings, [wanted.id], max_offsets=SEARCHED_OFFSETS)
        before = wanted.before and wanted.before + CLOCK_SKEW_S
        found = search(before=before, is_meant=wanted.fits)
        if before and not found:  # A fixed view's incident goes by its frames' time, and their verdicts come later.
            found = search(
                is_meant=lambda each: wanted.fits(each) and bool(each.time and each.time.timestamp() <= before)
            )
        if wanted.id not in found:
            raise HTTPException(
                HTTPStatus.NOT_FOUND, f"no recent verdict has the id {wanted.id}; `wood-monitor explain` searches all"
            )
        return found[wanted.id]
