"""Pairs for a first model, straight from the input topics, since nothing has given verdicts yet."""

import math
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from wood_monitor.data.grouping import grouped, in_turns
from wood_monitor.data.image_store import ImageStore
from wood_monitor.data.manifest import Row
from wood_monitor.data.spool import Spool, Spooled
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.kafka.alert_log import incidents_in
from wood_monitor.kafka.history import History, open_history
from wood_monitor.kafka.label_log import read_decisions
from wood_monitor.messages import Label, Position
from wood_monitor.settings import Settings
from wood_monitor.stream.join import Pair
from wood_monitor.stream.join_state import JoinState
from wood_monitor.stream.records import Frame, parse_frame, parse_report
from wood_monitor.terminal import progress, warn
from wood_trainer.retraining.report import print_counts
from wood_trainer.retraining.selection import scrambled, troubled_periods
from wood_trainer.retraining.traffic import as_row

# Some offsets hold no usable frame, and a quiet source needs more than its share of the draws.
DRAWS_FOR_EACH_PAIR = 2


def sample_topics(settings: Settings, since: float) -> tuple[list[Row], Counter[str]]:
    """Sample up to `retrain_max_pairs` frames from `since` on, each with its note if it has one, oldest first.

    Also return how many were left out for each cause.
    """
    left_out = Counter[str]()
    with open_history(settings) as history:
        if not history.has(topic := settings.topics["frames"]):
            raise WoodError(f"there is no topic {topic}, or no right to read it; check --prefix, or send some frames")
        found = list(_draw_frames(history, settings, since, left_out))
        pairs = _pair(history, settings, [frame for frame, _ in found])
    images = {frame.position: image for frame, image in found}
    _warn_of_unpaired(pairs := _without_lost_notes(pairs, left_out), settings)
    usable = [
        as_row(pair.frame, images[pair.frame.position], pair.text if settings.of(pair.frame.source).notes else None)
        for pair in pairs
    ]
    queues = grouped(sorted(usable, key=lambda row: scrambled(row.place)), lambda row: row.source)
    rows = sorted(in_turns(queues.values())[: settings.retrain_max_pairs], key=lambda row: (row.time, row.place))
    print_counts("Frames", Counter(f"from {row.source}{'' if row.has_text else ' with no note'}" for row in rows))
    print_counts("Left out", left_out)
    return rows, left_out


def _draw_frames(
    history: History, settings: Settings, since: float, left_out: Counter[str]
) -> Iterator[tuple[Frame, Spooled]]:
    """Yield readable frames that are not known to be faulty, with their images set aside."""
    decisions = read_decisions(history, settings)
    troubled = troubled_periods([*incidents_in(history.read_all(settings.topics["alerts"]), settings), *decisions])
    labels = {each.frame: each.label for each in decisions if isinstance(each, Label)}
    spool, store = Spool(), ImageStore(settings)
    positions = _draw_positions(history, settings, since)
    for record in progress(history.at(positions), len(positions), "Reading frames"):
        frame = parse_frame(record, settings)
        try:
            if frame.problem:
                raise frame.problem
            if frame.time < since:  # A file that was sent late, with its own times.
                left_out["from before the period"] += 1
            elif labels.get(frame.position) == "ood":
                left_out["labelled ood"] += 1
            elif any(start <= frame.time <= end for start, end in troubled[frame.source]):
                left_out["during an incident"] += 1
            else:
                yield replace(frame, image=b""), spool.add(store.image_of(frame))
        except UnreadableError as problem:
            left_out[f"unreadable ({problem.cause})"] += 1


def _draw_positions(history: History, settings: Settings, since: float) -> list[Position]:
    """At random, since an even stride could meet only one of the cameras that take turns in a partition."""
    spans = history.spans(topic := settings.topics["frames"], since)
    share = min(1, DRAWS_FOR_EACH_PAIR * settings.retrain_max_pairs / max(1, sum(map(len, spans.values()))))
    return [
        Position(topic=topic, partition=partition.partition, offset=offset)
        for partition, span in spans.items()
        for offset in random.Random(partition.partition).sample(span, math.ceil(share * len(span)))
    ]


def _pair(history: History, settings: Settings, frames: Sequence[Frame]) -> list[Pair]:
    """Through the daemon's own join, so that the model learns the pairs that it will be given."""
    topic, now = settings.topics["reports"], time.time()
    partitions = [each.partition for each in history.spans(topic)] or [0]
    join = JoinState(dict.fromkeys(frame.position.partition for frame in frames), partitions, settings).join
    pairs, keys = [], set()
    for frame in frames:
        if frame.text is None and settings.of(frame.source).notes:
            join.add_frame(frame, now)
            keys.add(frame.key)
        else:
            pairs.append(Pair(frame))
    if not keys:
        return pairs
    for watermark in join.frame_watermarks.values():
        watermark.advance_to(now)
    for partition, span in history.spans(topic, join.reports_needed_from()).items():
        for record in history.read(partition, span):
            if (report := parse_report(record, settings)).key in keys:
                join.add_report(report, now)
    for watermark in join.report_watermarks.values():
        watermark.advance_to(math.inf)
    return pairs + join.take_settled()


def _without_lost_notes(pairs: Sequence[Pair], left_out: Counter[str]) -> list[Pair]:
    """Where a source has notes, a frame that lacks one is not normal. Where it has none at all, it is."""
    noted = {pair.frame.source for pair in pairs if pair.report or pair.text is not None}
    kept = []
    for pair in pairs:
        if pair.report and pair.report.problem:
            left_out[f"with an unreadable report ({pair.report.problem.cause})"] += 1
        elif pair.text is None and pair.frame.source in noted and pair.frame.note_need != "optional":
            left_out["unpaired"] += 1
        else:
            kept.append(pair)
    return kept


def _warn_of_unpaired(pairs: Sequence[Pair], settings: Settings) -> None:
    lacking = {pair.frame.source for pair in pairs if pair.text is None and pair.frame.note_need != "optional"}
    if sources := sorted(source for source in lacking if settings.of(source).notes):
        warn(
            f"no frame of {', '.join(sources)} has a note, so `run` will call them unpaired; "
            "set `notes: false`, or ask `wood-monitor doctor` why they do not pair"
        )
