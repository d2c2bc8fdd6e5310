"""The kinds of incident that are counted frame by frame. docs/architecture.md shows how to add one."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from wood_monitor.messages import OOD_REASONS, AlertReason
from wood_monitor.settings import Settings
from wood_monitor.sources.cusum import CusumRule, Vote
from wood_monitor.sources.picture_incidents import SLOW_TO_FIRE, view_rule
from wood_monitor.sources.verdict import Observation
from wood_monitor.views.memory import Finding

# One picture may well come with five notes. It takes over seven repeats in eight to look frozen.
REPEAT_SLACK = 7 / 8


class Signals(NamedTuple):
    """What a vote can see of one frame."""

    frame: Observation
    now: datetime  # The monitor's clock, or in `replay` the frame's time.
    settings: Settings  # Those of the frame's source.
    finding: Finding | None  # What the source's view made of the frame, if it has or may have one.
    is_flagged: bool  # Whether its verdict is `ood`.
    is_high: bool  # Whether its score is high for its source.
    is_exact_repeat: bool  # Whether it has the very pixels of the source's last frame.

    def vote(self, reason: AlertReason, is_suspect: bool, by_view: bool = False) -> Vote:
        """The frame's vote. One that a fixed view decided goes by the frame's own time."""
        at = self.frame.time if by_view and self.frame.time else self.now
        return Vote(self.frame.id, at, reason, is_suspect, is_suspect, by_view, self.frame.position)


class Kind(NamedTuple):
    """One kind of incident. Each source has one CUSUM for it, and so at most one such incident open."""

    name: str  # The CUSUM's field in the source's record in Redis, so it can never change.
    reasons: tuple[AlertReason, ...]  # What its alerts may say. No two kinds share one.
    vote: Callable[[Signals], Vote | None]  # None for a frame that says nothing either way.
    rule: Callable[[Settings], CusumRule]  # When the votes fire and resolve it. A limit of 0 turns it off.
    rule_by_view: Callable[[Settings], CusumRule] | None = None  # For votes `by_view`.

    def rule_for(self, vote: Vote, settings: Settings) -> CusumRule:
        """The rule that counts this vote: `view_rule` if there is one and a fixed view decided, or else `rule`."""
        return (self.rule_by_view if vote.by_view and self.rule_by_view else self.rule)(settings)


def _vote_on_score(signals: Signals) -> Vote | None:
    """A high score is suspect. A fixed view has incidents of its own about the picture, and leaves only the note."""
    frame, finding = signals.frame, signals.finding
    if finding and finding.margins:
        # Where notes are not checked at all, an incident that is left over must still end.
        if finding.has_wrong_note is None and finding.state != "learning" and signals.settings.notes:
            return None
        vote = signals.vote("misaligned", bool(finding.has_wrong_note), by_view=True)
    elif frame.score is not None:
        vote = signals.vote(frame.reason, signals.is_high)
    else:
        return None
    return vote._replace(is_flagged=signals.is_flagged)


def _vote_on_repeat(signals: Signals) -> Vote | None:
    """A repeated picture is suspect. A view also finds one that repeats all but a running clock."""
    finding = signals.finding
    if finding and (finding.margins or (finding.is_repeat and not signals.is_exact_repeat)):
        return None if finding.is_repeat is None else signals.vote("frozen", finding.is_repeat, by_view=True)
    return signals.vote("frozen", signals.is_exact_repeat) if signals.frame.picture else None


def _vote_on_missing_score(signals: Signals) -> Vote:
    """An unpaired or rejected frame is suspect."""
    frame = signals.frame
    return signals.vote(frame.reason, frame.score is None and (signals.settings.notes or frame.reason != "unpaired"))


def _share_of_frames(settings: Settings) -> CusumRule:
    return CusumRule(settings.alert_slack, settings.alert_limit)


def _repeats(settings: Settings) -> CusumRule:
    return CusumRule.in_a_row(settings.frozen_after_frames, REPEAT_SLACK)


def _unbroken_repeats(settings: Settings) -> CusumRule:
    """Some codecs send a still scene's whole picture only now and then."""
    return _repeats(settings)._replace(fire_s=settings.frozen_after_s, must_be_unbroken=True)


def _wrong_notes(settings: Settings) -> CusumRule:
    return view_rule(settings, SLOW_TO_FIRE)


OUT_OF_DISTRIBUTION = Kind("suspicion", OOD_REASONS, _vote_on_score, _share_of_frames, _wrong_notes)
KINDS = [
    OUT_OF_DISTRIBUTION,
    Kind("repeats", ("frozen",), _vote_on_repeat, _repeats, _unbroken_repeats),
    Kind("unscored", ("unpaired", "rejected"), _vote_on_missing_score, _share_of_frames),
]
