"""The rolling threshold: the reference threshold, plus how far normal-looking scores have drifted.

A quantile of accepted scores would ratchet down, because the window has lost its tail. A quantile of all
scores would learn a fault as normal. This follows the median instead, which neither disturbs.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field

from wood_monitor.errors import WoodError
from wood_monitor.messages import Calibration
from wood_monitor.stations.station import Station, station_of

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
REMEMBERED_SOURCES = 16_384
SCORE_TYPE = np.dtype("<f4")

Floats = np.ndarray[Any, np.dtype[np.float32]]


class Threshold(NamedTuple):
    """The score above which a frame is `ood`, and where that value came from."""

    value: float
    calibration: Calibration


def scores_needed(false_alarm_rate: float) -> int:
    """How many reference scores this rate needs. With fewer, not even the highest of them is that rare."""
    return math.ceil(1 / false_alarm_rate)


class Reference(NamedTuple):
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

    @classmethod
    def of_station(cls, station: Station, false_alarm_rate: float) -> Self:
        """Where it has too few scores for the rate, their tail is taken to go on falling as a likelihood ratio does."""
        rate = false_alarm_rate if len(station.scores) >= scores_needed(false_alarm_rate) else 1 - HIGH_QUANTILE
        reference = cls.from_scores(station.scores, round(rate, 9))
        return reference._replace(threshold=reference.threshold + math.log(rate / false_alarm_rate))

    @property
    def lowest_threshold(self) -> float:
        """No offset makes a lower score flagged or high."""
        return min(self.threshold, self.high_cut) - self.max_offset


NO_REFERENCE = Reference(0, 0, 0, 0)


class References:
    """A model's reference for each source: the source's own if `fit` calibrated it, or else that of all pairs."""

    def __init__(self, scores: Sequence[float] | None, stations: Mapping[str, Station]) -> None:
        """With no model there are no `scores`."""
        self._stations = stations
        self.pooled = cache(lambda rate: NO_REFERENCE if scores is None else Reference.from_scores(scores, rate))
        self.of = lru_cache(REMEMBERED_SOURCES)(self._of)

    def _of(self, source: str, false_alarm_rate: float) -> Reference:
        station = station_of(source, self._stations)
        return Reference.of_station(station, false_alarm_rate) if station else self.pooled(false_alarm_rate)


def baseline_size(false_alarm_rate: float) -> int:
    """How many scores a source must send after a rebaseline to complete its own reference."""
    return max(MIN_BASELINE_SIZE, scores_needed(false_alarm_rate))


class RollingThreshold(BaseModel, arbitrary_types_allowed=True):
    """One source's threshold under one model, and the scores that move it. Call `calibrate` before anything else.

    `offset` is how far the scores in the `window` have drifted from the reference. After a rebaseline, the first
    scores are a `baseline`, which takes the place of the model's reference.
    """

    offset: float = 0.0
    pending: list[float] = []  # The scores since the offset last moved.
    baseline_share: float | None = None  # How much of the baseline has come, or None if there was no rebaseline.
    window: Floats = Field(default=np.empty(0, SCORE_TYPE), exclude=True)
    baseline: Floats = Field(default=np.empty(0, SCORE_TYPE), exclude=True)
    reference: Reference = Field(default=NO_REFERENCE, exclude=True)
    calibrated_on: tuple[int, float] | None = Field(default=None, exclude=True)

    def calibrate(self, of_model: Reference, false_alarm_rate: float) -> None:
        """Go by the baseline as soon as it has enough scores for a rough reference, and else by the model's."""
        count = len(self.baseline)
        if self.baseline_share is not None:
            self.baseline_share = min(count / baseline_size(false_alarm_rate), 1)
        if count < scores_needed(false_alarm_rate):
            self.reference, self.calibrated_on = of_model, None
        elif self.calibrated_on != (count, false_alarm_rate):
            self.reference = Reference.from_scores(self.baseline.tolist(), false_alarm_rate)
            self.calibrated_on = count, false_alarm_rate

    @property
    def current(self) -> Threshold:
        is_own = self.baseline_share is not None or len(self.window) >= MIN_WINDOW_SIZE
        return Threshold(self.reference.threshold + self.offset, "rolling" if is_own else "reference")

    @property
    def is_taking_baseline(self) -> bool:
        return self.baseline_share is not None and self.baseline_share < 1

    @property
    def is_at_limit(self) -> bool:
        """Whether the offset has risen as far as it may."""
        return self.offset >= self.reference.max_offset > 0

    def excess(self, score: float) -> float:
        """It is high if it is above the reference's HIGH_QUANTILE, moved by the offset. None is during a baseline."""
        return -math.inf if self.is_taking_baseline else score - self.reference.high_cut - self.offset

    def learn(self, score: float, is_suspicious: bool) -> None:
        """Add a score to an incomplete baseline, or else to those that move the offset every STEP_SCORES."""
        if self.is_taking_baseline:
            self.baseline = _extended(self.baseline, [score])
            return
        self.pending.append(score)
        if len(self.pending) >= STEP_SCORES:
            self.follow(self.pending, is_suspicious)
            self.pending = []

    def follow(self, scores: Sequence[float], is_suspicious: bool) -> None:
        """Move the offset by the scores that are not high. Under suspicion it may only rise back to zero."""
        if is_suspicious and self.offset >= 0:
            return
        self.window = _extended(self.window, [score for score in scores if self.excess(score) <= 0])[-WINDOW_SIZE:]
        if len(self.window) >= MIN_WINDOW_SIZE:
            moved, bound = float(np.median(self.window)) - self.reference.accepted_median, self.reference.max_offset
            self.offset = min(max(moved, -bound), 0.0 if is_suspicious else bound)


def _extended(known: Floats, scores: Sequence[float]) -> Floats:
    """A frozen camera repeats one score, which must not become the median."""
    fresh = np.array(scores, SCORE_TYPE)
    changes = np.diff(fresh, prepend=known[-1] if len(known) else np.inf)
    return np.concatenate([known, fresh[np.abs(changes) > SAME_SCORE]])
