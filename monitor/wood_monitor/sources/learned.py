"""What a source has learned of its own normal traffic: its view, and its calibration under each recent model."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from pydantic import BaseModel

from wood_monitor.messages import NO_MODEL
from wood_monitor.sources.judges import Scope
from wood_monitor.sources.newcomer import Newcomer
from wood_monitor.sources.note_variety import NoteVariety
from wood_monitor.sources.observation import Observation
from wood_monitor.sources.threshold import SCORE_TYPE, RollingThreshold
from wood_monitor.views.memory import View

# Replicas change models at different moments, and a promotion may be rolled back.
KEPT_MODELS = 3

Kept = TypeVar("Kept")


class Learned(BaseModel):
    """Its JSON leaves out the `arrays`, which are large and seldom change."""

    view: View = View()
    notes: NoteVariety = NoteVariety()
    thresholds: dict[str, RollingThreshold] = {}  # By the model's version, the latest last.
    newcomers: dict[str, Newcomer] = {}  # Likewise.
    has_taught_itself: bool = False  # Under any model since its last rebaseline.

    @property
    def is_scene(self) -> bool:
        """Whether it has shown a fixed view under one note."""
        return self.view.is_fixed and self.notes.has_one_note

    def newcomer_for(self, frame: Observation) -> Newcomer:
        """Its trial and its samples under the model that scored this frame."""
        newcomer = self.newcomers.pop(frame.model_version, None) or Newcomer()
        self.newcomers = _with_latest(self.newcomers, frame.model_version, newcomer)
        return newcomer

    def take_in(self, frame: Observation, time: float, is_repeat: bool, may_start: bool) -> None:
        """Count a sound pair towards the trial, and learn from it if the source has proved strange to the model."""
        if not frame.scores or not (sample := frame.scores.sample):
            return
        newcomer, is_another_note = self.newcomers[frame.model_version], self.notes.add(sample.note)
        newcomer.meet(frame.scores, frame.reference)
        # If the model names no source, this may be the very one that it was fitted on, gone wrong.
        may_learn = frame.role == "newcomer" or newcomer.is_rebaselined or (self.view.is_fixed and frame.role is None)
        if newcomer.learned is None and newcomer.is_strange and may_learn and may_start:
            newcomer.learned = 0
        if newcomer.is_learning and not (is_repeat or frame.scores.unchanged):
            newcomer.learn(sample, time, is_another_note, self.is_scene)
            if not newcomer.is_learning:
                self.thresholds[frame.model_version], self.has_taught_itself = RollingThreshold(), True

    def scope_of(self, frame: Observation) -> Scope:
        """The model tells a scene from a station if it knows the source, and otherwise the notes so far do."""
        newcomer = self.newcomers[frame.model_version]
        is_known = frame.role in ("station", "scene") and not newcomer.is_rebaselined
        if (frame.role == "scene" and self.view.is_fixed) if is_known else self.is_scene:
            return "scene"
        return "learning" if newcomer.is_learning else "pair"

    def start_afresh(self, model_version: str) -> None:
        """After a planned change."""
        self.thresholds[model_version] = RollingThreshold(baseline_share=None if model_version == NO_MODEL else 0)
        self.newcomers[model_version], self.notes = Newcomer(is_rebaselined=True), NoteVariety()
        self.has_taught_itself = False
        self.view.relearn()

    def threshold_for(self, frame: Observation, false_alarm_rate: float) -> RollingThreshold:
        """The threshold under the model that scored this frame."""
        threshold = self.thresholds.pop(frame.model_version, None) or RollingThreshold()
        self.thresholds = _with_latest(self.thresholds, frame.model_version, threshold)
        if self.view.is_fixed:  # A baseline would leave its notes unchecked for long after its view is learned.
            threshold.baseline_share, threshold.baseline = None, threshold.baseline[:0]
        threshold.calibrate(frame.reference, false_alarm_rate)
        return threshold

    def arrays(self) -> dict[str, bytes]:
        """The key frames, the scores and the samples, by name."""
        arrays = self.view.arrays()
        for version, threshold in self.thresholds.items():
            for name in ("window", "baseline"):
                if len(scores := getattr(threshold, name)):
                    arrays[f"{name}:{version}"] = scores.tobytes()
        for version, newcomer in self.newcomers.items():
            arrays |= {f"sample:{version}:{number}": sample for number, sample in enumerate(newcomer.samples)}
        return arrays

    def restore(self, arrays: Mapping[str, bytes]) -> None:
        """Take back what `arrays` gave. Raises KeyError or ValueError if a key frame is missing or damaged."""
        self.view.restore(arrays)
        for version, threshold in self.thresholds.items():
            for name in ("window", "baseline"):
                setattr(threshold, name, np.frombuffer(arrays.get(f"{name}:{version}", b""), SCORE_TYPE))
        for version, newcomer in self.newcomers.items():
            newcomer.samples = [arrays[f"sample:{version}:{number}"] for number in range(newcomer.count)]


def _with_latest(others: dict[str, Kept], version: str, latest: Kept) -> dict[str, Kept]:
    return {**dict(list(others.items())[1 - KEPT_MODELS :]), version: latest}
