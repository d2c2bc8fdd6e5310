"""The two ways to judge a frame, with its source's view or by its threshold alone, and their one result."""

import math
from typing import Literal, NamedTuple

import numpy as np

from wood_monitor.messages import Check, Diagnosis, OodReason, Scores, Verdict
from wood_monitor.sources.observation import Observation
from wood_monitor.sources.threshold import RollingThreshold, Threshold
from wood_monitor.views.finding import Finding
from wood_monitor.views.limits import LIMITS

# What the scores may say of a pair. A scene's content is the weather, and its one note need only be about it.
Scope = Literal["pair", "scene", "learning"]
UNRELATED_NOTE = Diagnosis(cause="wrong_note", summary="The note is not about the picture.")


class Suspicion(NamedTuple):
    """How far a pair is above the level at which it counts towards an incident, and what would be wrong with it."""

    excess: float
    reason: OodReason
    diagnosis: Diagnosis | None


class Judgement(NamedTuple):
    """A frame's verdict, and what the kinds of incident vote on. The defaults say that nothing was checked."""

    verdict: Verdict
    is_flagged: bool = False  # Unlike the verdict's status, also for a frame that lacks its note.
    suspicion: Suspicion | None = None
    look: Finding | None = None  # By the view, or by its trial.
    score: float | None = None  # For the threshold to follow.

    @property
    def finding(self) -> Finding | None:
        """The look, if the view judged the frame."""
        return self.look if self.look and self.look.margins else None


def by_view(frame: Observation, finding: Finding, threshold: RollingThreshold, scope: Scope) -> Judgement:
    """The view judges the lens and the light, and the scores the rest, unless a fault of the picture explains them.

    The score is the largest margin. The factors are lowered alike, so that it is also their logsumexp.
    """
    assert finding.margins
    margins, fault, suspicion = dict(finding.margins), next(iter(finding.faults), None), None
    checked: list[Check] = ["picture"]
    is_pair = scope == "pair" and frame.has_judged_note
    content = _without_damage(frame.scores, threshold) if is_pair and frame.scores else None
    if content and not _is_explained(content[1], finding):
        score, suspicion = content
        margins[suspicion.reason] = max(margins.get(suspicion.reason, -math.inf), score - threshold.current.value)
        checked += ["content", "note"]
    # The cosine is too coarse to show that a pair has been repaired.
    elif finding.note_margin is not None and (finding.note_margin > 0 or not is_pair):
        margins["misaligned"] = finding.note_margin
        suspicion = Suspicion(math.copysign(math.inf, finding.note_margin or -1), "misaligned", UNRELATED_NOTE)
        checked.append("note")
    reason, score = max(margins.items(), key=lambda margin: margin[1])
    surplus = math.log(sum(math.exp(margin - score) for margin in margins.values()))
    factors = {name: margin - surplus for name, margin in margins.items()}
    scores = (frame.scores or Scores(reason, score))._replace(reason=reason, score=score, factors=factors)
    verdict = frame.verdict(scores, Threshold(0, "rolling"))
    verdict.view, verdict.checked = finding.state, checked
    verdict.diagnosis = fault or (suspicion.diagnosis if suspicion and score > 0 else None)
    verdict.region = fault.region if fault and verdict.status == "ood" else None
    followed = frame.scores.score if frame.scores and "content" in checked and not frame.scores.unchanged else None
    suspicion = None if finding.is_repeat else suspicion  # A frozen feed is one fault, whatever its notes.
    return Judgement(verdict, score > 0, suspicion, finding, followed)


def by_threshold(
    frame: Observation, threshold: RollingThreshold, trial: Finding | None, may_be_fixed: bool, scope: Scope
) -> Judgement:
    """Nothing is flagged during the `trial` of what may be a camera that is only new to the model."""
    scores, suspicion = frame.scores, None
    is_new_camera = trial and (
        frame.role == "newcomer" or (may_be_fixed and not frame.role) or not frame.has_judged_note
    )
    if is_new_camera or (scores and scope == "learning"):
        unchecked = (scores or Scores("noisy", 0))._replace(score=-LIMITS.margin_scale, factors=None)
        verdict = frame.verdict(unchecked, Threshold(0, "rolling"))
        verdict.checked = []
    else:
        verdict = frame.verdict(scores, threshold.current)
        if scores and verdict.score is not None:
            excess = -math.inf if may_be_fixed and frame.role != "station" else threshold.excess(scores.score)
            suspicion = Suspicion(excess, scores.reason, scores.diagnosis)
    verdict.view = trial.state if trial else None
    followed = verdict.score if suspicion else None
    return Judgement(verdict, verdict.status == "ood", suspicion, trial, followed)


def _is_explained(suspicion: Suspicion, finding: Finding) -> bool:
    """A fault of the picture spoils all its scores. Dim light or an accepted scene excuses only looking new."""
    is_note_unknown = suspicion.diagnosis and suspicion.diagnosis.cause == "unknown_note"
    looks_new = suspicion.excess > 0 and suspicion.reason == "new_domain" and not is_note_unknown
    return bool(finding.faults or finding.ignored or (finding.is_excused and looks_new))


def _without_damage(scores: Scores, threshold: RollingThreshold) -> tuple[float, Suspicion]:
    factors = scores.factors or {scores.reason: scores.score}
    misaligned, new_domain = factors.get("misaligned", -math.inf), factors.get("new_domain", -math.inf)
    score = float(np.logaddexp(misaligned, new_domain))
    reason: OodReason = "new_domain" if new_domain > misaligned else "misaligned"
    return score, Suspicion(threshold.excess(score), reason, scores.diagnosis)
