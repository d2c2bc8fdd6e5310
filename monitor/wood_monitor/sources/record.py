"""What is known of one source, whichever model is serving: a CUSUM for each kind of incident."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer, model_validator

from wood_monitor.messages import Alert
from wood_monitor.settings import Settings
from wood_monitor.sources.cusum import Change, Cusum, CusumRule, Vote
from wood_monitor.sources.kinds import KINDS, Kind

REMEMBERED_BATCHES = 32
REMEMBERED_INCIDENTS = 8


class SourceRecord(BaseModel, extra="allow"):
    """One source's CUSUMs, with its latest batches and resolved incidents, so that none counts twice.

    Stored in Redis, with each CUSUM as a field of its own. A later release's fields are kept as they are.
    """

    cusums: dict[str, Cusum] = {}  # By the name of the kind. One that is at zero is left out.
    last_picture: str | None = None
    counted_batches: list[str] = []
    resolved_ids: list[str] = []
    rebaseline_due: bool = False

    @model_validator(mode="before")
    @classmethod
    def _gather_cusums(cls, stored: dict[str, Any]) -> dict[str, Any]:
        fields = dict(stored)
        cusums = {kind.name: found for kind in KINDS if (found := fields.pop(kind.name, None))}
        return fields | {"cusums": cusums}

    @model_serializer(mode="wrap")
    def _spread_cusums(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = serialise(self)
        return {**fields.pop("cusums"), **fields}

    def open_incidents(self) -> list[Cusum]:
        return [cusum for cusum in self.cusums.values() if cusum.fired_at]

    def admit(self, batch_id: str) -> bool:
        """Return whether the batch has yet to be counted, and remember it."""
        if is_new := batch_id not in self.counted_batches:
            self.counted_batches = [*self.counted_batches, batch_id][-REMEMBERED_BATCHES:]
        return is_new

    def count(self, kind: Kind, vote: Vote, rule: CusumRule) -> list[Change]:
        """Add a vote to the kind's CUSUM, and return the incident's change if it fires or resolves."""
        cusum = self.cusums.get(kind.name)
        is_open = cusum and cusum.fired_at
        if not is_open and (not rule.limit or (rule.must_be_unbroken and not vote.is_suspect)):
            return self.close(kind, vote.at)
        if cusum is None:
            if not vote.is_suspect:
                return []
            cusum = self.cusums[kind.name] = Cusum.starting(vote.at)
        if cusum.add(vote, rule):
            return [Change.fired(cusum)]
        return self.close(kind, vote.at) if cusum.is_over(rule, vote.at) else []

    def close(self, kind: Kind, now: datetime) -> list[Change]:
        """Drop the kind's CUSUM, and resolve its incident if it had fired."""
        cusum = self.cusums.pop(kind.name, None)
        if not cusum or not cusum.fired_at:
            return []
        self.note_resolved(cusum.incident_id)
        return [Change(cusum, now)]

    def reopen(self, firing: Alert, settings: Settings, now: datetime) -> Alert | None:
        """Restore an open incident from its published alert.

        Of two incidents of one kind, the earlier is over: return the alert that resolves it.
        """
        (kind,) = (kind for kind in KINDS if firing.reason in kind.reasons)
        current = self.cusums.get(kind.name)
        if firing.incident_id in self.resolved_ids or (current and current.incident_id == firing.incident_id):
            return None
        if current and current.fired_at and current.fired_at >= firing.fired_at:
            self.note_resolved(firing.incident_id)
            return firing.resolved(now)
        ended = self.close(kind, now)
        evidence = firing.model_dump(include=set(Cusum.model_fields))
        self.cusums[kind.name] = Cusum(**evidence, excess=kind.rule(settings).limit)
        return ended[0].alert(firing.source, firing.model_version) if ended else None

    def note_resolved(self, incident_id: str) -> None:
        """Remember that the incident is over, so that it is not reopened."""
        self.resolved_ids = [*self.resolved_ids, incident_id][-REMEMBERED_INCIDENTS:]
