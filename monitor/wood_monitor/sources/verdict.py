"""Verdicts: a score against a threshold, or the reason why there is no score."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from wood_monitor.errors import UnreadableError
from wood_monitor.messages import AlertReason, Position, Scores, Shadow, Verdict
from wood_monitor.sources.threshold import Threshold
from wood_monitor.views.memory import Finding
from wood_monitor.views.view_input import ViewInput

LAST_TIME = datetime(9000, 1, 1, tzinfo=UTC).timestamp()


class Observation(NamedTuple):
    """One frame, as the rules get it. `reason` is the model's likeliest, or why there is no score.

    `picture` is a digest of its pixels. `finding` stands in for `view_input` where only a verdict is left.
    """

    id: str
    score: float | None
    reason: AlertReason
    picture: str | None = None
    time: datetime | None = None
    view_input: ViewInput | None = None
    finding: Finding | None = None
    position: Position | None = None


@dataclass(kw_only=True)
class Inspection:
    """What the model made of a frame. An unpaired one has no `scores`, and a rejected one may have a `view_input`."""

    problem: UnreadableError | None = None
    scores: Scores | None = None
    view_input: ViewInput | None = None
    picture_digest: str | None = None  # Equal for equal pixels, whatever the files' own timestamps say.
    needs_note: bool = True


@dataclass(frozen=True)
class Subject:
    """The frame that a verdict is about. Its methods build that verdict."""

    id: str
    source: str
    model_version: str
    frame: Position | None = None
    report: Position | None = None
    time: datetime | None = None
    image_digest: str | None = None

    def observed(self, found: Inspection) -> Observation:
        """Reduce an inspection to what the source's rules need."""
        score: float | None = None
        reason: AlertReason = "rejected"
        if not found.problem and not found.scores:
            reason = "unpaired"
        elif not found.problem and found.scores and math.isfinite(found.scores.score):
            score, reason = found.scores.score, found.scores.reason
        return Observation(self.id, score, reason, found.picture_digest, self.time, found.view_input, None, self.frame)

    def verdict(
        self, found: Inspection, threshold: Threshold, finding: Finding | None = None, shadow: Shadow | None = None
    ) -> Verdict:
        """Build the verdict for an inspection. A fixed view's finding takes the place of the model's score."""
        scores = found.scores
        if finding and finding.margins and (math.isfinite(scores.score) if scores else not found.needs_note):
            scores = _view_scores(finding, scores)
            threshold = Threshold(0, "last_known" if threshold.calibration == "last_known" else "rolling")
        if found.problem:
            verdict = self.rejected(found.problem)
        else:
            verdict = self.scored(scores, threshold, shadow) if scores else self.unpaired()
        if finding:
            verdict.view, verdict.diagnosis = finding.state, next(iter(finding.faults), None)
        return verdict

    def scored(self, scores: Scores, threshold: Threshold, shadow: Shadow | None = None) -> Verdict:
        """Build an `ok` or `ood` verdict by the threshold, or a `rejected` one if the score is not finite."""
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


def as_datetime(time: float) -> datetime:
    """Convert seconds since 1970 to UTC, clamped to a valid range, since a producer may stamp any number."""
    return datetime.fromtimestamp(min(max(time, 0), LAST_TIME), UTC)


def _view_scores(finding: Finding, scores: Scores | None) -> Scores:
    """The score is the largest margin. The factors are lowered alike, so that it is also their logsumexp."""
    assert finding.margins
    reason, score = max(finding.margins.items(), key=lambda margin: margin[1])
    surplus = math.log(sum(math.exp(margin - score) for margin in finding.margins.values()))
    factors = {name: margin - surplus for name, margin in finding.margins.items()}
    region = next((fault.region for fault in finding.faults), None)
    return (scores or Scores(reason, score))._replace(reason=reason, score=score, factors=factors, region=region)
