"""The rolling threshold: the reference threshold, plus how far normal-looking scores have drifted.

A quantile of accepted scores would ratchet down, because the window has lost its tail. A quantile of all
scores would learn a fault as normal. This follows the median instead, which neither disturbs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wood_monitor.errors import WoodError
from wood_monitor.messages import Calibration

WINDOW_SIZE = 2000
MIN_WINDOW_SIZE = 500
HIGH_QUANTILE = 0.95
# The offset's bound, as a share of the distance from the reference's median to its high cut.
OFFSET_BOUND = 0.75
# One picture's score moves a little with the size of its batch.
SAME_SCORE = 0.001
MIN_BASELINE_SIZE = 500
# The threshold moves after this many scores, however they were batched.
STEP_SCORES = 25


class Threshold(NamedTuple):
    """The score above which a frame is `ood`, and where that value came from."""

    value: float
    calibration: Calibration


def rolling_threshold(of_model: float, of_baseline: float | None, offset: float, window_size: int) -> Threshold:
    """A source's threshold: the model's, or after a rebaseline the baseline's, plus the source's drift."""
    is_own = of_baseline is not None or window_size >= MIN_WINDOW_SIZE
    return Threshold((of_model if of_baseline is None else of_baseline) + offset, "rolling" if is_own else "reference")


def scores_needed(false_alarm_rate: float) -> int:
    """How many reference scores this rate needs. With fewer, not even the highest of them is that rare."""
    return math.ceil(1 / false_alarm_rate)


@dataclass(frozen=True)
class Reference:
    """The threshold that a set of normal scores gives, and the statistics by which drift from them is measured.

    The scores are a model's held-out ones, or a source's baseline.
    """

    threshold: float
    high_cut: float
    accepted_median: float
    max_offset: float

    @classmethod
    def from_scores(cls, scores: Sequence[float], false_alarm_rate: float) -> Self:
        """Calibrate on normal scores. Raises WoodError if there are too few for the rate."""
        if len(scores) < (needed := scores_needed(false_alarm_rate)):
            raise WoodError(
                f"a false_alarm_rate of {false_alarm_rate:g} needs a model calibrated on at least {needed:,} pairs, "
                f"and this one has {len(scores):,}"
            )
        values = np.asarray(scores)
        threshold, high_cut, median = np.quantile(values, [1 - false_alarm_rate, HIGH_QUANTILE, 0.5]).tolist()
        # Cut like the window, so that the two medians agree on unchanged traffic.
        accepted_median = float(np.median(values[values <= high_cut]))
        return cls(threshold, high_cut, accepted_median, OFFSET_BOUND * (high_cut - median))


@dataclass(frozen=True)
class Drift:
    """One source's recent scores under one model, and the `offset` that they add to its threshold."""

    offset: float = 0.0
    window: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))

    def is_high(self, score: float, reference: Reference) -> bool:
        """Whether the score is above the reference's HIGH_QUANTILE, moved by the offset."""
        return score > reference.high_cut + self.offset

    def is_at_limit(self, reference: Reference) -> bool:
        """Whether the offset has risen as far as it may."""
        return self.offset >= reference.max_offset > 0

    def after(self, scores: Sequence[float], reference: Reference, suspicious: bool) -> "Drift":
        """Return the drift with these scores added, leaving out the high ones.

        While the source is `suspicious`, the offset may only rise from below zero back to zero.
        """
        if suspicious and self.offset >= 0:
            return self
        window = _extended(self.window, [score for score in scores if not self.is_high(score, reference)])
        window = window[-WINDOW_SIZE:]
        if len(window) < MIN_WINDOW_SIZE:
            return Drift(self.offset, window)
        ceiling = 0.0 if suspicious else reference.max_offset
        moved = float(np.median(window)) - reference.accepted_median
        return Drift(min(max(moved, -reference.max_offset), ceiling), window)


def baseline_size(false_alarm_rate: float) -> int:
    """How many scores a source must send after a rebaseline to complete its own reference."""
    return max(MIN_BASELINE_SIZE, scores_needed(false_alarm_rate))


@dataclass(frozen=True)
class Baseline:
    """The first scores after a rebaseline, which replace the model's reference for that source."""

    scores: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))

    def is_complete(self, false_alarm_rate: float) -> bool:
        return len(self.scores) >= baseline_size(false_alarm_rate)

    def after(self, scores: Sequence[float]) -> "Baseline":
        """Return the baseline with these scores added, leaving out any that repeats the one before."""
        return Baseline(_extended(self.scores, scores))

    def reference(self, false_alarm_rate: float) -> Reference | None:
        """Calibrate on the scores so far, or return None for too few. It is rough until the baseline is complete."""
        if len(self.scores) < scores_needed(false_alarm_rate):
            return None
        return Reference.from_scores(self.scores.tolist(), false_alarm_rate)


@dataclass
class RollingThreshold:
    """One source's threshold under one model, and the scores that move it."""

    model_reference: Reference
    false_alarm_rate: float
    drift: Drift = field(default_factory=Drift)
    baseline: Baseline | None = None
    pending: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._find_reference()

    @property
    def current(self) -> Threshold:
        of_baseline = self.reference.threshold if self.baseline else None
        return rolling_threshold(self.model_reference.threshold, of_baseline, self.drift.offset, len(self.drift.window))

    def is_high(self, score: float) -> bool:
        """Whether the score is high for this source. None is while a baseline is being taken."""
        return not self._is_taking_baseline() and self.drift.is_high(score, self.reference)

    def start_baseline(self) -> None:
        """Forget the drift, and take the next scores as the source's own reference."""
        self.drift, self.baseline, self.pending = Drift(), Baseline(), []
        self._find_reference()

    def learn(self, score: float, suspicious: bool) -> None:
        """Add a score to an incomplete baseline, or else to the drift, which moves every STEP_SCORES scores."""
        if self.baseline and self._is_taking_baseline():
            self.baseline = self.baseline.after([score])
            self._find_reference()
            return
        self.pending.append(score)
        if len(self.pending) >= STEP_SCORES:
            self.drift, self.pending = self.drift.after(self.pending, self.reference, suspicious), []

    def _is_taking_baseline(self) -> bool:
        return self.baseline is not None and not self.baseline.is_complete(self.false_alarm_rate)

    def _find_reference(self) -> None:
        own = self.baseline.reference(self.false_alarm_rate) if self.baseline else None
        self.reference = own or self.model_reference


def _extended(known: NDArray[np.float32], scores: Sequence[float]) -> NDArray[np.float32]:
    """A frozen camera repeats one score, which must not become the median."""
    fresh = np.array(scores, np.float32)
    changes = np.diff(fresh, prepend=known[-1] if len(known) else np.inf)
    return np.concatenate([known, fresh[np.abs(changes) > SAME_SCORE]])
