"""Recent and labelled pairs, read back from Kafka by the positions in their verdicts."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from wood_monitor.data.image_store import ImageStore
from wood_monitor.data.manifest import Row
from wood_monitor.data.spool import Spool, Spooled
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.kafka.alert_log import incidents_in
from wood_monitor.kafka.clients import check_not_hidden
from wood_monitor.kafka.history import History, open_history, own_verdict
from wood_monitor.kafka.label_log import read_decisions
from wood_monitor.kafka.labelled_pairs import read_kept_pairs
from wood_monitor.messages import Label, Position, Rebaseline
from wood_monitor.settings import Settings
from wood_monitor.stream.join import Pair
from wood_monitor.stream.records import Frame, note_state, parse_frame, parse_report
from wood_monitor.terminal import warn
from wood_trainer.retraining.labelled import keep_labelled
from wood_trainer.retraining.selection import ScoredVerdict, changes_first, select

MAX_SCANNED_OFFSETS = 200_000
SCANNED_AT_ONCE = 1000
GONE = "removed by retention"
NO_NOTES = "from a source with no notes"


class Traffic(NamedTuple):
    """A sample of recent pairs that count as normal, and how many were left out for each cause."""

    sample: list[tuple[float, Row]]  # Each with the time of its verdict.
    left_out: Counter[str]


def collect(settings: Settings, labelled_folder: Path, without_notes: bool = False) -> Traffic:
    """Sample recent normal traffic from Kafka, and bring the copies in `labelled_folder` up to date.

    Frames that have no note are sampled only if `without_notes`.
    """
    since = time.time() - 86_400 * settings.retrain_days
    with open_history(settings) as history:
        for topic in (settings.topics[role] for role in ("verdicts", "alerts", "frames")):
            if not history.has(topic):
                remedy = "use the monitor's settings, and start it first"
                raise WoodError(f"there is no topic {topic}, or no right to read it; {remedy}")
        decisions = read_decisions(history, settings)
        labels = [decision for decision in decisions if isinstance(decision, Label)]
        verdicts = list(_recent_verdicts(history, settings, since))
        # After the verdicts, so that no incident which began meanwhile is missed.
        incidents = incidents_in(history.read_all(settings.topics["alerts"]), settings)
        noted = [verdict for verdict in verdicts if without_notes or settings.of(verdict.source).notes]
        usable, left_out = select(noted, [*incidents, *decisions], {label.frame for label in labels}, settings)
        left_out += Counter({NO_NOTES: len(verdicts) - len(noted)})

        fetcher = _Fetcher(history, settings, left_out, without_notes)
        changes = [each for each in decisions if isinstance(each, Rebaseline) and each.at.timestamp() > since]
        chosen = changes_first(fetcher.still_held(usable), changes)[: settings.retrain_max_pairs]
        rows = fetcher.fetch(chosen)
        unused = Counter[str]()
        keep_labelled(labelled_folder, decisions, _Fetcher(history, settings, unused, without_notes).fetch_labelled)
        left_out.update({f"labelled, but {cause}": count for cause, count in unused.items()})
    if left_out[GONE]:
        warn(f"Kafka's retention has removed the frame or report of {left_out[GONE]:,} pairs; keep them for longer")
    if chosen and not rows and (causes := sorted(fetcher.problems)):
        raise WoodError(f"none of the sampled pairs can be read ({', '.join(causes)}); use the monitor's settings")
    return Traffic([(verdict.time, rows[verdict.frame]) for verdict in chosen if verdict.frame in rows], left_out)


def _recent_verdicts(history: History, settings: Settings, since: float) -> Iterator[ScoredVerdict]:
    """Of a long period, evenly spaced stretches."""
    spans = history.spans(settings.topics["verdicts"], since)
    stride = SCANNED_AT_ONCE * math.ceil((1 + sum(map(len, spans.values()))) / MAX_SCANNED_OFFSETS)
    for partition, span in spans.items():
        for start in span[::stride]:
            for record in history.read(partition, range(start, min(start + SCANNED_AT_ONCE, span.stop))):
                verdict = own_verdict(record, settings)
                if verdict and verdict.frame and verdict.score is not None and verdict.threshold is not None:
                    excess, taken = verdict.score - verdict.threshold, verdict.time
                    yield ScoredVerdict(
                        verdict.id,
                        verdict.source,
                        record.time,
                        excess,
                        verdict.frame,
                        verdict.report,
                        taken,
                        verdict.image_digest,
                    )


class _Fetcher:
    """Counts what it cannot provide in `left_out`."""

    def __init__(self, history: History, settings: Settings, left_out: Counter[str], without_notes: bool) -> None:
        self._without_notes = without_notes
        self.problems: set[str] = set()
        self._spool = Spool()
        self._history, self._settings, self._left_out = history, settings, left_out
        self._store = ImageStore(settings)

    def still_held(self, verdicts: Sequence[ScoredVerdict]) -> list[ScoredVerdict]:
        held = {
            partition: span
            for role in ("frames", "reports")
            for partition, span in self._history.spans(self._settings.topics[role]).items()
        }

        def is_held(at: Position | None) -> bool:
            return at is None or at.offset in held.get((at.topic, at.partition), ())

        found = [verdict for verdict in verdicts if is_held(verdict.frame) and is_held(verdict.report)]
        self._left_out += Counter({GONE: len(verdicts) - len(found)})
        return found

    def fetch_labelled(self, labels: Sequence[Label]) -> dict[Position, Row]:
        """From the copies that were made as they were labelled, or else from the frames and reports."""
        if any(label.pair for label in labels):
            check_not_hidden(self._settings, self._settings.labelled_pairs)
        rows, unseen = {}, {label.frame: label for label in labels}
        for label, kept in read_kept_pairs(self._history, labels):
            unseen.pop(label.frame, None)
            text = kept.text if self._settings.of(label.source).notes else None
            if text is not None or self._without_notes:
                image = self._spool.add(kept.image)
                row = Row(str(label.frame), label.id, image, text or "", label.source, has_text=text is not None)
                rows[label.frame] = row
            else:
                self._left_out[NO_NOTES] += 1
        return rows | self.fetch(list(unseen.values()))

    def fetch(self, wanted: Sequence[ScoredVerdict | Label]) -> dict[Position, Row]:
        unseen, rows = {each.frame: each for each in wanted}, {}
        records = self._history.at({each.report for each in wanted if each.report})
        reports = {record.position: parse_report(record, self._settings) for record in records}
        for record in self._history.at(list(unseen)):
            known = unseen[record.position]
            if known.report and known.report not in reports:
                continue
            del unseen[record.position]
            try:
                pair = Pair(parse_frame(record, self._settings), reports[known.report] if known.report else None)
                if (row := self._row(pair, known)).has_text or self._without_notes:
                    rows[record.position] = row
                else:
                    self._left_out[NO_NOTES] += 1
            except UnreadableError as problem:
                self.problems.add(problem.cause)
                self._left_out[f"unreadable ({problem.cause})"] += 1
        self._left_out += Counter({GONE: len(unseen)})
        return rows

    def _row(self, pair: Pair, known: ScoredVerdict | Label) -> Row:
        frame, report = pair.frame, pair.report
        if problem := frame.problem or (report and report.problem):
            raise problem
        note = note_state(frame.note_need, pair.text)
        # A topic that was made anew has other records at the same positions.
        if frame.id != known.id or note == "missing" or (report and report.key != frame.key):
            raise UnreadableError("other_record", "the record is not the one that was scored")
        image = self._spool.add(self._store.image_of(frame, known.image_digest))
        return as_row(frame, image, pair.text if note == "present" else None)


def as_row(frame: Frame, image: Spooled, text: str | None) -> Row:
    """A frame from Kafka as a manifest would give it."""
    return Row(
        str(frame.position), frame.id, image, text or "", frame.source, time=frame.time, has_text=text is not None
    )
