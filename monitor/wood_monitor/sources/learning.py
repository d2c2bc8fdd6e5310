"""What one batch teaches about its source: evidence for incidents, and where its threshold lies."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from wood_monitor.settings import Settings
from wood_monitor.sources.cusum import Observation, Suspicion
from wood_monitor.sources.record import SourceRecord, rules_of
from wood_monitor.sources.threshold import Baseline, Drift, Reference


class Memory(NamedTuple):
    """One source's scores under one model."""

    drift: Drift = Drift()
    baseline: Baseline | None = None


class Learner:
    def __init__(self, reference: Reference, settings: Settings) -> None:
        self._reference, self._rate, self._rules = reference, settings.false_alarm_rate, rules_of(settings)

    def reference(self, memory: Memory) -> Reference:
        return (memory.baseline.reference(self._rate) if memory.baseline else None) or self._reference

    def learn(
        self, record: SourceRecord, memory: Memory, batch: Sequence[Observation], now: datetime
    ) -> tuple[Memory, list[tuple[Suspicion, Suspicion]]]:
        """Update `record`. Also return each kind of evidence as it was before the batch and as it is after."""
        scores, steps = [observation.score for observation in batch if observation.score is not None], []
        if record.rebaseline_due and scores:
            steps, memory = record.accept_change(), Memory(baseline=Baseline())
        drift, baseline = memory
        if baseline and not baseline.is_complete(self._rate):
            return Memory(drift, baseline.after(scores)), steps + record.count(batch, lambda _: False, self._rules, now)
        reference = self.reference(memory)
        steps += record.count(batch, lambda score: drift.is_high(score, reference), self._rules, now)
        moved = drift.after(scores, reference, record.suspicion is not None) if scores else drift
        return Memory(moved, baseline), steps
