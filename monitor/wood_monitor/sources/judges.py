"""The two ways to judge a frame, by its source's view and by its source's threshold, and their one result."""

import math
from typing import NamedTuple

from wood_monitor.messages import Scores, Verdict
from wood_monitor.sources.observation import Observation
from wood_monitor.sources.threshold import RollingThreshold, Threshold
from wood_monitor.views.memory import Finding


class Judgement(NamedTuple):
    """A frame's verdict, and what the kinds of incident vote on. The defaults say that nothing was checked."""

    verdict: Verdict
    is_flagged: bool = False  # Unlike the verdict's status, also for a frame that lacks its note.
    is_high: bool | None = None  # By the threshold: whether its score is high for its source.
    finding: Finding | None = None  # By the view.
    is_repeat: bool | None = None  # By the view, or by its trial: whether all but a running clock stands still.


def by_view(frame: Observation, finding: Finding) -> Judgement:
    """The score is the largest margin. The factors are lowered alike, so that it is also their logsumexp."""
    assert finding.margins
    reason, score = max(finding.margins.items(), key=lambda margin: margin[1])
    surplus = math.log(sum(math.exp(margin - score) for margin in finding.margins.values()))
    factors = {name: margin - surplus for name, margin in finding.margins.items()}
    fault = next(iter(finding.faults), None)
    scores = (frame.scores or Scores(reason, score))._replace(
        reason=reason, score=score, factors=factors, region=fault.region if fault else None
    )
    verdict = frame.verdict(scores, Threshold(0, "rolling"))
    verdict.view, verdict.diagnosis = finding.state, fault
    return Judgement(verdict, bool(fault or finding.has_wrong_note), finding=finding, is_repeat=finding.is_repeat)


def by_threshold(
    frame: Observation, threshold: RollingThreshold, trial: Finding | None, may_be_fixed: bool
) -> Judgement:
    """No score is high while the source `may_be_fixed`, since it may only be new to the model."""
    verdict = frame.verdict(frame.scores, threshold.current)
    verdict.view = trial.state if trial else None
    is_high = None if verdict.score is None else threshold.is_high(verdict.score) and not may_be_fixed
    return Judgement(verdict, verdict.status == "ood", is_high, is_repeat=trial.is_repeat if trial else None)
