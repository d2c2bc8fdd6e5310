"""The daemon's verdicts on test cases."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from wood_monitor.messages import Verdict
from wood_monitor.model.artifact import Model
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.factors.damage import ImageFeatures
from wood_monitor.model.inputs.decoding import DecodedFrame
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.model.scorer import Scorer
from wood_monitor.settings import Settings
from wood_monitor.sources.inspection import DecodedPair, Inspector
from wood_monitor.terminal import in_batches
from wood_trainer.evaluation.cases import Case
from wood_trainer.evaluation.metrics import Values


class RememberingScorer(Scorer):
    """Encodes each picture once, however many cases share it, and gives the baselines the same vectors."""

    def __init__(self, model: Model, batch_size: int | None, encoder: CachedEncoder) -> None:
        super().__init__(model, batch_size, encoder)
        self._features: dict[bytes, ImageFeatures] = {}

    def images(self, images: Sequence[Pixels]) -> ImageFeatures:
        keys = [hashlib.sha256(pixels.tobytes()).digest() for pixels in images]
        if missing := {key: pixels for key, pixels in zip(keys, images, strict=True) if key not in self._features}:
            fresh = super()._start_encoding(list(missing.values()))()
            self._features |= {key: fresh[torch.tensor([index])] for index, key in enumerate(missing)}
        return ImageFeatures.joined(self._features[key] for key in keys)

    def texts(self, texts: Sequence[str]) -> Tensor:
        return torch.from_numpy(self.text_vectors(texts))

    def _start_encoding(self, images: Sequence[Pixels]) -> Callable[[], ImageFeatures]:
        return lambda: self.images(images)


class Judge:
    """One model under one set of settings."""

    def __init__(self, model: Model, encoder: CachedEncoder, settings: Settings) -> None:
        self.scorer = RememberingScorer(model, settings.batch_size, encoder)
        self.inspector = Inspector(self.scorer, settings)

    def pair(self, case: Case) -> DecodedPair:
        """A row that has no note is checked as a picture alone."""
        pair = self.inspector.pair_of(case.row, is_optional=True)
        return pair if case.damage_seed is None else spoiled(pair, case.damaged)

    def verdicts(self, cases: Sequence[Case], label: str) -> list[Verdict]:
        """What the daemon would say of each case if it were its source's first frame."""
        batches = in_batches(cases, self.scorer.batch_size, f"Judging the {label}")
        return [verdict for batch in batches for verdict in self.inspector.first_verdicts(list(map(self.pair, batch)))]


def spoiled(pair: DecodedPair, spoil: Callable[[Pixels], Pixels]) -> DecodedPair:
    """The pair with its picture changed so, for the model and for the view."""
    if not isinstance(frame := pair.decoded, DecodedFrame):
        return pair
    pixels, view = spoil(frame.pixels), frame.view_pixels
    view = pixels if view is frame.pixels else None if view is None else spoil(view)
    return pair._replace(decoded=DecodedFrame(pixels, view, frame.size))


def margins(verdicts: Sequence[Verdict]) -> Values:
    """How far each score is above its own threshold, or NaN where there is none."""
    return np.array([np.nan if each.score is None else each.score - (each.threshold or 0) for each in verdicts])
