"""Verdicts for a manifest, with no server."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from wood_monitor.data.manifest import Row
from wood_monitor.messages import DEFAULT_SOURCE, Status, Verdict
from wood_monitor.model.encoders.cpu_threads import batch_threads
from wood_monitor.model.inputs.decoding import on_decoder_threads
from wood_monitor.model.loading import load_scorer
from wood_monitor.output_files import replacing
from wood_monitor.settings import Settings
from wood_monitor.sources.inspection import BATCHES_AT_ONCE, DecodedPair, Inspector
from wood_monitor.terminal import in_batches


class FileScorer:
    """Gives each of a manifest's rows the verdict that the daemon would give it as its source's first frame."""

    def __init__(self, settings: Settings, is_note_optional: bool = False) -> None:
        self._inspector = Inspector(load_scorer(settings), settings)
        self.batch_size, self._is_optional = self._inspector.batch_size, is_note_optional

    def verdicts(self, batches: Iterable[Sequence[Row]]) -> Iterator[Verdict]:
        """Yield a verdict for each row, in order, while up to BATCHES_AT_ONCE batches are scored."""
        running: deque[Future[list[Verdict]]] = deque()
        for batch in batches:
            running.append(batch_threads().submit(self._verdicts_for, batch))
            if len(running) == BATCHES_AT_ONCE:
                yield from running.popleft().result()
        for last in running:
            yield from last.result()

    def _verdicts_for(self, rows: Sequence[Row]) -> list[Verdict]:
        def pair_of(row: Row) -> DecodedPair:
            has_view = self._inspector.untouched.has_seed(row.source or DEFAULT_SOURCE)
            return self._inspector.pair_of(replace(row, time=None), has_view, self._is_optional)

        return self._inspector.first_verdicts(on_decoder_threads(pair_of, rows))


def score_rows(rows: Sequence[Row], settings: Settings, out: Path) -> Counter[Status]:
    """Write one verdict for each row, in order."""
    scorer, counts = FileScorer(settings), Counter[Status]()
    with replacing(out) as file:
        for verdict in scorer.verdicts(in_batches(rows, scorer.batch_size, "Scoring")):
            counts[verdict.status] += 1
            file.write(verdict.model_dump_json().encode() + b"\n")
    return counts
