"""What one frame does to its source's state. The daemon, `replay` and `budget` all step through this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

from wood_monitor.messages import Alert, Diagnosis
from wood_monitor.settings import Settings
from wood_monitor.sources.cusum import Change, Cusum
from wood_monitor.sources.kinds import KINDS, OUT_OF_DISTRIBUTION, Signals
from wood_monitor.sources.picture_incidents import PictureIncidents
from wood_monitor.sources.record import SourceRecord
from wood_monitor.sources.threshold import Reference, RollingThreshold, Threshold
from wood_monitor.sources.verdict import Observation
from wood_monitor.views.faults import CAUSES
from wood_monitor.views.memory import Finding, Stored, View
from wood_monitor.views.picture import Map
from wood_monitor.views.registration import whose_view

# An excess of high scores that normal traffic seldom reaches. From here on the threshold stops following.
SUSPICIOUS_EXCESS = 4

Templates = Callable[[], Mapping[str, Map]]


class ModelFacts(NamedTuple):
    """What the rules need of a model: its version, its calibration, and its `seeds`.

    Seeds are the views that `fit` learned, by source. They are None for a model from before views were learned.
    """

    version: str
    references: Mapping[float, Reference]  # By false-alarm rate.
    seeds: Mapping[str, Stored] | None = None

    @classmethod
    def of(cls, version: str, scores: Sequence[float], seeds: Mapping[str, Stored] | None, settings: Settings) -> Self:
        """Calibrate on the model's reference `scores`, at every false-alarm rate that any source has."""
        rates = settings.every("false_alarm_rate")
        return cls(version, {rate: Reference.from_scores(scores, rate) for rate in rates}, seeds)

    def learns_view(self, settings: Settings) -> bool:
        """Whether to look for a fixed view in the source that has these `settings`."""
        return self.seeds is not None if settings.fixed_view == "auto" else settings.fixed_view

    def view_of(self, source: str, known: View | None = None) -> View:
        """The view to check a source against: the model's seed, unless the source has learned a view by itself."""
        if self.seeds and source in self.seeds and not (known and (known.is_fixed or known.was_fixed)):
            return View.unpack(self.seeds[source])
        return known or View()

    def seed_templates(self) -> dict[str, Map]:
        """The template of each view that `fit` learned, by source."""
        return {source: self.view_of(source).keys.template() for source in self.seeds or ()}

    def new_threshold(self, settings: Settings) -> RollingThreshold:
        """The rolling threshold of a source that has sent no scores yet."""
        return RollingThreshold(self.references[settings.false_alarm_rate], settings.false_alarm_rate)


@dataclass
class SourceState:
    """All that the rules keep for one source. `view` is None where no view is looked for."""

    threshold: RollingThreshold
    view: View | None = None
    record: SourceRecord = field(default_factory=SourceRecord)
    pictures: PictureIncidents = field(default_factory=PictureIncidents)

    @property
    def ood_cusum(self) -> Cusum | None:
        return self.record.cusums.get(OUT_OF_DISTRIBUTION.name)

    @property
    def is_suspicious(self) -> bool:
        """Whether the source has an open incident about its scores or its picture, or evidence towards one."""
        return self.ood_cusum is not None or self.pictures.trouble != "none"

    @property
    def is_settled(self) -> bool:
        """Whether its view decides its verdicts, and there is no evidence against its notes."""
        return self.view is not None and self.view.stage == "ready" and self.ood_cusum is None


class Step(NamedTuple):
    """What one frame led to: its view's finding, the threshold that applied, and any alerts."""

    finding: Finding | None
    threshold: Threshold
    is_flagged: bool
    alerts: list[Alert]


class SourceRules:
    """Applies one source's frames to its threshold, view and CUSUMs, under one model.

    `templates` gives the other sources' views, and is seldom called.
    """

    def __init__(self, source: str, model_version: str, settings: Settings, templates: Templates = dict) -> None:
        self._source, self._version, self._templates = source, model_version, templates
        self._settings = settings.of(source)

    def step(self, state: SourceState, frame: Observation, now: datetime) -> Step:
        """Update `state` with one frame, and return what it led to.

        A fixed view's incidents go by the frame's time, and the others by `now`.
        """
        changes = self._rebaseline(state, frame, now)
        finding, threshold, score = self._check_view(state, frame), state.threshold.current, frame.score
        is_flagged = is_high = False
        if finding and finding.margins:
            is_flagged, score = bool(finding.faults or finding.has_wrong_note), None  # The view decides.
            changes += self._count_picture(state, frame, finding)
        elif score is not None:
            is_flagged = score > threshold.value
            is_high = state.threshold.is_high(score) and not (state.view and state.view.may_be_fixed)
            changes += self._noted(state, state.pictures.close_all(now))  # Its view is no longer checked.

        is_repeat = frame.picture is not None and frame.picture == state.record.last_picture
        state.record.last_picture = frame.picture or state.record.last_picture
        signals = Signals(frame, now, self._settings, finding, is_flagged, is_high, is_repeat)
        for kind in KINDS:
            if vote := kind.vote(signals):
                changes += state.record.count(kind, vote, kind.rule_for(vote, self._settings))

        if score is not None:
            cusum = state.ood_cusum
            state.threshold.learn(
                score, suspicious=bool(cusum and (cusum.excess >= SUSPICIOUS_EXCESS or cusum.fired_at))
            )
        return Step(finding, threshold, is_flagged, [change.alert(self._source, self._version) for change in changes])

    def _rebaseline(self, state: SourceState, frame: Observation, now: datetime) -> list[Change]:
        if not state.record.rebaseline_due or (frame.score is None and not frame.view_input):
            return []
        state.record.rebaseline_due = False
        state.threshold.start_baseline()
        if state.view:
            now = (frame.time or now) if state.view.is_fixed else now
            state.view.relearn()
        return state.record.close(OUT_OF_DISTRIBUTION, now) + self._noted(state, state.pictures.close_all(now))

    def _check_view(self, state: SourceState, frame: Observation) -> Finding | None:
        view = state.view
        if view is None or frame.time is None:
            return frame.finding
        if frame.view_input is None:
            view.pass_frame(frame.time.timestamp())
            return frame.finding
        was_fixed = view.is_fixed
        finding = view.check_frame(frame.view_input, frame.time.timestamp(), self._settings, state.pictures.trouble)
        if view.is_fixed and not was_fixed and state.ood_cusum and not state.ood_cusum.fired_at:
            state.record.close(OUT_OF_DISTRIBUTION, frame.time)  # It was only new to the model.
        return finding

    def _count_picture(self, state: SourceState, frame: Observation, finding: Finding) -> list[Change]:
        def refine(diagnosis: Diagnosis) -> Diagnosis:
            if diagnosis.cause not in ("moved", "covered") or frame.view_input is None or state.view is None:
                return diagnosis
            others = {source: template for source, template in self._templates().items() if source != self._source}
            if (other := whose_view(frame.view_input.picture, others, state.view.keys.template())) is None:
                return diagnosis
            summary = CAUSES["other_view"].summary.format(other)
            return Diagnosis(cause="other_view", summary=summary, other_source=other)

        return self._noted(state, state.pictures.count(frame, finding, self._settings, refine))

    @staticmethod
    def _noted(state: SourceState, changes: list[Change]) -> list[Change]:
        for change in changes:
            if change.resolved_at:
                state.record.note_resolved(change.evidence.incident_id)
        return changes
