"""When a run of suspect frames becomes an incident, and when it is over."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

from wood_monitor.messages import Alert, AlertReason

MAX_EXAMPLES = 5


class Observation(NamedTuple):
    """One frame with a verdict. `picture` is a digest of its pixels."""

    id: str
    score: float | None
    flagged: bool
    reason: AlertReason
    picture: str | None = None


@dataclass(frozen=True)
class AlertRule:
    """A cumulative sum: each suspect frame adds 1, and every frame takes `slack` away."""

    slack: float
    limit: float


class Suspicion(BaseModel):
    """A source's evidence of one kind since its excess of suspect frames was last zero. Stored in Redis."""

    incident_id: str
    started_at: datetime
    fired_at: datetime | None = None
    excess: float = 0.0
    frames: int = 0
    flagged: int = 0
    reasons: dict[AlertReason, int] = {}
    example_ids: list[str] = []

    def after(
        self, batch: Sequence[Observation], suspect: Sequence[Observation], rule: AlertRule, now: datetime
    ) -> "Suspicion":
        """Count `batch`, of which `suspect` is a part."""
        excess = min(max(self.excess + len(suspect) - rule.slack * len(batch), 0.0), rule.limit)
        examples = self.example_ids
        if self.fired_at is None:  # The latest ones, since the first may be chance.
            examples = [*examples, *(observation.id for observation in suspect)][-MAX_EXAMPLES:]
        return Suspicion(
            incident_id=self.incident_id,
            started_at=self.started_at,
            fired_at=self.fired_at or (now if excess >= rule.limit else None),
            excess=excess,
            frames=self.frames + len(batch),
            flagged=self.flagged + sum(observation.flagged for observation in batch),
            reasons=Counter(self.reasons) + Counter(observation.reason for observation in suspect),
            example_ids=examples,
        )

    def alert_since(self, before: "Suspicion", source: str, model_version: str, now: datetime) -> Alert | None:
        """The alert to send, if the incident fired or resolved in the step from `before`."""
        if self.fired_at is None or (before.fired_at is not None and self.excess > 0):
            return None
        return self.alert(source, model_version, now)

    def alert(self, source: str, model_version: str, now: datetime) -> Alert:
        return Alert(
            **self.model_dump(exclude={"excess"}),
            state="firing" if self.excess > 0 else "resolved",
            source=source,
            reason=max(self.reasons, key=self.reasons.__getitem__),
            resolved_at=None if self.excess > 0 else now,
            model_version=model_version,
        )
