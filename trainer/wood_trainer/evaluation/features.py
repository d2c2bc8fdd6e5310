"""What every method scores from, and the model's scores. Pixels are held for one batch at a time."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wood_monitor.messages import Scores
from wood_monitor.model.artifact import Model
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.factors.damage import ImageFeatures, PatchClassifiers, image_features_of
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.model.inputs.texts import normalise_text
from wood_monitor.model.scorer import Scorer
from wood_monitor.terminal import in_batches
from wood_trainer.data.examples import encode_texts
from wood_trainer.data.links import first_of_each, number
from wood_trainer.evaluation.cases import Case

SCORING_BATCH = 1024
TILES = 7
LAPLACIAN = torch.tensor([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]])


class Features(NamedTuple):
    """N encoded pairs, with the sharpness of each image's most blurred tile."""

    image_features: ImageFeatures
    texts: Tensor  # (N, D)
    sharpness: Tensor  # (N,)

    @property
    def images(self) -> Tensor:
        return self.image_features.vectors


def distinct_pictures(cases: Sequence[Case]) -> tuple[list[Case], Tensor]:
    """The first case with each picture, and for every case the index of its picture among those."""
    picture_ids = number([(case.row.image_identity(), case.damage_seed) for case in cases])
    return [cases[index] for index in first_of_each(picture_ids)], picture_ids


def encode_cases(
    cases: Sequence[Case],
    backbone: Backbone,
    encoder: CachedEncoder,
    label: str,
    patch_classifiers: PatchClassifiers | None = None,
) -> Features:
    """Encode each case's image and text. A picture that several cases share is encoded once."""
    distinct, picture_ids = distinct_pictures(cases)
    image_features, sharpness = [], []
    for batch in in_batches(distinct, encoder.batch_size, f"Encoding images of the {label}"):
        pixels = [case.pixels(backbone) for case in batch]
        image_features.append(image_features_of(encoder.images(pixels), patch_classifiers))
        sharpness.append(least_tile_sharpness(pixels))
    texts = encode_texts([case.row.text for case in cases], encoder, label)
    return Features(ImageFeatures.joined(image_features)[picture_ids], texts, torch.cat(sharpness)[picture_ids])


def _score(model: Model, cases: Sequence[Case], features: Features) -> list[Scores]:
    scorer, verdicts = Scorer(model), []
    for part in torch.arange(len(cases)).split(SCORING_BATCH):
        terms = model.backbone.find_terms([normalise_text(cases[index].row.text) for index in part])
        verdicts += scorer.score_encoded(features.image_features[part], features.texts[part], terms)
    return verdicts


def encode_and_score(
    model: Model, cases: Sequence[Case], cache: Path | None, label: str
) -> tuple[Features, list[Scores]]:
    """Return the cases' features and the model's scores, with codes dropped from the texts if the model does so."""
    cases = [case.reading(model.description.reading_of(case.row.text)) for case in cases]
    with closing(CachedEncoder(model.backbone, cache)) as encoder:
        features = encode_cases(cases, model.backbone, encoder, label, model.patch_classifiers)
    return features, _score(model, cases, features)


def least_tile_sharpness(images: Sequence[Pixels]) -> Tensor:
    """(N,) the log of the Laplacian's mean square, in each image's most blurred tile."""
    grey = torch.from_numpy(np.stack(images)).float().mean(-1)[:, None]
    edges = functional.conv2d(grey, LAPLACIAN[None, None])
    return functional.adaptive_avg_pool2d(edges.square(), TILES).amin((1, 2, 3)).log1p()
