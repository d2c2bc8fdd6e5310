"""What a scored batch means: its verdicts, its dead letters, and what each source's rules get of it. It has no I/O."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from wood_monitor.daemon.worker import ScoredFrame
from wood_monitor.errors import UnreadableError
from wood_monitor.messages import DeadLetter, Shadow, Verdict
from wood_monitor.sources.threshold import Threshold
from wood_monitor.sources.verdict import Observation, Subject, as_datetime
from wood_monitor.views.memory import Finding


def decide(
    batch: Sequence[ScoredFrame], thresholds: Mapping[str, Threshold], findings: Mapping[str, Sequence[Finding | None]]
) -> list[Verdict]:
    """A verdict for each frame. `findings` has one entry for each of a source's `observations`, if it has a view."""
    remaining, verdicts = {source: iter(own) for source, own in findings.items()}, []
    for scored in batch:
        frame = scored.pair.frame
        finding = next(remaining[frame.source]) if frame.has_known_source and frame.source in remaining else None
        verdicts.append(
            _subject(scored).verdict(_with_report(scored), thresholds[frame.source], finding, _shadow(scored))
        )
    return verdicts


def dead_letters(batch: Sequence[ScoredFrame]) -> list[DeadLetter]:
    """One for each frame that could not be read."""
    return [
        DeadLetter(position=scored.pair.frame.position, cause=scored.problem.cause, detail=scored.problem.detail)
        for scored in batch
        if scored.problem
    ]


def observations(batch: Sequence[ScoredFrame]) -> dict[str, list[Observation]]:
    """The frames by source, as the sources' rules take them."""
    by_source = defaultdict(list)
    for scored in batch:
        # No good frame would ever resolve an incident of a source that does not exist.
        if scored.pair.frame.has_known_source:
            by_source[scored.pair.frame.source].append(_subject(scored).observed(_with_report(scored)))
    return by_source


def _subject(scored: ScoredFrame) -> Subject:
    frame, report = scored.pair.frame, scored.pair.report
    positions = frame.position, report.position if report else None
    version = scored.serving.current.scorer.version
    return Subject(frame.id, frame.source, version, *positions, as_datetime(frame.time), scored.image_digest)


def _with_report(scored: ScoredFrame) -> ScoredFrame:
    """An unreadable report rejects its frame, though only the report gets a dead letter."""
    if not scored.problem and (report := scored.pair.report) and report.problem:
        return replace(scored, problem=UnreadableError("unreadable_report", report.problem.detail))
    return scored


def _shadow(scored: ScoredFrame) -> Shadow | None:
    if not scored.serving.shadow or not scored.shadow_scores or not math.isfinite(score := scored.shadow_scores.score):
        return None
    scorer, reference = scored.serving.shadow
    return Shadow(
        model_version=scorer.version,
        status="ood" if score > reference.threshold else "ok",
        score=score,
        threshold=reference.threshold,
    )
