"""An incident, and the cumulative sum (CUSUM) that decides when a run of suspect frames is one, and when it is over."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple, Self

from pydantic import BaseModel

from wood_monitor.messages import Alert, AlertReason, Diagnosis, Position
from wood_monitor.sources.observation import Observation
from wood_monitor.views.faults import CAUSES, FaultGroup
from wood_monitor.views.limits import LIMITS

MAX_EXAMPLES = 5
# An incident is recovering while under this share of its latest frames is suspect, and its sum is well below the limit.
RECENT_FRAMES, RECOVERING_SHARE, RECOVERING_EXCESS = 8, 0.2, 0.85
RELAPSE_SHARE = 0.4  # Fewer suspect frames than this are chance, and do not undo a repair.
# A sum this near to its limit or to zero is there.
ROUNDING = 1e-9
# A frame weighs over 1 only from so many frames into a run that is this dense, so that no slow trickle adds up.
RUN_FRAMES, RUN_SHARE = 2, 0.6
RECENT_FAULTS, GROWING_FRAMES = 5, 5


class Rule(NamedTuple):
    """A cumulative sum: each suspect frame adds its weight, and every frame takes `slack` away.

    It fires at `limit` once the suspect frames span `fire_s`, and resolves at 0 once none came for `resolve_s`. A
    `limit` of 0 turns it off.
    """

    slack: float
    limit: float
    fire_s: float = 0
    resolve_s: float = 0
    must_be_unbroken: bool = False  # Whether one good frame takes back all that has not fired yet.

    @classmethod
    def in_a_row(cls, frames: int, slack: float, fire_s: float = 0, resolve_s: float = 0) -> Self:
        """The rule that so many suspect frames in a row just fire. A good frame between them only delays it.

        It resolves after `frames * (1 - slack) / slack` good frames.
        """
        return cls(slack, frames * (1 - slack), fire_s, resolve_s)


class Vote(NamedTuple):
    """What one frame says of one incident. `is_flagged` is only counted for the alert, and by default `is_suspect`."""

    reason: AlertReason
    is_suspect: bool
    rule: Rule
    is_flagged: bool | None = None
    weight: float = 1
    diagnosis: Diagnosis | None = None
    is_darkness: bool = False


class Incident(BaseModel):
    """The sum, `excess`, with the evidence since it was last zero. It is rising until it fires, and then open."""

    kind: str
    incident_id: str
    started_at: datetime
    fired_at: datetime | None = None
    model_version: str = ""
    silenced: bool = False
    accepted: bool = False
    diagnosis: Diagnosis | None = None
    excess: float = 0.0
    frames: int = 0
    flagged: int = 0
    reasons: dict[AlertReason, int] = {}
    example_ids: list[str] = []
    example_frames: list[Position] = []
    suspect_at: datetime | None = None
    calm_frames: int = 0
    calm_since: datetime | None = None
    suspect_share: float = 1.0  # Of about the last RECENT_FRAMES.
    is_recovering: bool = False
    # A fault in a picture shows in several ways. These are the ones met before it fired, or while it was growing.
    groups: dict[FaultGroup, int] = {}
    recent: list[Diagnosis] = []
    growing_frames: int = GROWING_FRAMES

    @property
    def reason(self) -> AlertReason:
        """That of its picture's fault, or else the commonest among the suspect frames."""
        if self.diagnosis and self.diagnosis.cause in CAUSES:
            return CAUSES[self.diagnosis.cause].reason
        return "silent" if self.kind == "silent" else max(self.reasons, key=self.reasons.__getitem__)

    def add(self, vote: Vote, frame: Observation, at: datetime) -> bool:
        """Count one frame's vote, and return whether the incident fired with it."""
        rule, is_suspect = vote.rule, bool(vote.is_suspect)
        is_run = self.frames >= RUN_FRAMES and self.suspect_share >= RUN_SHARE
        excess = self.excess + is_suspect * (vote.weight if is_run else min(vote.weight, 1)) - rule.slack
        self.excess = rule.limit if excess > rule.limit - ROUNDING else excess if excess > ROUNDING else 0.0
        self.frames += 1
        self.suspect_share += (is_suspect - self.suspect_share) / RECENT_FRAMES
        has_fallen = self.suspect_share < RECOVERING_SHARE and self.excess <= RECOVERING_EXCESS * rule.limit
        self.is_recovering = has_fallen or self.excess == 0
        self.flagged += is_suspect if vote.is_flagged is None else vote.is_flagged
        if not is_suspect:
            self.calm_frames, self.calm_since = self.calm_frames + 1, self.calm_since or at
            return False
        self.suspect_at, self.calm_frames = at, 0
        if self.excess == rule.limit or self.suspect_share >= RELAPSE_SHARE:
            self.calm_since = None
        self.reasons[vote.reason] = self.reasons.get(vote.reason, 0) + 1
        if self.fired_at:
            return False
        if vote.diagnosis:
            self._diagnose(vote.diagnosis)
        self.example_ids = [*self.example_ids, frame.id][-MAX_EXAMPLES:]  # The latest, since the first may be chance.
        if frame.frame:
            self.example_frames = [*self.example_frames, frame.frame][-MAX_EXAMPLES:]
        if self.excess >= rule.limit > 0 and _seconds(self.started_at, at, self.frames) >= rule.fire_s:
            self.fired_at = at
            if self.reason == "noisy" and self.diagnosis and self.diagnosis.cause not in CAUSES:
                self.diagnosis = None  # Of a few frames that were flagged for another reason.
        return self.fired_at is not None

    def is_over(self, vote: Vote, at: datetime) -> bool:
        """After that vote: whether the sum is back at zero and, if it had fired, nothing was suspect for a while."""
        if not self.fired_at:
            return self.excess == 0 or (vote.rule.must_be_unbroken and not vote.is_suspect)
        return self.excess == 0 and _seconds(self.suspect_at or at, at, self.calm_frames) >= vote.rule.resolve_s

    def alert(self, source: str, resolved_at: datetime | None = None) -> Alert:
        """Its alert, which is `resolved` if `resolved_at` is given, and else `firing`."""
        assert self.fired_at
        return Alert(
            **self.model_dump(include=set(Alert.model_fields)),
            state="resolved" if resolved_at else "firing",
            source=source,
            reason=self.reason,
            resolved_at=resolved_at and max(resolved_at, self.fired_at),
            repaired_at=resolved_at and self.calm_since and max(self.calm_since, self.fired_at),
        )

    @property
    def group(self) -> FaultGroup:
        """That of its picture's fault."""
        assert self.diagnosis
        return CAUSES[self.diagnosis.cause].group

    def explains(self, fault: Diagnosis) -> bool:
        """Whether a picture's fault is part of this incident: its group was met twice. General damage always is."""
        group = CAUSES[fault.cause].group
        return fault.cause == "damaged" or group == self.group or self.groups.get(group, 0) > 1

    def meet(self, fault: Diagnosis | None) -> None:
        """Note the fault of a frame's picture."""
        if fault and self.growing_frames:
            group = CAUSES[fault.cause].group
            self.groups[group] = self.groups.get(group, 0) + 1
        if self.fired_at:
            self.recent, self.growing_frames = [], max(self.growing_frames - 1, 0) if fault else 0
        elif fault:
            self._diagnose(fault)

    def _diagnose(self, fault: Diagnosis) -> None:
        """Until it fires, its diagnosis is the commonest of the latest, which are clearest."""
        self.recent = [*self.recent, fault][-RECENT_FAULTS:]
        counts = Counter((each.cause, each.direction) for each in self.recent)
        self.diagnosis = max(reversed(self.recent), key=lambda each: counts[each.cause, each.direction])


def _seconds(start: datetime, end: datetime, frames: int) -> float:
    """Frames that come in one burst still take time."""
    return max((end - start).total_seconds(), frames * LIMITS.shortest_step_s)
