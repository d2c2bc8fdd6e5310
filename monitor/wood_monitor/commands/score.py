"""Verdicts for a manifest, with no server."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

from wood_monitor.data.manifest import Row
from wood_monitor.errors import UnreadableError
from wood_monitor.messages import DEFAULT_SOURCE, Status, Verdict
from wood_monitor.model.encoders.cpu_threads import batch_threads
from wood_monitor.model.inputs.decoding import decode_each
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.model.scorer import BATCHES_AT_ONCE, load_scorer
from wood_monitor.settings import Settings
from wood_monitor.sources.inspection import DecodedPair, Inspector
from wood_monitor.sources.observation import Observation
from wood_monitor.sources.threshold import Threshold
from wood_monitor.stream.records import note_need, note_state
from wood_monitor.terminal import in_batches


class FileScorer:
    """Gives verdicts for a manifest's rows, at the model's reference threshold and with no state for a source."""

    def __init__(self, settings: Settings) -> None:
        self._inspector, self._settings = Inspector(load_scorer(settings), settings), settings
        self.batch_size = self._inspector.scorer.batch_size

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
        frames = inspect_rows([replace(row, time=None) for row in rows], self._inspector, self._settings)
        return [frame.verdict(frame.scores, Threshold(frame.reference.threshold, "reference")) for frame in frames]


def score_rows(rows: Sequence[Row], settings: Settings, out: Path) -> Counter[Status]:
    """Write one verdict for each row, in order."""
    scorer, counts = FileScorer(settings), Counter[Status]()
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w", encoding="utf-8") as file:
        for verdict in scorer.verdicts(in_batches(rows, scorer.batch_size, "Scoring")):
            counts[verdict.status] += 1
            file.write(verdict.model_dump_json() + "\n")
    return counts


def inspect_rows(rows: Sequence[Row], inspector: Inspector, settings: Settings, *hints: Any) -> list[Observation]:
    """Read, decode and score a batch of rows. An unreadable row's problem names its place in the manifest.

    The `hints` are the further arguments of `Inspector.inspect`.
    """

    view_pixels: dict[int, Pixels | None] = {}

    def decode(row: Row) -> Pixels:
        image, source = row.read_image(), row.source or DEFAULT_SOURCE
        scaling = source, settings.of(source).pixel_range
        view_pixels[id(row)] = inspector.scorer.backbone.decode_for_view(image, *scaling) if hints else None
        return inspector.scorer.decode(image, *scaling)

    pairs = []
    for row, decoded in zip(rows, decode_each(decode, rows), strict=True):
        if isinstance(decoded, UnreadableError):
            decoded = UnreadableError(decoded.cause, f"{row.place}: {decoded.detail}")
        source, text = row.source or DEFAULT_SOURCE, row.text if row.has_text else None
        note = note_state(note_need(settings.of(source)), text)
        pairs.append(DecodedPair(decoded, source, row.time, note, text, {"id": row.id}, view_pixels.get(id(row))))
    return inspector.inspect(pairs, *hints)
