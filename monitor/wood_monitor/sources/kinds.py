"""The kinds of incident that are counted frame by frame. docs/architecture.md shows how to add one."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, get_args

from wood_monitor.messages import Diagnosis
from wood_monitor.settings import Settings
from wood_monitor.sources.incidents import Incident, Rule, Vote
from wood_monitor.sources.judges import Judgement
from wood_monitor.sources.observation import Observation
from wood_monitor.views.faults import CAUSES, FaultGroup
from wood_monitor.views.limits import LIMITS

# One picture may well come with five notes. It takes over seven repeats in eight to look frozen.
REPEAT_SLACK = 7 / 8
VIEW_SLACK = 0.4
# A passer-by or a late note can look like dirt or a wrong note for a while, and neither is as urgent.
SLOW_TO_FIRE = 3
# A score is plainly high if it is this far above the level, in the factors' units.
PLAIN_EXCESS = 3
# The weights of a score that is barely high, and of one that is plainly so. A view's rule is short to begin with.
SHARE_WEIGHTS, VIEW_WEIGHTS = (1, 6.5), (VIEW_SLACK, 1)
HIDING_ORDER: tuple[FaultGroup, ...] = get_args(FaultGroup)


class Signals(NamedTuple):
    """What a vote can see of one frame."""

    frame: Observation
    judgement: Judgement
    settings: Settings  # Those of the frame's source.
    is_late: bool  # Whether later frames have been counted already, or its timestamp cannot be believed.
    is_exact_repeat: bool  # Whether it has the very pixels of the source's last frame.
    always_ignored: tuple[str, ...] = ()  # The causes in `view_ignore` whatever the schedule says.


def _on_scores(signals: Signals) -> Vote | None:
    """A high score is suspect, and weighs more if it is plainly so. A fixed view has its own incidents of the lens."""
    frame, judgement, settings = signals.frame, signals.judgement, signals.settings
    finding, suspicion = judgement.finding, judgement.suspicion
    rule = _view_rule(settings, SLOW_TO_FIRE) if finding else _share_rule(settings)
    if not suspicion:
        # Where notes will never be checked, an incident that is left over from before the view must still end.
        is_left_over = (
            finding and not frame.has_judged_note and (frame.note == "ignored" or finding.state == "learning")
        )
        return Vote("misaligned", False, rule) if is_left_over else None
    plainness = min(max(suspicion.excess / PLAIN_EXCESS, 0), 1)
    lightest, heaviest = VIEW_WEIGHTS if finding else SHARE_WEIGHTS
    weight = lightest + plainness * (heaviest - lightest)
    return Vote(suspicion.reason, suspicion.excess > 0, rule, judgement.is_flagged, weight, suspicion.diagnosis)


def _on_repeats(signals: Signals) -> Vote | None:
    """A repeated picture is suspect. A view also finds one that repeats all but a running clock."""
    look, frame, settings = signals.judgement.look, signals.frame, signals.settings
    if signals.is_late or not frame.pixel_digest:
        return None
    rule = Rule.in_a_row(settings.frozen_after_frames, REPEAT_SLACK)
    if look and (look.margins or not frame.has_judged_note or (look.is_repeat and not signals.is_exact_repeat)):
        patience = LIMITS.thrifty_patience if look.is_thrifty else 1
        rule = rule._replace(fire_s=patience * settings.frozen_after_s, must_be_unbroken=True)
        return None if look.is_repeat is None else Vote("frozen", look.is_repeat, rule)
    return Vote("frozen", signals.is_exact_repeat, rule)


def _on_unusable_input(signals: Signals) -> Vote:
    """A frame that is rejected, or lacks the note that it needs, is suspect."""
    frame, rule = signals.frame, _share_rule(signals.settings)
    return Vote("rejected", True, rule) if frame.rejection else Vote("unpaired", frame.note == "missing", rule)


SCORES, PICTURE = "scores", "picture"
# A source has at most one incident of each kind. A name is stored with its incidents, so it can never change.
KINDS: dict[str, Callable[[Signals], Vote | None]] = {
    SCORES: _on_scores,
    "repeats": _on_repeats,
    "unscored": _on_unusable_input,
}


def picture_votes(
    signals: Signals, incidents: Sequence[Incident], start: Callable[[], Incident]
) -> Iterator[tuple[Incident, Vote]]:
    """Vote on a fixed view's incidents about its picture, of which it has one for each fault.

    Whatever no open incident explains goes to the one that is rising, and `start` makes that if there is none.
    """
    if not (finding := signals.judgement.finding) or signals.is_late:
        return
    faults, settings = finding.faults, signals.settings
    gravest = faults[0].cause if faults else finding.ignored

    def vote(fault: Diagnosis | None, slowness: float = 1) -> Vote:
        reason = CAUSES[fault.cause].reason if fault else "noisy"
        return Vote(
            reason, bool(fault), _view_rule(settings, slowness), bool(faults), is_darkness=gravest == "too_dark"
        )

    fired = [each for each in incidents if each.fired_at]
    rising = next((each for each in incidents if not each.fired_at), None)
    for incident in fired:
        incident.meet(faults[0] if faults else None)
    unexplained = next((fault for fault in faults if not any(each.explains(fault) for each in fired)), None)
    for incident in fired:
        assert incident.diagnosis
        is_hidden = gravest and HIDING_ORDER.index(CAUSES[gravest].group) <= HIDING_ORDER.index(incident.group)
        cause = "moved" if incident.diagnosis.cause == "other_view" else incident.diagnosis.cause
        own = next(filter(incident.explains, faults), None)
        # Hours in which a fault is ignored do not mend it.
        if own or cause in signals.always_ignored or not (is_hidden or cause in settings.view_ignore):
            yield incident, vote(own)
    if unexplained:
        (rising := rising or start()).meet(unexplained)
    if rising:
        yield rising, vote(unexplained, SLOW_TO_FIRE if rising.group == "dirt" else 1)


def _share_rule(settings: Settings) -> Rule:
    return Rule(settings.alert_slack, settings.alert_limit)


def _view_rule(settings: Settings, slowness: float) -> Rule:
    seconds = settings.view_alert_s
    return Rule.in_a_row(settings.view_alert_frames, VIEW_SLACK, slowness * seconds, seconds)
