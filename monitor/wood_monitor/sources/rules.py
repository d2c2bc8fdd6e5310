"""What one frame does to its source's state. The daemon, `replay` and `budget` all step through this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

from wood_monitor.messages import Alert, Diagnosis
from wood_monitor.settings import Settings
from wood_monitor.sources.cusum import Change, Vote
from wood_monitor.sources.learning import RollingThreshold
from wood_monitor.sources.picture_incidents import PictureIncidents
from wood_monitor.sources.record import SourceRecord, alert_rules
from wood_monitor.sources.threshold import Reference
from wood_monitor.sources.verdict import Observation, Threshold
from wood_monitor.views.memory import Finding, Stored, View
from wood_monitor.views.picture import Map
from wood_monitor.views.registration import whose_view

# An excess of high scores that normal traffic seldom reaches. From here on the threshold stops following.
SUSPICIOUS_EXCESS = 4

Templates = Callable[[], Mapping[str, Map]]


class ModelFacts(NamedTuple):
    """What the rules need of a model. `seeds` is None for one from before views were learned."""

    version: str
    references: Mapping[float, Reference]  # By false-alarm rate.
    seeds: Mapping[str, Stored] | None = None

    @classmethod
    def of(cls, version: str, scores: Sequence[float], seeds: Mapping[str, Stored] | None, settings: Settings) -> Self:
        rates = settings.every("false_alarm_rate")
        return cls(version, {rate: Reference.from_scores(scores, rate) for rate in rates}, seeds)

    def learns_view(self, settings: Settings) -> bool:
        """`settings` are one source's."""
        return self.seeds is not None if settings.fixed_view == "auto" else settings.fixed_view

    def view_of(self, source: str, known: View | None = None) -> View:
        """Its seed, unless the source has learned a view by itself."""
        if self.seeds and source in self.seeds and not (known and (known.is_fixed or known.was_fixed)):
            return View.unpack(self.seeds[source])
        return known or View()

    def seed_templates(self) -> dict[str, Map]:
        return {source: self.view_of(source).keys.template() for source in self.seeds or ()}

    def no_scores(self, settings: Settings) -> RollingThreshold:
        return RollingThreshold(self.references[settings.false_alarm_rate], settings.false_alarm_rate)


@dataclass
class SourceState:
    """`view` is None where no view is looked for."""

    scores: RollingThreshold
    view: View | None = None
    record: SourceRecord = field(default_factory=SourceRecord)
    pictures: PictureIncidents = field(default_factory=PictureIncidents)

    @property
    def is_suspicious(self) -> bool:
        return self.record.suspicion is not None or self.pictures.trouble != "none"


class Step(NamedTuple):
    finding: Finding | None
    threshold: Threshold
    is_flagged: bool
    alerts: list[Alert]


class SourceRules:
    """For one source under one model. `templates` gives the other sources' views, and is seldom called."""

    def __init__(self, source: str, model_version: str, settings: Settings, templates: Templates = dict) -> None:
        self._source, self._version, self._templates = source, model_version, templates
        self._settings = settings.of(source)
        self._pooled_rules, self._view_rules = alert_rules(self._settings), alert_rules(self._settings, True)

    def step(self, state: SourceState, frame: Observation, now: datetime) -> Step:
        """Update `state`. A fixed view's incidents go by the frame's time, and the others by `now`."""
        changes = self._rebaseline(state, frame, now)
        finding, threshold = self._look(state, frame), state.scores.threshold
        if finding and finding.margins:
            is_flagged = bool(finding.faults or finding.has_wrong_note)
            changes += self._count_finding(state, frame, finding, is_flagged)
        else:
            is_flagged = frame.score is not None and frame.score > threshold.value
            changes += self._count_score(state, frame, is_flagged, now)
        changes += self._count_repeat(state.record, frame, finding, now)
        is_unscored = frame.score is None and (self._settings.notes or frame.reason != "unpaired")
        vote = Vote(frame.id, now, frame.reason, is_unscored, is_unscored)
        changes += state.record.count("unscored", vote, self._pooled_rules["unscored"])
        return Step(finding, threshold, is_flagged, [change.alert(self._source, self._version) for change in changes])

    def _rebaseline(self, state: SourceState, frame: Observation, now: datetime) -> list[Change]:
        if not state.record.rebaseline_due or (frame.score is None and not frame.view_input):
            return []
        state.record.rebaseline_due = False
        state.scores.start_baseline()
        if state.view:
            now = (frame.time or now) if state.view.is_fixed else now
            state.view.relearn()
        return state.record.close("suspicion", now) + self._noted(state, state.pictures.close_all(now))

    def _look(self, state: SourceState, frame: Observation) -> Finding | None:
        if state.view is None or frame.view_input is None or frame.time is None:
            return frame.finding
        was_fixed, suspicion = state.view.is_fixed, state.record.suspicion
        is_open = bool(suspicion and suspicion.fired_at)
        finding = state.view.check_frame(
            frame.view_input, frame.time.timestamp(), self._settings, state.pictures.trouble
        )
        if state.view.is_fixed and not was_fixed and not is_open:
            state.record.suspicion = None  # It was only new to the model.
        return finding

    def _count_finding(self, state: SourceState, frame: Observation, finding: Finding, flagged: bool) -> list[Change]:
        assert frame.time is not None
        record, at = state.record, frame.time

        def refine(diagnosis: Diagnosis) -> Diagnosis:
            if diagnosis.cause not in ("moved", "covered") or frame.view_input is None or state.view is None:
                return diagnosis
            others = {source: template for source, template in self._templates().items() if source != self._source}
            if (other := whose_view(frame.view_input.picture, others, state.view.keys.template())) is None:
                return diagnosis
            return Diagnosis(cause="other_view", summary=f"It shows the view of {other}.", other_source=other)

        changes = self._noted(state, state.pictures.count(frame.id, at, finding, self._settings, refine))
        # Where notes are not checked at all, an incident that is left over must still end.
        if finding.has_wrong_note is not None or finding.state == "learning" or not self._settings.notes:
            vote = Vote(frame.id, at, "misaligned", bool(finding.has_wrong_note), flagged)
            changes += record.count("suspicion", vote, self._view_rules["suspicion"])
        return changes

    def _count_score(self, state: SourceState, frame: Observation, is_flagged: bool, now: datetime) -> list[Change]:
        record, rule, changes = state.record, self._pooled_rules["suspicion"], []
        if frame.score is not None:
            changes += self._noted(state, state.pictures.close_all(now))  # Its view is no longer checked.
            is_high = state.scores.is_high(frame.score) and not (state.view and state.view.may_be_fixed)
            changes += record.count("suspicion", Vote(frame.id, now, frame.reason, is_high, is_flagged), rule)
            evidence = record.suspicion
            suspicious = evidence is not None and (evidence.excess >= SUSPICIOUS_EXCESS or bool(evidence.fired_at))
            state.scores.learn(frame.score, suspicious)
        return changes

    def _count_repeat(
        self, record: SourceRecord, frame: Observation, finding: Finding | None, now: datetime
    ) -> list[Change]:
        is_exact = frame.picture is not None and frame.picture == record.last_picture
        record.last_picture = frame.picture or record.last_picture
        # Until a view is known to be fixed, an exact repeat counts as any other source's does.
        if finding and frame.time and (finding.margins or (finding.is_repeat and not is_exact)):
            if finding.is_repeat is None:
                return []
            if not finding.is_repeat and record.repeats and not record.repeats.fired_at:
                record.repeats = None  # A still scene, from a codec that sends a whole picture only now and then.
            is_repeat, now, rules = finding.is_repeat, frame.time, self._view_rules
        elif frame.picture:
            is_repeat, rules = is_exact, self._pooled_rules
        else:
            return []
        return record.count("repeats", Vote(frame.id, now, "frozen", is_repeat, is_repeat), rules["repeats"])

    @staticmethod
    def _noted(state: SourceState, changes: list[Change]) -> list[Change]:
        for change in changes:
            if change.resolved_at:
                state.record.note_resolved(change.evidence.incident_id)
        return changes
