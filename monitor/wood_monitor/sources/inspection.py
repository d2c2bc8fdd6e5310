"""From decoded frames and their notes to observations, for streams and files alike."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import structlog

from wood_monitor.errors import UnreadableError
from wood_monitor.messages import Scores
from wood_monitor.model.inputs.decoding import Decoded
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.model.scorer import Scorer
from wood_monitor.notes import without_patterns
from wood_monitor.settings import Settings
from wood_monitor.sources.full_passes import FullPasses, NotedFrame
from wood_monitor.sources.observation import Observation, Rejection
from wood_monitor.sources.threshold import Reference
from wood_monitor.stream.records import NoteState
from wood_monitor.views.view_input import ViewInput

log = structlog.get_logger(__name__)

NOT_SCORABLE = Rejection("not_scorable", "the model's output is not a finite number")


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
        rates = settings.every("false_alarm_rate")
        self._references = {rate: Reference.from_scores(scorer.reference_scores, rate) for rate in rates}
        self.reference = self._references[settings.false_alarm_rate]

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
                text = without_patterns(pair.text or "", settings.ignore_patterns)
                noted[index] = NotedFrame(pair.decoded, text, pair.source, pair.time or 0, settings.skip_unchanged)
            elif pair.note != "missing" or may_be_fixed(pair.source):
                alone[index] = pair.decoded
                if pair.note == "present":
                    _warn_of_unjudged_notes(scorer.version)
        scores: dict[int, Scores | None] = {}
        scores.update(zip(noted, (passes or FullPasses()).score(scorer, list(noted.values())), strict=True))
        scores.update(zip(alone, scorer.score_pictures(list(alone.values())), strict=True))
        return [self._observed(pair, scores.get(index), may_be_fixed(pair.source)) for index, pair in enumerate(pairs)]

    def _observed(self, pair: DecodedPair, scores: Scores | None, may_be_fixed: bool) -> Observation:
        settings, pixels = self._settings.of(pair.source), pair.decoded
        model = {"model_version": self.scorer.version, "reference": self._references[settings.false_alarm_rate]}
        frame = Observation(source=pair.source, time=pair.time, note=pair.note, **model, **pair.known)
        if isinstance(pixels, UnreadableError):
            frame.rejection = Rejection(pixels.cause, pixels.detail)
            return frame
        frame.measure(pixels)
        if may_be_fixed if settings.fixed_view == "auto" else settings.fixed_view:
            frame.view_input = ViewInput.of(pixels if pair.view_pixels is None else pair.view_pixels, scores)
        if scores and pair.note != "missing":
            if math.isfinite(scores.score):
                frame.scores = scores._replace(heat=b"")
            else:
                frame.rejection = NOT_SCORABLE
        return frame


@cache
def _warn_of_unjudged_notes(version: str) -> None:
    log.warning("notes_not_judged", model_version=version, remedy="fit again, since this model saw no notes")
