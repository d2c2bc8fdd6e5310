"""Where one source's threshold lies under one model, and how its scores move that."""

from dataclasses import dataclass, field

from wood_monitor.sources.threshold import MIN_WINDOW_SIZE, Baseline, Drift, Reference
from wood_monitor.sources.verdict import Threshold

# The threshold moves after this many scores, however they were batched.
STEP_SCORES = 25


@dataclass
class RollingThreshold:
    model_reference: Reference
    false_alarm_rate: float
    drift: Drift = field(default_factory=Drift)
    baseline: Baseline | None = None
    pending: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._find_reference()

    @property
    def threshold(self) -> Threshold:
        is_own = self.baseline is not None or len(self.drift.window) >= MIN_WINDOW_SIZE
        return Threshold(self.reference.threshold + self.drift.offset, "rolling" if is_own else "reference")

    def is_high(self, score: float) -> bool:
        return not self._is_taking_baseline() and self.drift.is_high(score, self.reference)

    def start_baseline(self) -> None:
        self.drift, self.baseline, self.pending = Drift(), Baseline(), []
        self._find_reference()

    def learn(self, score: float, suspicious: bool) -> None:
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
