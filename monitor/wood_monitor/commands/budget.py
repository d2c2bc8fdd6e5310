"""How many incidents a past period would have raised under other settings. Nothing is scored again, or published."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache

from pydantic import BaseModel

from wood_monitor.errors import WoodError
from wood_monitor.kafka.history import History, open_history, own_verdict
from wood_monitor.kafka.label_log import read_decisions
from wood_monitor.kafka.verdict_log import verdict_spans
from wood_monitor.messages import Rebaseline, Verdict
from wood_monitor.model.registry import folder_of_version
from wood_monitor.settings import Settings, changed
from wood_monitor.sources.cusum import Observation
from wood_monitor.sources.learning import Learner, Memory
from wood_monitor.sources.record import SourceRecord
from wood_monitor.sources.threshold import Reference
from wood_monitor.stream.records import is_known_source
from wood_monitor.terminal import progress, warn

TRIABLE = ("alert_limit", "alert_slack", "false_alarm_rate")
CURRENT = "current"
# A source's verdicts are counted this many at a time, which moves an alert by at most as many frames.
BATCH = 16
OFFSETS_AT_ONCE = 50_000


class Tally(BaseModel):
    incidents: int = 0
    flagged: int = 0


class SourceBudget(BaseModel):
    frames: int = 0
    settings: dict[str, Tally] = {}


class Budget(BaseModel):
    sources: dict[str, SourceBudget]
    skipped: dict[str, int]  # By the version of a model that is no longer at hand.


def trials_of(settings: Settings, changes: Sequence[str]) -> dict[str, Settings]:
    """With no changes given, half and twice the current limit."""
    trials = {CURRENT: settings}
    for change in changes or [f"alert_limit={settings.alert_limit * factor:g}" for factor in (0.5, 2)]:
        values = {name.strip(): value for name, _, value in (part.partition("=") for part in change.split(","))}
        if not set(values) <= set(TRIABLE):
            raise WoodError(f"--try {change}: expected NAME=VALUE, or several with commas, of {', '.join(TRIABLE)}")
        trials[change] = changed(settings, values)
    return trials


def replay_period(settings: Settings, start: float, end: float, trials: Mapping[str, Settings]) -> Budget:
    folder = settings.model_folder()

    @cache
    def reference_scores(version: str) -> list[float] | None:
        from wood_monitor.model.artifact import read_reference_scores

        return read_reference_scores(folder_of_version(folder, version), version)

    with open_history(settings) as history:
        planned = [each for each in read_decisions(history, settings) if isinstance(each, Rebaseline)]
        rebaselines = [each for each in planned if each.at.timestamp() >= start]
        found = replay(verdicts_between(history, settings, start, end), rebaselines, trials, reference_scores)
    if earlier := sorted({each.source for each in planned if each not in rebaselines} & found.sources.keys()):
        warn(f"{', '.join(earlier)}: rebaselined before the period, which the replay cannot see; it may count too many")
    for version, count in found.skipped.items():
        warn(f"skipped {count:,} verdicts of the model {version}, which is not in {folder}")
    return found


def verdicts_between(history: History, settings: Settings, start: float, end: float) -> Iterator[tuple[float, Verdict]]:
    """With their times, in order. One slice of time is in memory at once."""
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
        for record in sorted(records, key=lambda record: record.time):
            if verdict := own_verdict(record, settings):
                yield record.time, verdict
        starts = ends


def replay(
    verdicts: Iterable[tuple[float, Verdict]],
    rebaselines: Sequence[Rebaseline],
    trials: Mapping[str, Settings],
    reference_scores: Callable[[str], Sequence[float] | None],
) -> Budget:
    """`rebaselines` are the period's, the oldest first. Every source starts with no history."""
    runs = {name: _Run(settings) for name, settings in trials.items()}
    frames, skipped = Counter[str](), Counter[str]()
    for batch in _batches(verdicts, rebaselines):
        if isinstance(batch, Rebaseline):
            for run in runs.values():
                run.records[batch.source].rebaseline_due = True
        elif (scores := reference_scores(batch[0].model_version)) is None:
            skipped[batch[0].model_version] += len(batch)
        else:
            frames[batch[0].source] += len(batch)
            for run in runs.values():
                run.count(batch, scores)
    sources = {
        source: SourceBudget(frames=frames[source], settings={name: run.tallies[source] for name, run in runs.items()})
        for source in sorted(frames)
    }
    return Budget(sources=sources, skipped=skipped)


class _Run:
    """The daemon's own rules, with their state in memory."""

    def __init__(self, settings: Settings) -> None:
        self.records = defaultdict[str, SourceRecord](SourceRecord)
        self.tallies = defaultdict[str, Tally](Tally)
        self._settings = settings
        self._learners: dict[str, Learner] = {}
        self._memories = defaultdict[tuple[str, str], Memory](Memory)

    def count(self, verdicts: Sequence[Verdict], scores: Sequence[float]) -> None:
        """`scores` are the reference's."""
        source, version, now = verdicts[0].source, verdicts[0].model_version, datetime.now(UTC)
        if version not in self._learners:
            reference = Reference.from_scores(scores, self._settings.false_alarm_rate)
            self._learners[version] = Learner(reference, self._settings)
        learner, memory = self._learners[version], self._memories[version, source]
        threshold = learner.reference(memory).threshold + memory.drift.offset
        # Only incidents are counted, so their reasons need not be right.
        batch = [
            Observation("", each.score, each.score is not None and each.score > threshold, "noisy") for each in verdicts
        ]
        self._memories[version, source], steps = learner.learn(self.records[source], memory, batch, now)
        self.tallies[source].flagged += sum(observation.flagged for observation in batch)
        self.tallies[source].incidents += sum(bool(after.fired_at and not before.fired_at) for before, after in steps)


def _batches(
    verdicts: Iterable[tuple[float, Verdict]], rebaselines: Sequence[Rebaseline]
) -> Iterator[list[Verdict] | Rebaseline]:
    """Each is of one source and one model. A rebaseline comes in its place among its source's."""
    due, batches = list(rebaselines), defaultdict[str, list[Verdict]](list)
    for time, verdict in verdicts:
        while due and due[0].at.timestamp() <= time:
            yield from filter(None, [batches.pop(due[0].source, []), due.pop(0)])
        if not is_known_source(verdict.source, verdict.reason):
            continue
        batch = batches[verdict.source]
        if batch and (len(batch) == BATCH or batch[0].model_version != verdict.model_version):
            yield batches.pop(verdict.source)
        batches[verdict.source].append(verdict)
    yield from batches.values()
