"""How many incidents a past period would have raised under other settings. Nothing is scored again, or published."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache

from pydantic import BaseModel

from wood_monitor.errors import WoodError
from wood_monitor.kafka.history import History, open_history, own_verdict
from wood_monitor.kafka.label_log import read_decisions
from wood_monitor.kafka.verdict_log import verdict_spans
from wood_monitor.messages import NO_MODEL, Rebaseline, Scores, Verdict
from wood_monitor.model.registry import folder_of_version
from wood_monitor.settings import Settings, changed
from wood_monitor.sources.fleet import Sources
from wood_monitor.sources.observation import Observation, Rejection
from wood_monitor.sources.threshold import Reference, References
from wood_monitor.stream.records import is_known_source
from wood_monitor.terminal import progress, warn
from wood_monitor.views.faults import CAUSES
from wood_monitor.views.finding import Finding
from wood_monitor.views.limits import LIMITS

TRIABLE = ("alert_limit", "alert_slack", "false_alarm_rate", "view_alert_frames", "view_alert_s")
CURRENT = "current"
OFFSETS_AT_ONCE = 50_000


class Tally(BaseModel):
    """How many incidents fired, and how many frames were flagged, for one source in one trial."""

    incidents: int = 0
    flagged: int = 0


class SourceBudget(BaseModel):
    """One source's number of replayed frames, how many of them had a score, and its tally for each trial by name."""

    frames: int = 0
    scored: int = 0
    settings: dict[str, Tally] = {}


class Budget(BaseModel):
    """The result of a replay: each source's tallies, and how many verdicts had to be skipped."""

    sources: dict[str, SourceBudget]
    skipped: dict[str, int]  # By the version of a model that is no longer at hand.


def trials_of(settings: Settings, changes: Sequence[str]) -> dict[str, Settings]:
    """Name the settings to compare: the current ones, and one set for each `--try` value in `changes`.

    With no changes given, it tries half and twice the current `alert_limit`. A tried value holds for every source.
    """
    trials = {CURRENT: settings}
    for change in changes or [f"alert_limit={settings.alert_limit * factor:g}" for factor in (0.5, 2)]:
        values = {name.strip(): value for name, _, value in (part.partition("=") for part in change.split(","))}
        if not set(values) <= set(TRIABLE):
            raise WoodError(f"--try {change}: expected NAME=VALUE, or several with commas, of {', '.join(TRIABLE)}")
        sources = {
            pattern: {name: value for name, value in own.items() if name not in values}
            for pattern, own in settings.sources.items()
        }
        trials[change] = changed(settings, values | {"sources": sources})
    return trials


def replay_period(settings: Settings, start: float, end: float, trials: Mapping[str, Settings]) -> Budget:
    """Replay Kafka's verdicts from `start` to `end` under each trial, and warn of what the replay cannot see."""
    folder = settings.model and settings.model_folder()

    @cache
    def references(version: str) -> References | None:
        if version == NO_MODEL or not folder:
            return References(None, {}) if version == NO_MODEL else None

        from wood_monitor.model.artifact import read_calibration

        return References(*found) if (found := read_calibration(folder_of_version(folder, version), version)) else None

    with open_history(settings) as history:
        planned = [
            each for each in read_decisions(history, settings) if isinstance(each, Rebaseline) and not each.undone_at
        ]
        rebaselines = [each for each in planned if each.at.timestamp() >= start]
        found = replay(verdicts_between(history, settings, start, end), rebaselines, trials, references)
    if earlier := sorted({each.source for each in planned if each not in rebaselines} & found.sources.keys()):
        warn(f"{', '.join(earlier)}: rebaselined before the period, which the replay cannot see; it may count too many")
    for version, count in found.skipped.items():
        warn(f"skipped {count:,} verdicts of the model {version}, which is not in {folder or '--model'}")
    return found


def verdicts_between(history: History, settings: Settings, start: float, end: float) -> Iterator[tuple[float, Verdict]]:
    """Yield this monitor's verdicts of a period with their times, in order, reading one slice of time at once."""
    starts = verdict_spans(history, settings, start)
    slices = 1 + sum(map(len, starts.values())) // OFFSETS_AT_ONCE
    firsts = (next(history.read(partition, span), None) for partition, span in starts.items())
    start = min((record.time for record in firsts if record), default=start)
    for number in progress(range(1, slices + 1), slices, "Replaying"):
        ends = verdict_spans(history, settings, start + (end - start) * number / slices)
        records = [
            record
            for partition, span in starts.items()
            for record in history.read(partition, range(span.start, ends[partition].start))
        ]
        own = [(record.time, verdict) for record in records if (verdict := own_verdict(record, settings))]
        yield from sorted(own, key=lambda each: each[1].time.timestamp() if each[1].time else each[0])
        starts = ends


def replay(
    verdicts: Iterable[tuple[float, Verdict]],
    rebaselines: Sequence[Rebaseline],
    trials: Mapping[str, Settings],
    references: Callable[[str], References | None],
) -> Budget:
    """Put verdicts through the sources' rules under each trial's settings, and count incidents and flagged frames.

    `rebaselines` are the period's, the oldest first. Every source starts with no history.
    """
    fleets = {name: Sources(settings) for name, settings in trials.items()}
    budgets = defaultdict[str, SourceBudget](lambda: SourceBudget(settings={name: Tally() for name in trials}))
    due, skipped = deque(rebaselines), Counter[str]()
    for time, verdict in verdicts:
        while due and due[0].at.timestamp() <= time:
            source = due.popleft().source
            for sources in fleets.values():
                sources[source].is_rebaseline_due = True
        if not is_known_source(verdict.source, verdict.reason):
            continue
        if (of_model := references(verdict.model_version)) is None:
            skipped[verdict.model_version] += 1
            continue
        own = budgets[verdict.source]
        own.frames += 1
        own.scored += verdict.score is not None
        published_rate = next(iter(trials.values())).of(verdict.source).false_alarm_rate
        for name, tally in own.settings.items():
            rate = trials[name].of(verdict.source).false_alarm_rate
            frame = _observation_of(verdict, time, of_model.of(verdict.source, rate))
            if verdict.view in ("learning", "ready") and "content" in verdict.checked:
                frame.scores = _station_scores(verdict, of_model.of(verdict.source, published_rate))
            tried, alerts = fleets[name].step(frame, finding=_finding_of(verdict))
            tally.flagged += tried.status == "ood"
            tally.incidents += sum(alert.state == "firing" for alert in alerts)
    return Budget(sources=dict(sorted(budgets.items())), skipped=skipped)


def _observation_of(verdict: Verdict, published_at: float, reference: Reference) -> Observation:
    return Observation(
        id=verdict.id,
        source=verdict.source,
        time=verdict.time.timestamp() if verdict.time else published_at,
        note="missing" if verdict.status == "unpaired" else "present",
        model_version=verdict.model_version,
        reference=reference,
        rejection=Rejection("rejected", "") if verdict.status == "rejected" else None,
        scores=None if verdict.score is None else Scores("noisy", verdict.score),  # No reason is counted.
    )


def _station_scores(verdict: Verdict, reference: Reference) -> Scores:
    """On a fixed view, a verdict has only how far the pair's score was from its threshold."""
    return Scores("misaligned", (verdict.score or 0) + reference.threshold, verdict.p_ood, unchanged=True)


def _finding_of(verdict: Verdict) -> Finding | None:
    """What a fixed view made of the frame. No setting that can be tried would have changed its faults."""
    if verdict.view in (None, "undecided") and verdict.model_version != NO_MODEL:
        return None
    faults = (verdict.diagnosis,) if verdict.diagnosis and verdict.diagnosis.cause in CAUSES else ()
    is_note_checked = verdict.view == "ready" and not faults
    margin = -LIMITS.margin_scale if "content" in verdict.checked else verdict.score or 0
    return Finding(verdict.view, {"noisy": margin}, faults, verdict.score if is_note_checked else None)
