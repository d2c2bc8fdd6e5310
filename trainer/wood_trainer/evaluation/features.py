"""What every method scores from. Pixels are held for one batch at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wood_monitor.model.backbone import Backbone
from wood_monitor.model.images import Pixels
from wood_monitor.terminal import in_batches
from wood_trainer.cache import CachedEncoder
from wood_trainer.evaluation.cases import Case
from wood_trainer.examples import ENCODING_BATCH, encode_texts

TILES = 7
LAPLACIAN = torch.tensor([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]])


class Features(NamedTuple):
    images: Tensor  # (N, D)
    texts: Tensor  # (N, D)
    sharpness: Tensor  # (N,)


def encode_cases(cases: Sequence[Case], backbone: Backbone, encoder: CachedEncoder, label: str) -> Features:
    images, sharpness = [], []
    for batch in in_batches(cases, ENCODING_BATCH, f"Encoding images of the {label}"):
        pixels = [case.pixels(backbone) for case in batch]
        images.append(encoder.images(pixels))
        sharpness.append(least_tile_sharpness(pixels))
    texts = encode_texts([case.row.text for case in cases], encoder, label)
    return Features(torch.cat(images), texts, torch.cat(sharpness))


def least_tile_sharpness(images: Sequence[Pixels]) -> Tensor:
    """(N,) the log of the Laplacian's mean square, in each image's most blurred tile."""
    grey = torch.from_numpy(np.stack(images)).float().mean(-1)[:, None]
    edges = functional.conv2d(grey, LAPLACIAN[None, None])
    return functional.adaptive_avg_pool2d(edges.square(), TILES).amin((1, 2, 3)).log1p()
