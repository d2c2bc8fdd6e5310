"""From decoded frames and their notes to observations, for streams and files alike."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import structlog

from wood_monitor.errors import UnreadableError
from wood_monitor.messages import DEFAULT_SOURCE, Sample, Scores, Verdict
from wood_monitor.model.inputs.decoding import Decoded
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.model.scorer import Scorer
from wood_monitor.notes import without_patterns
from wood_monitor.settings import Settings
from wood_monitor.sources.fleet import Sources
from wood_monitor.sources.full_passes import FullPasses, NotedFrame
from wood_monitor.sources.observation import Observation, Rejection, Role
from wood_monitor.sources.threshold import References
from wood_monitor.stations.station import station_of
from wood_monitor.stream.records import NoteState
from wood_monitor.views.view_input import ViewInput

log = structlog.get_logger(__name__)

NOT_SCORABLE = Rejection("not_scorable", "the model's output is not a finite number")
# A longer note is a report, which goes no further than the scorer.
LONGEST_KEPT_NOTE = 160


class DecodedPair(NamedTuple):
    """A frame that is ready to inspect. `known` has the further fields of its observation, with its `id`."""

    decoded: Decoded
    source: str
    time: float | None
    note: NoteState
    text: str | None
    known: dict[str, Any]
    view_pixels: Pixels | None = None  # Where they are not those of `decoded`.


class Inspector:
    """Scores batches with one model. Raises WoodError if that has too few reference scores for a source's rate."""

    def __init__(self, scorer: Scorer, settings: Settings) -> None:
        self.scorer, self._settings = scorer, settings
        self.references = References(scorer.reference_scores, scorer.stations)
        for rate in settings.every("false_alarm_rate"):
            self.references.pooled(rate)
        self.reference = self.references.pooled(settings.false_alarm_rate)
        self.untouched = Sources(settings, scorer.version, scorer.seeds)  # As the model knows them. Never step these.
        self.problem: str | None = None  # Once notes have come that its model cannot judge.

    def inspect(
        self,
        pairs: Sequence[DecodedPair],
        passes: FullPasses | None = None,
        may_be_fixed: Callable[[str], bool] = lambda _: False,
    ) -> list[Observation]:
        """An observation for each pair, in order. It has a `view_input` if its source `may_be_fixed`."""
        scorer, noted, alone = self.scorer, {}, {}
        for index, pair in enumerate(pairs):
            settings = self._settings.of(pair.source)
            if isinstance(pair.decoded, UnreadableError):
                continue
            if pair.note == "present" and scorer.can_judge_notes:
                text = self._as_usual(without_patterns(pair.text or "", settings.ignore_patterns), pair.source)
                noted[index] = NotedFrame(pair.decoded, text, pair.source, pair.time or 0, settings.skip_unchanged)
            elif pair.note != "missing" or may_be_fixed(pair.source):
                alone[index] = pair.decoded
                if pair.note == "present" and not self.problem:
                    self.problem = f"The model {scorer.version} saw no notes, and so cannot judge those that come"
                    log.warning("notes_not_judged", model_version=scorer.version, remedy="fit again, with notes")
        scores: dict[int, Scores | None] = {}
        scores.update(zip(noted, (passes or FullPasses()).score(scorer, list(noted.values())), strict=True))
        scores.update(zip(alone, scorer.score_pictures(list(alone.values())), strict=True))
        return [self._observed(pair, scores.get(index), may_be_fixed(pair.source)) for index, pair in enumerate(pairs)]

    def first_verdicts(self, pairs: Sequence[DecodedPair]) -> list[Verdict]:
        """What the daemon would say of each pair if it were the first of its source."""
        return list(map(self.untouched.first_verdict, self.inspect(pairs, may_be_fixed=self.untouched.has_seed)))

    def _as_usual(self, note: str, source: str) -> str:
        """The source's own words for a note that has a slip in it, or that says the same in others."""
        if not (station := station_of(source, self.scorer.stations)) or not station.vocabulary.words:
            return note
        read, vocabulary = self.scorer.reading_of(note), station.vocabulary
        usual = vocabulary.reworded(vocabulary.mended(read), self.scorer.text_vectors)
        return note if usual == read else usual

    def _role(self, source: str) -> Role | None:
        if station := self.scorer.stations.get(source):
            return "scene" if len(station.vocabulary.notes) == 1 else "station"
        return "newcomer" if any(name != DEFAULT_SOURCE for name in self.scorer.stations) else None

    def _observed(self, pair: DecodedPair, scores: Scores | None, may_be_fixed: bool) -> Observation:
        settings, pixels = self._settings.of(pair.source), pair.decoded
        reference = self.references.of(pair.source, settings.false_alarm_rate)
        model = {"model_version": self.scorer.version, "reference": reference, "role": self._role(pair.source)}
        frame = Observation(source=pair.source, time=pair.time, note=pair.note, **model, **pair.known)
        if isinstance(pixels, UnreadableError):
            frame.rejection = Rejection(pixels.cause, pixels.detail)
            return frame
        frame.measure(pixels)
        if may_be_fixed if settings.fixed_view == "auto" else settings.fixed_view:
            frame.view_input = ViewInput.of(pixels if pair.view_pixels is None else pair.view_pixels, scores)
        if scores and pair.note != "missing":
            if not math.isfinite(scores.score):
                frame.rejection = NOT_SCORABLE
                return frame
            if station := station_of(pair.source, self.scorer.stations):
                scores = station.calibrated(scores, reference.lowest_threshold)
            frame.scores = scores._replace(heat=b"", sample=scores.sample and _without_a_report(scores.sample))
        return frame


def _without_a_report(sample: Sample) -> Sample:
    if len(sample.note) <= LONGEST_KEPT_NOTE:
        return sample
    return sample._replace(note=f"long-note-{zlib.crc32(sample.note.encode()):08x}")
