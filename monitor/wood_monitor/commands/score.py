"""Verdicts for a manifest, with no server."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from wood_monitor.data.manifest import Row
from wood_monitor.errors import UnreadableError
from wood_monitor.messages import DEFAULT_SOURCE, Status, Verdict
from wood_monitor.model.encoders.cpu_threads import batch_threads
from wood_monitor.model.inputs.decoding import decode_each
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.model.scorer import BATCHES_AT_ONCE, Scorer, load_scorer
from wood_monitor.settings import Settings
from wood_monitor.sources.inspection import DecodedPair, Inspector
from wood_monitor.stream.records import note_need, note_state
from wood_monitor.terminal import in_batches


class FileScorer:
    """Gives each of a manifest's rows the verdict that the daemon would give it as its source's first frame."""

    def __init__(self, settings: Settings, is_note_optional: bool = False) -> None:
        self._inspector, self._settings = Inspector(load_scorer(settings), settings), settings
        self.batch_size, self._is_optional = self._inspector.scorer.batch_size, is_note_optional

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
        inspector, timeless = self._inspector, [replace(row, time=None) for row in rows]
        pairs = decode_rows(timeless, inspector.scorer, self._settings, inspector.untouched.has_seed, self._is_optional)
        return inspector.first_verdicts(pairs)


def score_rows(rows: Sequence[Row], settings: Settings, out: Path) -> Counter[Status]:
    """Write one verdict for each row, in order."""
    scorer, counts = FileScorer(settings), Counter[Status]()
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w", encoding="utf-8") as file:
        for verdict in scorer.verdicts(in_batches(rows, scorer.batch_size, "Scoring")):
            counts[verdict.status] += 1
            file.write(verdict.model_dump_json() + "\n")
    return counts


def decode_rows(
    rows: Sequence[Row], scorer: Scorer, settings: Settings, may_be_fixed: Callable[[str], bool], is_optional: bool
) -> list[DecodedPair]:
    """Read and decode a batch of rows. An unreadable row's problem names its place in the manifest.

    A row with no note is `unpaired`, unless a note `is_optional`.
    """
    view_pixels: dict[int, Pixels | None] = {}

    def decode(row: Row) -> Pixels:
        image, source = row.read_image(), row.source or DEFAULT_SOURCE
        scaling = source, settings.of(source).pixel_range
        view_pixels[id(row)] = scorer.backbone.decode_for_view(image, *scaling) if may_be_fixed(source) else None
        return scorer.decode(image, *scaling)

    pairs = []
    for row, decoded in zip(rows, decode_each(decode, rows), strict=True):
        if isinstance(decoded, UnreadableError):
            decoded = UnreadableError(decoded.cause, f"{row.place}: {decoded.detail}")
        source, text = row.source or DEFAULT_SOURCE, row.text if row.has_text else None
        note = note_state(note_need(settings.of(source), is_optional=is_optional), text)
        pairs.append(DecodedPair(decoded, source, row.time, note, text, {"id": row.id}, view_pixels.get(id(row))))
    return pairs
