"""Recorded pairs through the daemon's rules, in the order of their time, with no server."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from wood_monitor.data.manifest import Row
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.messages import Alert
from wood_monitor.model.inputs.decoding import on_decoder_threads
from wood_monitor.output_files import replacing
from wood_monitor.settings import Settings
from wood_monitor.sources.inspection import Inspector, numpy_on_one_thread
from wood_monitor.stream.records import MAX_NAME_CHARACTERS
from wood_monitor.terminal import in_batches, warn


def replay_rows(
    rows: Sequence[Row], settings: Settings, out: Path, cache: Path | None
) -> tuple[Counter[str], list[Alert]]:
    """Write each verdict, and the alerts that its frame raised. Return the statuses, and the incidents."""
    timed = in_order_of_time(rows)
    statuses, incidents = Counter[str](), dict[str, Alert]()
    with numpy_on_one_thread(), ExitStack() as parts:
        scorer = None
        if settings.model:  # Only a model needs torch, which is slow to import.
            from wood_monitor.model.cache import CachedEncoder
            from wood_monitor.model.loading import load_scorer
            from wood_monitor.model.scorer import Scorer

            scorer = load_scorer(settings)
            if cache:
                encoder = parts.enter_context(closing(CachedEncoder(scorer.backbone, cache)))
                scorer = Scorer(scorer.model, settings.batch_size, encoder)
        inspector = Inspector(scorer, settings)
        batches = in_batches(timed, inspector.batch_size, "Replaying")
        pairs = (pair for batch in batches for pair in on_decoder_threads(inspector.pair_of, batch))
        file = parts.enter_context(replacing(out))
        for verdict, alerts in inspector.play(pairs, inspector.sources()):
            file.writelines(message.model_dump_json().encode() + b"\n" for message in (verdict, *alerts))
            statuses[verdict.status] += 1
            incidents |= {alert.incident_id: alert for alert in alerts}
    return statuses, list(incidents.values())


def in_order_of_time(rows: Sequence[Row]) -> list[Row]:
    """Give every row a time, and sort them by it. If none has one, each source's rows are a second apart.

    A row that cannot be read at all follows the one before it.
    """
    if wrong := next((row for row in rows if row.time_problem), None):
        raise WoodError(f"{wrong.place} of the manifest: {wrong.time_problem}")
    if wrong := next((row for row in rows if len(row.source) > MAX_NAME_CHARACTERS), None):
        raise WoodError(f"{wrong.place} of the manifest: its source is over {MAX_NAME_CHARACTERS} characters")
    times = [row.time for row in rows if row.time is not None]
    if not times:
        warn("the manifest has no `time`, so each source's rows are taken to be one second apart")
        seconds = defaultdict[str, Iterator[int]](itertools.count)
        return sorted((replace(row, time=next(seconds[row.source])) for row in rows), key=attrgetter("time"))
    timed, time = [], times[0]
    for row in rows:
        if row.time is not None:
            time = row.time
        elif not isinstance(row.image, UnreadableError):
            raise WoodError(f"{row.place} of the manifest has no `time`, though other rows have one")
        timed.append(replace(row, time=time))
    return sorted(timed, key=attrgetter("time"))
