"""What the baselines score from. Pixels are held for one batch at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.model.inputs.texts import normalise_text
from wood_monitor.terminal import in_batches
from wood_trainer.data.links import first_of_each, number
from wood_trainer.evaluation.cases import Case
from wood_trainer.evaluation.judge import RememberingScorer

TILES = 7
LAPLACIAN = torch.tensor([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]])


class Features(NamedTuple):
    """N encoded pairs, with the sharpness of each image's most blurred tile."""

    images: Tensor  # (N, D)
    texts: Tensor  # (N, D)
    sharpness: Tensor  # (N,)


def distinct_pictures(cases: Sequence[Case]) -> tuple[list[Case], Tensor]:
    """The first case with each picture, and for every case the index of its picture among those."""
    picture_ids = number([(case.row.image_identity(), case.damage_seed) for case in cases])
    return [cases[index] for index in first_of_each(picture_ids)], picture_ids


def encode_cases(
    cases: Sequence[Case], backbone: Backbone, encoder: CachedEncoder | RememberingScorer, label: str
) -> Features:
    """Encode each case's image and text. A picture or a text that several cases share is encoded once."""
    distinct, picture_ids = distinct_pictures(cases)
    images, sharpness = [], []
    for batch in in_batches(distinct, encoder.batch_size, f"Encoding images of the {label}"):
        pixels = [case.pixels(backbone) for case in batch]
        images.append(encoder.images(pixels).vectors)
        sharpness.append(least_tile_sharpness(pixels))
    notes = [normalise_text(case.row.text) for case in cases]
    batches = in_batches(list(dict.fromkeys(notes)), encoder.batch_size, f"Encoding texts of the {label}")
    texts = torch.cat([encoder.texts(batch) for batch in batches])[number(notes)]
    return Features(torch.cat(images)[picture_ids], texts, torch.cat(sharpness)[picture_ids])


def least_tile_sharpness(images: Sequence[Pixels]) -> Tensor:
    """(N,) the log of the Laplacian's mean square, in each image's most blurred tile."""
    grey = torch.from_numpy(np.stack(images)).float().mean(-1)[:, None]
    edges = functional.conv2d(grey, LAPLACIAN[None, None])
    return functional.adaptive_avg_pool2d(edges.square(), TILES).amin((1, 2, 3)).log1p()
