"""A fixed view's incidents about its picture: one for each fault, however that fault shows from frame to frame."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import get_args

from pydantic import BaseModel, Field

from wood_monitor.messages import Alert, AlertReason, Diagnosis, PictureCause
from wood_monitor.settings import Settings
from wood_monitor.sources.cusum import Change, Cusum, CusumRule, Vote
from wood_monitor.sources.verdict import Observation
from wood_monitor.views.faults import CAUSES, FaultGroup
from wood_monitor.views.memory import Finding, Trouble

ORDER: tuple[FaultGroup, ...] = get_args(FaultGroup)
SLACK = 0.4
# A passer-by or a late note can look like dirt or a wrong note for a while, and neither is as urgent.
SLOW_TO_FIRE = 3
RECENT_FAULTS, GROWING_FRAMES = 5, 5


def view_rule(settings: Settings, slowness: float = 1) -> CusumRule:
    """The CUSUM rule for a fixed view's faults. `slowness` multiplies the time that one must last to fire."""
    seconds = settings.view_alert_s
    return CusumRule.in_a_row(settings.view_alert_frames, SLACK, slowness * seconds, seconds)


class PictureIncident(Cusum):
    """The CUSUM and the diagnosis for one fault of a fixed view's picture.

    It covers each group of faults that it met twice before it fired or just after, while the fault was growing.
    """

    kinds: dict[FaultGroup, int] = Field(default_factory=dict)
    recent: list[Diagnosis] = Field(default_factory=list)
    diagnosis: Diagnosis | None = None
    growing_frames: int = 0

    def reason(self) -> AlertReason:
        """The reason that goes with its diagnosis."""
        assert self.diagnosis
        return CAUSES[self.diagnosis.cause].reason

    @property
    def group(self) -> FaultGroup:
        assert self.diagnosis
        return CAUSES[self.diagnosis.cause].group

    def explains(self, fault: Diagnosis) -> bool:
        """Whether the fault is part of this incident. General damage is part of any."""
        return (
            fault.cause == "damaged"
            or (group := CAUSES[fault.cause].group) == self.group
            or self.kinds.get(group, 0) > 1
        )

    def is_ignored(self, settings: Settings) -> bool:
        """Whether `view_ignore` names its cause."""
        assert self.diagnosis
        return ("moved" if self.group == "view" else self.diagnosis.cause) in settings.view_ignore

    def grow(self, faults: Sequence[Diagnosis]) -> None:
        """Count the gravest fault's group towards this incident, in the first few faulty frames after it fired."""
        if faults and self.growing_frames:
            self._count(faults[0])
        self.growing_frames = max(self.growing_frames - 1, 0) if faults else 0

    def meet(self, fault: Diagnosis) -> None:
        """Count a fault towards this incident before it fires, and update the diagnosis.

        That is the commonest of the latest faults, since one that creeps in is clearest at the end.
        """
        self._count(fault)
        self.recent = [*self.recent, fault][-RECENT_FAULTS:]
        counts = Counter((each.cause, each.direction) for each in self.recent)
        self.diagnosis = max(reversed(self.recent), key=lambda each: counts[each.cause, each.direction])

    def _count(self, fault: Diagnosis) -> None:
        self.kinds[CAUSES[fault.cause].group] = self.kinds.get(CAUSES[fault.cause].group, 0) + 1


class PictureIncidents(BaseModel):
    """One source's open incidents about its picture, as stored in Redis.

    `rising` is the evidence, yet to fire, of whatever no open incident explains.
    """

    rising: PictureIncident | None = None
    open: list[PictureIncident] = []

    @property
    def trouble(self) -> Trouble:
        return "open" if self.open else "rising" if self.rising else "none"

    def count(
        self,
        frame: Observation,
        finding: Finding,
        settings: Settings,
        refine: Callable[[Diagnosis], Diagnosis],
    ) -> list[Change]:
        """Count one frame, and return the incidents that fire or resolve with it.

        `refine` may replace an incident's diagnosis as it fires.
        """
        assert frame.time is not None
        faults, at = finding.faults, frame.time
        gravest = faults[0].cause if faults else finding.ignored

        def vote(fault: Diagnosis | None) -> Vote:
            reason = CAUSES[fault.cause].reason if fault else "noisy"
            return Vote(frame.id, at, reason, bool(fault), bool(faults), position=frame.position)

        changes, rule = [], view_rule(settings)
        for incident in self.open:
            incident.grow(faults)
        unexplained = next((fault for fault in faults if not any(each.explains(fault) for each in self.open)), None)
        for incident in list(self.open):
            own = next(filter(incident.explains, faults), None)
            is_visible = not gravest or ORDER.index(CAUSES[gravest].group) > ORDER.index(incident.group)
            if own or is_visible or incident.is_ignored(settings):
                incident.add(vote(own), rule)
                if incident.is_over(rule, at):
                    self.open.remove(incident)
                    changes.append(Change(incident, at))
        if unexplained:
            self.rising = self.rising or PictureIncident.starting(at)
            self.rising.meet(unexplained)
        if rising := self.rising:
            if rising.add(vote(unexplained), view_rule(settings, SLOW_TO_FIRE if rising.group == "dirt" else 1)):
                assert rising.diagnosis
                rising.diagnosis, rising.recent, self.rising = refine(rising.diagnosis), [], None
                rising.growing_frames = GROWING_FRAMES
                self.open.append(rising)
                changes.append(Change.fired(rising))
            elif rising.is_over(rule, at):
                self.rising = None
        return changes

    def close_all(self, now: datetime) -> list[Change]:
        """Resolve every open incident, and drop the rising evidence."""
        ended, self.open, self.rising = self.open, [], None
        return [Change(incident, now) for incident in ended]

    def reopen(self, firing: Alert, settings: Settings, now: datetime) -> Alert | None:
        """Restore an open incident from its published alert.

        Of two incidents of one kind, the earlier is over: return the alert that resolves it.
        """
        evidence = firing.model_dump(include=set(PictureIncident.model_fields))
        lost = PictureIncident(**evidence, excess=view_rule(settings).limit)
        current = next((each for each in self.open if each.group == lost.group), None)
        if current and current.incident_id == lost.incident_id:
            return None
        if current and current.fired_at and current.fired_at >= firing.fired_at:
            return firing.resolved(now)
        self.open = [*(each for each in self.open if each is not current), lost]
        return current.alert(firing.source, firing.model_version, now) if current else None


def is_about_a_picture(alert: Alert) -> bool:
    """Whether the alert is for a fault in a fixed view's picture, going by its diagnosis."""
    return alert.diagnosis is not None and alert.diagnosis.cause in get_args(PictureCause)
