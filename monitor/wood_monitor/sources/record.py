"""What is known of one source, whichever model is serving: its evidence for each kind of incident."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from wood_monitor.messages import Alert, AlertReason
from wood_monitor.settings import Settings
from wood_monitor.sources.cusum import Change, Cusum, CusumRule, Vote
from wood_monitor.sources.picture_incidents import SLOW_TO_FIRE, view_rule

Kind = Literal["suspicion", "unscored", "repeats"]
CusumRules = Mapping[Kind, CusumRule]

KINDS: dict[AlertReason, Kind] = {"unpaired": "unscored", "rejected": "unscored", "frozen": "repeats"}
# One picture may well come with five notes. It takes over seven repeats in eight to look frozen.
REPEAT_SLACK = 7 / 8
REMEMBERED_BATCHES = 32
REMEMBERED_INCIDENTS = 8


def alert_rules(settings: Settings, has_fixed_view: bool = False) -> CusumRules:
    rule = CusumRule(settings.alert_slack, settings.alert_limit)
    frozen_s = settings.frozen_after_s if has_fixed_view else 0
    return {
        "suspicion": view_rule(settings, SLOW_TO_FIRE) if has_fixed_view else rule,
        "unscored": rule,
        "repeats": CusumRule.in_a_row(settings.frozen_after_frames, REPEAT_SLACK, frozen_s),
    }


class SourceRecord(BaseModel):
    """Stored in Redis. `suspicion` is of high scores, or for a source with a fixed view, of wrong notes."""

    suspicion: Cusum | None = None
    unscored: Cusum | None = None
    repeats: Cusum | None = None
    last_picture: str | None = None
    counted_batches: list[str] = []
    resolved_ids: list[str] = []
    rebaseline_due: bool = False

    def open_incidents(self) -> list[Cusum]:
        return [each for each in (self.suspicion, self.unscored, self.repeats) if each and each.fired_at]

    def admit(self, batch_id: str) -> bool:
        """Return whether the batch has yet to be counted."""
        if is_new := batch_id not in self.counted_batches:
            self.counted_batches = [*self.counted_batches, batch_id][-REMEMBERED_BATCHES:]
        return is_new

    def count(self, kind: Kind, vote: Vote, rule: CusumRule) -> list[Change]:
        evidence: Cusum | None = getattr(self, kind)
        if not rule.limit and not (evidence and evidence.fired_at):  # Switched off, once what was open has resolved.
            return self.close(kind, vote.at)
        if evidence is None:
            if not vote.is_suspect:
                return []
            setattr(self, kind, evidence := Cusum.starting(vote.at))
        if evidence.add(vote, rule):
            return [Change.fired(evidence)]
        return self.close(kind, vote.at) if evidence.is_over(rule, vote.at) else []

    def close(self, kind: Kind, now: datetime) -> list[Change]:
        """Drop the evidence, and resolve its incident if it had fired."""
        if (evidence := getattr(self, kind)) is None:
            return []
        setattr(self, kind, None)
        if not evidence.fired_at:
            return []
        self.note_resolved(evidence.incident_id)
        return [Change(evidence, now)]

    def reopen(self, firing: Alert, rules: CusumRules, now: datetime) -> Alert | None:
        """Take up a published incident. Of two of one kind, the earlier is over: return the alert that says so."""
        kind = KINDS.get(firing.reason, "suspicion")
        current: Cusum | None = getattr(self, kind)
        if firing.incident_id in self.resolved_ids or (current and current.incident_id == firing.incident_id):
            return None
        if current and current.fired_at and current.fired_at >= firing.fired_at:
            self.note_resolved(firing.incident_id)
            return firing.resolved(now)
        ended = self.close(kind, now)
        evidence = firing.model_dump(include=set(Cusum.model_fields))
        setattr(self, kind, Cusum(**evidence, excess=rules[kind].limit))
        return ended[0].alert(firing.source, firing.model_version) if ended else None

    def note_resolved(self, incident_id: str) -> None:
        self.resolved_ids = [*self.resolved_ids, incident_id][-REMEMBERED_INCIDENTS:]
