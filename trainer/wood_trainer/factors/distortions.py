"""Learns what each mild distortion does to a picture's texture."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wood_monitor.data.manifest import Row
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.factors.damage import Distortions, textures_of
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.terminal import progress
from wood_trainer.corruptions.damage import relight, transmit
from wood_trainer.corruptions.distortions import DISTORTIONS
from wood_trainer.corruptions.effects import to_pixels
from wood_trainer.data.links import Links, first_of_each
from wood_trainer.factors.gaussians import fit_texture_gaussian

CLEAN, BLUR = -1, list(DISTORTIONS).index("blur")
# The kinds take turns. Blur is the commonest fault and the hardest to tell from a soft scene, so it has two.
TURNS = (CLEAN, CLEAN, *range(len(DISTORTIONS)), BLUR)
COPIES_PER_IMAGE, MAX_PICTURES = 24, 500
# The root mean square, as a share of the picture's own contrast.
VISIBLE_CHANGE = 0.03


class Textures(NamedTuple):
    """N pictures' textures, with the row that each was made from and its index in DISTORTIONS, or CLEAN."""

    textures: Tensor
    rows: Tensor
    kinds: Tensor

    def among(self, rows: Tensor) -> "Textures":
        """Those that were made from one of these rows."""
        return Textures(*(values[torch.isin(self.rows, rows)] for values in self))


def make_textures(
    rows: Sequence[Row], backbone: Backbone, encoder: CachedEncoder, seed: int, omitted: Collection[str]
) -> Textures:
    """Draw pictures from `rows` and distort most. One that hardly changes, like a grey one drained, is dropped."""
    parts, drawn = [], _pictures(rows, backbone, seed, omitted)
    while batch := list(islice(drawn, encoder.batch_size)):
        pictures, sources, kinds = zip(*batch, strict=True)
        parts.append((textures_of(encoder.patches(pictures)), torch.tensor(sources), torch.tensor(kinds)))
    return Textures(*map(torch.cat, zip(*parts, strict=True)))


def fit_distortions(pictures: Textures) -> Distortions:
    """Fisher's discriminant between the clean pictures and each kind. A kind that has no picture gets zeros."""
    textures, kinds = pictures.textures, pictures.kinds
    centres = textures[kinds == CLEAN].mean(0).repeat(len(DISTORTIONS) + 1, 1)
    for kind in kinds.unique():
        centres[kind] = textures[kinds == kind].mean(0)
    whitening = fit_texture_gaussian(textures - centres[kinds]).whitening
    weights = whitening @ functional.normalize((centres[:CLEAN] - centres[CLEAN]) @ whitening).T
    return Distortions(weights, -centres[CLEAN] @ weights)


def _pictures(
    rows: Sequence[Row], backbone: Backbone, seed: int, omitted: Collection[str]
) -> Iterator[tuple[Pixels, int, int]]:
    distinct, names = first_of_each(Links.of(rows).image_ids).tolist(), list(DISTORTIONS)
    count = min(COPIES_PER_IMAGE * len(distinct), MAX_PICTURES)
    for number in progress(range(count), count, "Generating distortions"):
        rng, kind = np.random.default_rng([seed, number, 1]), TURNS[number % len(TURNS)]
        row = distinct[rng.integers(len(distinct))]
        pixels = relight(backbone.decode_row(rows[row]), rng)
        if kind == CLEAN:
            yield transmit(pixels, rng), row, kind
        elif names[kind] not in omitted:
            distorted = to_pixels(DISTORTIONS[names[kind]](pixels, rng))
            change = np.square(distorted - pixels.astype(np.float32)).mean()
            if change > VISIBLE_CHANGE**2 * pixels.var((0, 1)).mean():
                yield transmit(distorted, rng), row, kind
