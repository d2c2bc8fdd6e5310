"""Which unlabelled verdicts count as normal traffic. docs/retraining.md gives the reasons."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from wood_monitor.data.grouping import grouped, in_turns
from wood_monitor.messages import Alert, Decision, Position, Rebaseline
from wood_monitor.settings import Settings

# A fault may have begun a little before the first frame that counted towards its incident.
INCIDENT_LEAD_S = 7
# In standard deviations.
CHANCE = 2
# This many pairs from after a rebaseline come first, so that the challenger learns the change.
PAIRS_OF_A_CHANGE = 200

Trouble = Alert | Decision
SOURCE = attrgetter("source")


class ScoredVerdict(NamedTuple):
    """What selection needs of a verdict. `time` is the verdict's own, and `excess` its score less its threshold.

    `taken` is the frame's time, which incidents go by. An operator's decisions go by the other.
    """

    id: str
    source: str
    time: float
    excess: float
    frame: Position
    report: Position | None
    taken: datetime | None = None
    image_digest: str | None = None


def select(
    verdicts: Sequence[ScoredVerdict], incidents: Iterable[Trouble], labelled: Collection[Position], settings: Settings
) -> tuple[list[ScoredVerdict], Counter[str]]:
    """Choose the unlabelled verdicts that count as normal traffic, with the sources taking turns.

    Also return how many were left out for each cause.
    """
    unlabelled = [verdict for verdict in verdicts if verdict.frame not in labelled]
    calm = _outside(incidents, unlabelled)
    sound = _of_sound_sources(calm, settings.false_alarm_rate + settings.alert_slack)
    # For each source, since a small one gets an equal turn. Then for all, since chance forgives a small one much.
    usable = [
        each
        for own in grouped(sound, SOURCE).values()
        for each in _without_excess_flags(own, settings.false_alarm_rate)
    ]
    usable = _without_excess_flags(usable, settings.false_alarm_rate)
    left_out = {
        "during an incident": len(unlabelled) - len(calm),
        "from a source with too many flags": len(calm) - len(sound),
        "flagged beyond the false-alarm rate": len(sound) - len(usable),
    }
    return _in_turns(usable), +Counter(left_out)


def changes_first(usable: Sequence[ScoredVerdict], rebaselines: Iterable[Rebaseline]) -> list[ScoredVerdict]:
    """Move to the front up to PAIRS_OF_A_CHANGE verdicts from after each source's latest rebaseline.

    `rebaselines` must be the oldest first. The sources that have one take turns.
    """
    changed_at = {change.source: change.at.timestamp() for change in rebaselines if not change.undone_at}
    changed = [verdict for verdict in usable if verdict.time > changed_at.get(verdict.source, math.inf)]
    first = _in_turns(verdict for own in grouped(changed, SOURCE).values() for verdict in own[:PAIRS_OF_A_CHANGE])
    return list(dict.fromkeys([*first, *usable]))


def scrambled(name: object) -> bytes:
    """A hash of `name`, for an order that looks random and is the same in every run."""
    return hashlib.sha256(str(name).encode()).digest()


def troubled_periods(incidents: Iterable[Trouble]) -> defaultdict[str, list[tuple[float, float]]]:
    """The start and end of each source's incidents about its frames, and of its rebaselines that were undone."""
    periods = defaultdict(list)
    for alert in incidents:
        if isinstance(alert, Rebaseline) and alert.undone_at:
            periods[alert.source].append((alert.at.timestamp(), alert.undone_at.timestamp() + INCIDENT_LEAD_S))
        elif isinstance(alert, Alert) and alert.reason != "silent":
            end = alert.resolved_at.timestamp() if alert.resolved_at else math.inf
            periods[alert.source].append((alert.started_at.timestamp() - INCIDENT_LEAD_S, end))
    return periods


def _outside(incidents: Iterable[Trouble], verdicts: Sequence[ScoredVerdict]) -> list[ScoredVerdict]:
    periods = troubled_periods(incidents)

    def is_calm(verdict: ScoredVerdict) -> bool:
        times = [verdict.time, *([verdict.taken.timestamp()] if verdict.taken else [])]
        return not any(start <= time <= end for start, end in periods[verdict.source] for time in times)

    return list(filter(is_calm, verdicts))


def _of_sound_sources(verdicts: Sequence[ScoredVerdict], highest_share: float) -> list[ScoredVerdict]:
    """An incident may not have fired yet, or be older than the alerts that Kafka still holds."""
    counts = Counter(verdict.source for verdict in verdicts)
    flags = Counter(verdict.source for verdict in verdicts if verdict.excess > 0)
    return [each for each in verdicts if flags[each.source] <= _most_by_chance(highest_share * counts[each.source])]


def _without_excess_flags(verdicts: Sequence[ScoredVerdict], false_alarm_rate: float) -> list[ScoredVerdict]:
    """False alarms stay in, or each model would be narrower than the last. Any more flags are taken for faults."""
    accepted = [verdict for verdict in verdicts if verdict.excess <= 0]
    flagged = sorted((verdict for verdict in verdicts if verdict.excess > 0), key=lambda verdict: verdict.excess)
    return accepted + flagged[: int(_most_by_chance(len(accepted) * false_alarm_rate / (1 - false_alarm_rate)))]


def _most_by_chance(expected: float) -> float:
    return expected + CHANCE * math.sqrt(expected)


def _in_turns(verdicts: Iterable[ScoredVerdict]) -> list[ScoredVerdict]:
    return in_turns(grouped(sorted(verdicts, key=lambda verdict: scrambled(verdict.frame)), SOURCE).values())
