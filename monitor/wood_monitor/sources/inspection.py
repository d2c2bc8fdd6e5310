"""From decoded frames and their notes to observations, for streams and files alike."""

import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

import structlog
from threadpoolctl import threadpool_limits

from wood_monitor.data.manifest import Row
from wood_monitor.errors import UnreadableError
from wood_monitor.messages import DEFAULT_SOURCE, NO_MODEL, Sample, Scores, Verdict
from wood_monitor.model.inputs.decoding import Decoded, Decoder
from wood_monitor.notes import without_patterns
from wood_monitor.settings import Settings
from wood_monitor.sources.fleet import Sources
from wood_monitor.sources.full_passes import FullPasses, NotedFrame
from wood_monitor.sources.observation import Observation, Rejection, Role
from wood_monitor.sources.source import Outcome
from wood_monitor.sources.threshold import References
from wood_monitor.stations.station import station_of
from wood_monitor.stream.records import NoteState, note_need, note_state
from wood_monitor.views.view_input import ViewInput

if TYPE_CHECKING:
    from wood_monitor.model.scorer import Scorer

log = structlog.get_logger(__name__)

NOT_SCORABLE = Rejection("not_scorable", "the model's output is not a finite number")
# A longer note is a report, which goes no further than the scorer.
LONGEST_KEPT_NOTE = 160
BATCH_SIZE_WITH_NO_MODEL = 48
# While one batch is decoded, tokenised or weighed, the other keeps the encoders busy.
BATCHES_AT_ONCE = 2


class DecodedPair(NamedTuple):
    """A frame that is ready to inspect. `known` has the further fields of its observation, with its `id`."""

    decoded: Decoded
    source: str
    time: float | None
    note: NoteState
    text: str | None
    known: dict[str, Any]


class Inspector:
    """Scores batches with one model, or only measures their pictures if it has no `scorer`.

    Raises WoodError if the model has too few reference scores for a source's rate.
    """

    def __init__(self, scorer: "Scorer | None", settings: Settings) -> None:
        self.scorer, self._settings = scorer, settings
        self.version, self.seeds = (scorer.version, scorer.seeds) if scorer else (NO_MODEL, {})
        self.decoder = scorer.backbone.decoder if scorer else Decoder()
        self.batch_size = scorer.batch_size if scorer else settings.batch_size or BATCH_SIZE_WITH_NO_MODEL
        self._stations = scorer.stations if scorer else {}
        self.references = References(scorer.reference_scores if scorer else None, self._stations)
        for rate in settings.every("false_alarm_rate"):
            self.references.pooled(rate)
        self.reference = self.references.pooled(settings.false_alarm_rate)
        self.untouched = self.sources()  # Never step these.
        self.problem: str | None = None  # Once notes have come that its model cannot judge.

    def sources(self) -> Sources:
        """As a daemon has them before its first frame."""
        return Sources(self._settings, self.version, self.seeds)

    def pair_of(self, row: Row, for_view: bool = True, is_optional: bool = False) -> DecodedPair:
        """Read and decode a manifest's row. One with no note is `unpaired`, unless a note `is_optional`."""
        source, text = row.source or DEFAULT_SOURCE, row.text if row.has_text else None
        settings = self._settings.of(source)
        try:
            decoded: Decoded = self.decoder.frame(row.read_image(), source, settings.pixel_range, for_view)
        except UnreadableError as problem:
            decoded = UnreadableError(problem.cause, f"{row.place}: {problem.detail}")
        note = note_state(note_need(settings, is_optional), text)
        return DecodedPair(decoded, source, row.time, note, text, {"id": row.id})

    def wants_view(self, source: str, may_be_fixed: bool) -> bool:
        """Whether a source's pictures are measured. They always are where no model finds their damage."""
        setting = self._settings.of(source).fixed_view
        return (may_be_fixed if setting == "auto" else setting) or not (self.scorer and self.scorer.finds_damage)

    def inspect(
        self,
        pairs: Sequence[DecodedPair],
        passes: FullPasses | None = None,
        wants_view: Callable[[str], bool] = lambda _: False,
    ) -> list[Observation]:
        """An observation for each pair, in order. It has a `view_input` where its source `wants_view`."""
        scorer, passes, noted, alone = self.scorer, passes or FullPasses(), {}, {}
        for index, pair in enumerate(pairs):
            settings = self._settings.of(pair.source)
            if isinstance(pair.decoded, UnreadableError) or pair.note == "missing":
                continue
            if pair.note == "present" and scorer and scorer.can_judge_notes:
                text = self._as_usual(without_patterns(pair.text or "", settings.ignore_patterns), pair.source, scorer)
                noted[index] = NotedFrame(
                    pair.decoded.pixels, text, pair.source, pair.time or 0, settings.skip_unchanged
                )
                continue
            if not (passes.is_settled(pair.source) and wants_view(pair.source)):  # Its view needs no model.
                alone[index] = pair.decoded.pixels
            if pair.note == "present" and not self.problem:
                why = f"The model {self.version} saw no notes, and so" if scorer else "There is no model, so it"
                self.problem = f"{why} cannot judge the notes that come"
                log.warning("notes_not_judged", model_version=self.version, remedy="fit a model, with notes")
        scores: dict[int, Scores | None] = {}
        if scorer:
            scores.update(zip(noted, passes.score(scorer, list(noted.values())), strict=True))
            scores.update(zip(alone, scorer.score_pictures(list(alone.values())), strict=True))
        return [self._observed(pair, scores.get(index), wants_view(pair.source)) for index, pair in enumerate(pairs)]

    def first_verdicts(self, pairs: Sequence[DecodedPair]) -> list[Verdict]:
        """What the daemon would say of each pair if it were the first of its source."""
        return list(map(self.untouched.first_verdict, self.inspect(pairs, wants_view=self.untouched.has_seed)))

    def play(self, pairs: Iterable[DecodedPair], sources: Sources) -> Iterator[Outcome]:
        """Step the sources through these pairs, as the daemon would."""
        pairs, passes = iter(pairs), FullPasses(sources.is_settled)
        while batch := list(itertools.islice(pairs, self.batch_size)):
            yield from map(sources.step, self.inspect(batch, passes, lambda source: self.wants_view(source, True)))

    def _as_usual(self, note: str, source: str, scorer: "Scorer") -> str:
        """The source's own words for a note that has a slip in it, or that says the same in others."""
        if not (station := station_of(source, self._stations)) or not station.vocabulary.words:
            return note
        read, vocabulary = scorer.reading_of(note), station.vocabulary
        usual = vocabulary.reworded(vocabulary.mended(read), scorer.text_vectors)
        return note if usual == read else usual

    def _role(self, source: str) -> Role | None:
        if station := self._stations.get(source):
            return "scene" if len(station.vocabulary.notes) == 1 else "station"
        return "newcomer" if any(name != DEFAULT_SOURCE for name in self._stations) else None

    def _observed(self, pair: DecodedPair, scores: Scores | None, wants_view: bool) -> Observation:
        settings = self._settings.of(pair.source)
        reference = self.references.of(pair.source, settings.false_alarm_rate)
        model = {"model_version": self.version, "reference": reference, "role": self._role(pair.source)}
        frame = Observation(source=pair.source, time=pair.time, note=pair.note, **model, **pair.known)
        frame.scale = self.decoder.scales.of(pair.source, settings.pixel_range)
        if isinstance(decoded := pair.decoded, UnreadableError):
            frame.rejection = Rejection(decoded.cause, decoded.detail)
            return frame
        frame.measure(decoded.pixels)
        if scores and not math.isfinite(scores.score):
            frame.rejection = NOT_SCORABLE
        elif scores:
            if station := station_of(pair.source, self._stations):
                scores = station.calibrated(scores, reference.lowest_threshold)
            frame.scores = scores._replace(sample=scores.sample and _without_a_report(scores.sample))
        if wants_view and decoded.view_pixels is not None:
            cosine = frame.scores.sample.cosine if frame.scores and frame.scores.sample else None
            frame.view_input = ViewInput.of(decoded.view_pixels, decoded.size, cosine)
        return frame


class ServingModels(NamedTuple):
    """The model that decides the verdicts, and any shadow that scores the same pairs for comparison."""

    current: Inspector
    shadow: Inspector | None = None


def numpy_on_one_thread() -> AbstractContextManager[object]:
    """For a program of ours. After each of the view checks' small products, OpenBLAS's threads would spin on cores."""
    limit: AbstractContextManager[object] = threadpool_limits(1, "blas")
    return limit


def _without_a_report(sample: Sample) -> Sample:
    if len(sample.note) <= LONGEST_KEPT_NOTE:
        return sample
    return sample._replace(note=f"long-note-{zlib.crc32(sample.note.encode()):08x}")
