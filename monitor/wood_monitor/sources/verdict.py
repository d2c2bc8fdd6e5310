"""Verdicts: a score against a threshold, or the reason why there is no score."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from wood_monitor.errors import UnreadableError
from wood_monitor.messages import Calibration, Position, Scores, Shadow, Verdict


class Threshold(NamedTuple):
    value: float
    calibration: Calibration


@dataclass(frozen=True)
class Subject:
    """What a verdict is about."""

    id: str
    source: str
    model_version: str
    frame: Position | None = None
    report: Position | None = None

    def scored(self, scores: Scores, threshold: Threshold, shadow: Shadow | None = None) -> Verdict:
        if not math.isfinite(scores.score):
            return self.rejected(UnreadableError("not_scorable", "the model's output is not a finite number"))
        is_ood = scores.score > threshold.value
        return self._verdict(
            **scores._asdict() | ({} if is_ood else {"reason": None, "region": None}),
            status="ood" if is_ood else "ok",
            threshold=threshold.value,
            calibration=threshold.calibration,
            shadow=shadow,
        )

    def rejected(self, problem: UnreadableError) -> Verdict:
        return self._verdict(status="rejected", reason=problem.cause, detail=problem.detail)

    def unpaired(self) -> Verdict:
        return self._verdict(status="unpaired")

    def _verdict(self, **outcome: Any) -> Verdict:
        return Verdict(**vars(self), **outcome)
