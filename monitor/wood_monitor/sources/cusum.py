"""The cumulative sum (CUSUM) that decides when a run of suspect frames is an incident, and when it is over."""

import uuid
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from pydantic import BaseModel

from wood_monitor.messages import Alert, AlertReason, Position
from wood_monitor.views.limits import LIMITS

MAX_EXAMPLES = 5
# An incident is recovering while under this share of its latest frames is suspect, and its sum is well below the limit.
RECENT_FRAMES, RECOVERING_SHARE, RECOVERING_EXCESS = 8, 0.2, 0.85
# A sum this near to its limit or to zero is there.
ROUNDING = 1e-9
# Frames that are later than this, so many times in a row, have a clock that was set back.
MAX_LATENESS, MAX_LATE_FRAMES = timedelta(minutes=2), 16


class Vote(NamedTuple):
    """What one frame adds to a CUSUM. `is_suspect` raises it, and `is_flagged` is only counted for the alert."""

    id: str
    at: datetime
    reason: AlertReason
    is_suspect: bool
    is_flagged: bool
    by_view: bool = False
    position: Position | None = None


class CusumRule(NamedTuple):
    """A cumulative sum: each suspect frame adds 1, and every frame takes `slack` away.

    It fires at `limit` once the suspect frames span `fire_s`, and resolves at 0 once none came for `resolve_s`.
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


class Cusum(BaseModel):
    """The sum, `excess`, with the evidence for an alert since it was last zero. Stored in Redis."""

    incident_id: str
    started_at: datetime
    fired_at: datetime | None = None
    excess: float = 0.0
    frames: int = 0
    flagged: int = 0
    reasons: dict[AlertReason, int] = {}
    example_ids: list[str] = []
    example_frames: list[Position] = []
    suspect_at: datetime | None = None
    calm_frames: int = 0
    late_frames: int = 0
    suspect_share: float = 1.0  # Of about the last RECENT_FRAMES.
    is_recovering: bool = False

    @classmethod
    def starting(cls, at: datetime) -> Self:
        """A sum at zero, with a new incident id."""
        return cls(incident_id=uuid.uuid4().hex, started_at=at)

    def add(self, vote: Vote, rule: CusumRule) -> bool:
        """Count one frame's vote, and return whether the incident fired with it."""
        if rule.fire_s and not vote.is_suspect and self.suspect_at and vote.at < self.suspect_at:
            self.late_frames += self.suspect_at - vote.at > MAX_LATENESS
            if self.late_frames <= MAX_LATE_FRAMES:
                return False  # Partitions are read out of step, and a good frame from earlier mends nothing.
            self.suspect_at = vote.at
        excess = self.excess + bool(vote.is_suspect) - rule.slack
        self.excess = rule.limit if excess > rule.limit - ROUNDING else excess if excess > ROUNDING else 0.0
        self.frames += 1
        self.suspect_share += (bool(vote.is_suspect) - self.suspect_share) / RECENT_FRAMES
        has_fallen = self.suspect_share < RECOVERING_SHARE and self.excess <= RECOVERING_EXCESS * rule.limit
        self.is_recovering = has_fallen or self.excess == 0
        self.flagged += bool(vote.is_flagged)
        if not vote.is_suspect:
            self.calm_frames += 1
            return False
        self.suspect_at, self.calm_frames, self.late_frames = vote.at, 0, 0
        self.reasons[vote.reason] = self.reasons.get(vote.reason, 0) + 1
        if self.fired_at:
            return False
        self.example_ids = [*self.example_ids, vote.id][-MAX_EXAMPLES:]  # The latest, since the first may be chance.
        if vote.position:
            self.example_frames = [*self.example_frames, vote.position][-MAX_EXAMPLES:]
        if self.excess >= rule.limit and _seconds(self.started_at, vote.at, self.frames) >= rule.fire_s:
            self.fired_at = vote.at
        return self.fired_at is not None

    def is_over(self, rule: CusumRule, now: datetime) -> bool:
        """Whether the sum is back at zero and, if it had fired, no suspect frame came for `resolve_s`."""
        if self.excess > 0:
            return False
        return not self.fired_at or _seconds(self.suspect_at or now, now, self.calm_frames) >= rule.resolve_s

    def alert(self, source: str, model_version: str, resolved_at: datetime | None = None) -> Alert:
        """Build the incident's alert, which is `resolved` if `resolved_at` is given, and else `firing`."""
        return Alert(
            **self.model_dump(include=set(Alert.model_fields)),
            state="resolved" if resolved_at else "firing",
            source=source,
            reason=self.reason(),
            resolved_at=resolved_at,
            model_version=model_version,
        )

    def reason(self) -> AlertReason:
        """The commonest reason among the suspect frames."""
        return max(self.reasons, key=self.reasons.__getitem__)


class Change(NamedTuple):
    """An incident has fired, or has resolved. It holds the evidence as it was then."""

    evidence: Cusum
    resolved_at: datetime | None = None

    @classmethod
    def fired(cls, evidence: Cusum) -> Self:
        return cls(evidence.model_copy(deep=True))

    def alert(self, source: str, model_version: str) -> Alert:
        return self.evidence.alert(source, model_version, self.resolved_at)


def _seconds(start: datetime, end: datetime, frames: int) -> float:
    """Frames with one timestamp still take time."""
    return max(abs((end - start).total_seconds()), frames * LIMITS.shortest_step_s)
