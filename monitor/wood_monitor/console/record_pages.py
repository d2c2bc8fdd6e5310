"""The pages about records: one explained, many for review, their pictures, and their labels."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import Depends, Form, HTTPException, Query, Response
from pydantic import Json

from wood_monitor.alerts.history import find_incident
from wood_monitor.alerts.incident_pictures import IncidentPictures
from wood_monitor.alerts.samples import KEPT_FLAGGED, Example
from wood_monitor.commands.explain import Explainer, scales_of
from wood_monitor.commands.labels import new_label, publish_labels, withdraw
from wood_monitor.commands.pairs import Judged
from wood_monitor.console import rendering
from wood_monitor.console.context import Context
from wood_monitor.console.kafka_lane import KafkaLane
from wood_monitor.console.rendering import Page, PageNumber, Why, redirect
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.kafka.history import History, open_history
from wood_monitor.kafka.label_log import labels_in
from wood_monitor.kafka.verdict_log import recent_verdicts
from wood_monitor.messages import Alert, LabelValue, Position, Verdict
from wood_monitor.model.inputs.images import as_jpeg

RECORDS_A_PAGE, MAX_CHOICES = 60, 100
# The search shares the daemon's process, so it may not read through a week of verdicts.
SEARCHED_OFFSETS = range(20_000, 100_000)
CLOCK_SKEW_S = 5
RECORD_PATIENCE_S, DECISIONS_PATIENCE_S, PICTURE_PATIENCE_S = 30, 8, 4

Moment = Annotated[float | None, Query(gt=0, lt=2**34)]
Choice = Annotated[LabelValue | Literal["none"], Form()]


@dataclass
class Wanted:
    """The query that names a verdict by its `id`. The other fields tell apart the records of one id."""

    id: str
    before: Moment = None
    frame: str | None = None
    source: str | None = None

    def fits(self, verdict: Verdict) -> bool:
        """Whether the verdict has the wanted frame position and source, as far as those are given."""
        return self.frame in (None, str(verdict.frame)) and self.source in (None, verdict.source)


@dataclass
class Review:
    """The query that names a page of a source's flagged records. `until` keeps newer ones from shifting the pages."""

    name: str
    incident: str | None = None
    until: Moment = None
    number: PageNumber = 1


class RecordPages:
    """Thumbnails have a lane of their own, so that no page waits behind them."""

    def __init__(self, context: Context) -> None:
        self._context, self._settings, self._store = context, context.settings, context.store
        self._records, self._pictures = KafkaLane(self._settings), KafkaLane(self._settings)

    def record(self, wanted: Annotated[Wanted, Depends()]) -> Response:
        """Show the explanation of one verdict, or a choice if several fit."""
        verdict, *others = verdicts = self._verdicts(wanted)
        decisions, warning = self._context.decisions(DECISIONS_PATIENCE_S)
        shared = {"before": wanted.before or time.time(), "labels": labels_in(decisions), "warning": warning}
        if others:
            return self._context.page(
                "choice.html", 200, None, verdicts=verdicts[:MAX_CHOICES], count=len(verdicts), **shared
            )
        scorer = self._context.scorer()
        found = self._records.run(
            lambda history: self._explainer(history).explain(verdict, scorer, decisions), RECORD_PATIENCE_S
        )
        return self._context.page("record.html", 200, None, found=found, **shared)

    def review(self, wanted: Annotated[Review, Depends()]) -> Response:
        """Show a page of a source's flagged records, or of one incident's."""
        flagged, until = self._context.examples.flagged(wanted.name), wanted.until or time.time() + CLOCK_SKEW_S
        incident = self._incident(wanted.incident) if wanted.incident else None
        records = [each for each in flagged if each.at <= until and (not incident or each.is_during(incident))]
        decisions, warning = self._context.decisions(DECISIONS_PATIENCE_S)
        labels, page = labels_in(decisions), Page.of(records, wanted.number, RECORDS_A_PAGE)
        return self._context.page(
            "review.html",
            query={
                "name": wanted.name,
                "incident": wanted.incident,
                "until": max((each.at for each in records), default=None),
            },
            incident=incident,
            page=page,
            notes=self._context.notes(page.items, PICTURE_PATIENCE_S),
            labelled=sum((each.frame, each.id) in labels for each in records),
            kept=KEPT_FLAGGED if len(flagged) == KEPT_FLAGGED else None,
            labels=labels,
            warning=warning,
        )

    def picture(
        self,
        record_id: Annotated[str, Query(alias="id")],
        partition: int,
        offset: int,
        digest: str | None = None,
        copy: str = "",
    ) -> Response:
        """Serve a thumbnail of the frame at that position. With a `digest`, only if its file is still the same."""
        if copy and (kept := IncidentPictures(self._context.client, self._settings).copy(copy)):
            return rendering.picture(kept)
        frame = Position(topic=self._settings.topics["frames"], partition=partition, offset=offset)
        example = Example(id=record_id, at=0, reason=None, frame=frame, report=None, image_digest=digest)
        scales = scales_of(self._context.scorer())
        try:
            image = self._pictures.run(
                lambda history: self._explainer(history).thumbnail(example, scales), PICTURE_PATIENCE_S
            )
        except UnreadableError as error:
            raise HTTPException(HTTPStatus.NOT_FOUND, error.detail) from None
        return rendering.picture(as_jpeg(image))

    def label(self, wanted: Annotated[Wanted, Depends()], label: Choice, why: Why = "") -> Response:
        """Label the latest verdict that fits, or withdraw its label, and redirect to its page."""
        verdict = self._verdicts(wanted)[0]
        self._label([verdict], verdict.source, label, why)
        return redirect("record", id=verdict.id, before=wanted.before, frame=verdict.frame)

    def labels(
        self,
        wanted: Annotated[Review, Depends()],
        label: Choice,
        record: Annotated[list[Json[Example]], Form(default_factory=list, max_length=RECORDS_A_PAGE)],
        why: Why = "",
    ) -> Response:
        """Label the chosen records. The form holds them whole, since a busy source's list has moved on by now."""
        topics = self._settings.topics
        if any(
            each.frame.topic != topics["frames"] or (each.report and each.report.topic != topics["reports"])
            for each in record
        ):
            raise HTTPException(HTTPStatus.BAD_REQUEST, "those records are not this monitor's")
        self._label(record, wanted.name, label, why)
        return redirect("review", name=wanted.name, incident=wanted.incident, until=wanted.until, page=wanted.number)

    def _label(self, records: Sequence[Judged], source: str, value: LabelValue | Literal["none"], why: str) -> None:
        names = tuple((each.frame, each.id) for each in records)

        def act() -> None:
            decisions, warning = self._context.decisions(DECISIONS_PATIENCE_S)
            if value != "none":
                labels = [new_label(each, source, value, why) for each in records]
                with open_history(self._settings) as history:
                    publish_labels(self._settings, history, labels, decisions)
            elif warning:
                raise WoodError(f"nothing was withdrawn. {warning}")
            else:
                withdraw(self._settings, [label for name, label in labels_in(decisions).items() if name in names], why)

        self._context.once((names, value, why), act)

    def _explainer(self, history: History) -> Explainer:
        return Explainer(history, self._store, self._context.examples, self._settings)

    def _incident(self, incident_id: str) -> Alert:
        if alert := find_incident(self._context.client, self._settings, incident_id):
            return alert
        raise HTTPException(HTTPStatus.NOT_FOUND, f"the monitor knows no incident {incident_id}")

    def _verdicts(self, wanted: Wanted) -> list[Verdict]:
        """Those that fit, the latest first."""
        ids = [wanted.id] if wanted.frame else list({wanted.id, wanted.id.strip()})

        def search(history: History, before: float | None) -> list[Verdict]:
            if wanted.frame:  # The first that is found will do.
                offsets = range(SEARCHED_OFFSETS.stop)
                return recent_verdicts(history, self._settings, ids, before, offsets, wanted.fits)[:1]
            return list(filter(wanted.fits, recent_verdicts(history, self._settings, ids, before, SEARCHED_OFFSETS)))

        def find(history: History) -> list[Verdict]:
            before = wanted.before and wanted.before + CLOCK_SKEW_S
            if (found := search(history, before)) or not before:
                return found
            # A fixed view's incident goes by its frames' time, and their verdicts come later.
            return [each for each in search(history, None) if each.time and each.time.timestamp() <= before]

        if not (found := self._records.run(find, RECORD_PATIENCE_S)):
            raise HTTPException(
                HTTPStatus.NOT_FOUND, f"no recent verdict has the id {wanted.id}; `wood-monitor explain` searches all"
            )
        return found
