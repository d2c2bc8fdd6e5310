"""What is known of one source, whichever model is serving: its evidence for each kind of incident."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from wood_monitor.messages import Alert, AlertReason
from wood_monitor.settings import Settings
from wood_monitor.sources.cusum import AlertRule, Observation, Suspicion

Kind = Literal["suspicion", "unscored", "repeats"]
Rules = Mapping[Kind, AlertRule]

KINDS: dict[AlertReason, Kind] = {"unpaired": "unscored", "rejected": "unscored", "frozen": "repeats"}
# One picture may well come with five notes. It takes over seven repeats in eight to look frozen.
REPEAT_SLACK = 7 / 8
REMEMBERED_BATCHES = 32
REMEMBERED_INCIDENTS = 8


def rules_of(settings: Settings) -> Rules:
    rule = AlertRule(settings.alert_slack, settings.alert_limit)
    repeats = AlertRule(REPEAT_SLACK, settings.frozen_after_frames * (1 - REPEAT_SLACK))
    return {"suspicion": rule, "unscored": rule, "repeats": repeats}


class SourceRecord(BaseModel):
    """Stored in Redis. `suspicion` is of high scores."""

    suspicion: Suspicion | None = None
    unscored: Suspicion | None = None
    repeats: Suspicion | None = None
    last_picture: str | None = None
    counted_batches: list[str] = []
    resolved_ids: list[str] = []
    rebaseline_due: bool = False

    def has_open_incident(self) -> bool:
        return any(evidence and evidence.fired_at for evidence in (self.suspicion, self.unscored, self.repeats))

    def open_incidents(self, source: str) -> list[Alert]:
        """Which model saw them fire is not kept."""
        kinds = (self.suspicion, self.unscored, self.repeats)
        return [each.alert(source, "", each.fired_at) for each in kinds if each and each.fired_at]

    def admit(self, batch_id: str) -> bool:
        """Return whether the batch has yet to be counted."""
        if is_new := batch_id not in self.counted_batches:
            self.counted_batches = [*self.counted_batches, batch_id][-REMEMBERED_BATCHES:]
        return is_new

    def accept_change(self) -> list[tuple[Suspicion, Suspicion]]:
        """Drop the evidence of high scores, for a rebaseline. Return it as `count` does."""
        before, self.suspicion, self.rebaseline_due = self.suspicion, None, False
        if before is None:
            return []
        if before.fired_at:
            self._note_resolved(before.incident_id)
        return [(before, before.model_copy(update={"excess": 0}))]

    def count(
        self, batch: Sequence[Observation], is_high: Callable[[float], bool], rules: Rules, now: datetime
    ) -> list[tuple[Suspicion, Suspicion]]:
        """Return each kind of evidence as it was before the batch and as it is after."""
        scored = [frame for frame in batch if frame.score is not None]
        high = [frame for frame in batch if frame.score is not None and is_high(frame.score)]
        unscored = [frame._replace(flagged=frame.score is None) for frame in batch]
        pictures = self._flag_repeats(batch)
        evidence: dict[Kind, tuple[list[Observation], list[Observation]]] = {
            "suspicion": (scored, high),
            "unscored": (unscored, [frame for frame in unscored if frame.flagged]),
            "repeats": (pictures, [frame for frame in pictures if frame.flagged]),
        }
        steps = []
        for kind, (frames, suspect) in evidence.items():
            before = getattr(self, kind) or Suspicion(incident_id=uuid.uuid4().hex, started_at=now)
            if not rules[kind].limit and not before.fired_at:  # Switched off, once what was open has resolved.
                setattr(self, kind, None)
                continue
            after = before.after(frames, suspect, rules[kind], now)
            setattr(self, kind, after if after.excess > 0 else None)
            if after.fired_at and not after.excess:
                self._note_resolved(after.incident_id)
            steps.append((before, after))
        return steps

    def reopen(self, firing: Alert, rules: Rules, now: datetime) -> Alert | None:
        """Take up a published incident. Of two of one kind, the earlier is over: return the alert that says so."""
        kind = KINDS.get(firing.reason, "suspicion")
        current: Suspicion | None = getattr(self, kind)
        if firing.incident_id in self.resolved_ids or (current and current.incident_id == firing.incident_id):
            return None
        ended: Alert | None = firing.resolved(now)
        if not (current and current.fired_at and current.fired_at >= firing.fired_at):
            evidence = firing.model_dump(include=set(Suspicion.model_fields))
            setattr(self, kind, Suspicion(**evidence, excess=rules[kind].limit))
            if current is None:
                return None
            closed = current.model_copy(update={"excess": 0})
            ended = closed.alert_since(current, firing.source, firing.model_version, now)
        if ended:
            self._note_resolved(ended.incident_id)
        return ended

    def _note_resolved(self, incident_id: str) -> None:
        self.resolved_ids = [*self.resolved_ids, incident_id][-REMEMBERED_INCIDENTS:]

    def _flag_repeats(self, batch: Sequence[Observation]) -> list[Observation]:
        pictures = []
        for frame in batch:
            if frame.picture:
                pictures.append(frame._replace(flagged=frame.picture == self.last_picture, reason="frozen"))
                self.last_picture = frame.picture
        return pictures
