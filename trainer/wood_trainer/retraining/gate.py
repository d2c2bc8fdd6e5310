"""Compares a challenger with a rival on the same cases."""

from collections.abc import Iterator, Sequence

import numpy as np

from wood_trainer.evaluation.cases import NORMAL
from wood_trainer.evaluation.metrics import Mask, Values
from wood_trainer.retraining.report import Comparison, Measure, Rival

# In points. A challenger is worse if it loses more than this, and more than chance explains.
TOLERANCES: dict[Measure, float] = {"false alarms": 2, "AUROC": 0.5, "caught": 5}
# A run makes about twenty comparisons, and a sound challenger should seldom fail one.
STANDARD_ERRORS = 2.5


def compare(
    test: str,
    rival_name: Rival,
    scenarios: Sequence[str],
    rival: Values,
    challenger: Values,
    false_alarm_rate: float,
    catches: bool = True,
) -> Iterator[Comparison]:
    """Compare two models on false alarms, and on each fault's AUROC and share caught.

    Each has a margin above its threshold for each case. Without `catches`, the share caught is left out, so
    thresholds are compared by false alarms alone.
    """
    kinds = np.array(scenarios)
    normal = kinds == NORMAL

    def compared(scenario: str, measure: Measure, theirs: Sequence[Values], ours: Sequence[Values]) -> Comparison:
        """A figure is the mean of the first of its parts, and each part adds to its error."""
        before, after = 100 * float(theirs[0].mean()), 100 * float(ours[0].mean())
        # Around zero, as McNemar's test has it, or a single case would have no error at all.
        variance = sum(np.mean((new - old) ** 2) / len(old) for old, new in zip(theirs, ours, strict=True))
        margin = max(TOLERANCES[measure], STANDARD_ERRORS * 100 * float(np.sqrt(variance)))
        # Flagging fewer than was asked for sets no standard.
        loss = after - max(before, 100 * false_alarm_rate) if measure == "false alarms" else before - after
        return Comparison(
            test=test,
            scenario=scenario,
            pairs=len(ours[0]),
            measure=measure,
            rival=rival_name,
            rival_percent=round(before, 2),
            challenger_percent=round(after, 2),
            margin=round(margin, 2),
            is_worse=loss > margin,
            has_too_few_pairs=TOLERANCES[measure] < loss <= margin,
        )

    for scenario in dict.fromkeys(scenarios):
        own = kinds == scenario
        if scenario != NORMAL and normal.any():
            yield compared(scenario, "AUROC", *(_placements(each, normal, own) for each in (rival, challenger)))
        if scenario == NORMAL or catches:
            measure: Measure = "false alarms" if scenario == NORMAL else "caught"
            yield compared(scenario, measure, *([(each[own] > 0).astype(float)] for each in (rival, challenger)))


def conclusion(version: str, comparisons: Sequence[Comparison]) -> str:
    """What can be said of a challenger that has passed."""
    doubts = [str(each) for each in comparisons if each.has_too_few_pairs]
    if not doubts:
        return f"{version} was no worse in any of {len(comparisons)} comparisons"
    passed = f"{version} was no worse in {len(comparisons) - len(doubts)} of {len(comparisons)} comparisons"
    return f"{passed}, and there are too few pairs to tell in the rest: {'; '.join(doubts)}"


def _placements(scores: Values, normal: Mask, faulty: Mask) -> list[Values]:
    """DeLong's: the share of the other class that each case is ranked rightly against. Either mean is the AUROC."""
    right = (1 + np.sign(scores[faulty, None] - scores[normal])) / 2
    return [right.mean(1), right.mean(0)]
