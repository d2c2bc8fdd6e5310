"""Pictures with generated faults, as patch tokens with a label for each patch."""

import math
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
from wood_monitor.terminal import progress
from wood_trainer.corruptions.damage import Damaged, Mask, damage, relight, transmit
from wood_trainer.data.links import Links, first_of_each

HALVES = 2
# These are faint, and a classifier that knows only one of them finds it better. The last group is all the rest.
FAINT_FAULTS = ("blur", "haze")
GROUPS = len(FAINT_FAULTS) + 1
NO_FAULT = "none"
COPIES_PER_IMAGE = 4
MAX_PICTURES = 2400
MAX_BYTES = 2**30
CLEAN_EVERY = 5
# A patch between these shares of cover, or one where the fault cannot be seen, teaches nothing.
CLEAN_COVER, DAMAGED_COVER = 0.03, 0.4
VISIBLE_CHANGE = 1


class LabelledPatches(NamedTuple):
    """N pictures' patch tokens, with masks of the patches that are surely damaged and surely clean."""

    patches: Tensor  # (N, P, W) in float16
    damaged: Tensor  # (N, P)
    clean: Tensor  # (N, P)
    halves: Tensor  # (N,) as `half_of` gives them
    groups: Tensor  # (N, GROUPS) which groups' classifiers learn from each picture. A clean one is for all.


def half_of(links: Links) -> Tensor:
    """(N,) which half, 0 or 1, each row is in for cross-fitting the patch classifiers. A family stays whole."""
    return links.shuffled_families() % HALVES


def make_labelled_patches(
    rows: Sequence[Row], backbone: Backbone, encoder: CachedEncoder, seed: int, omitted: Collection[str]
) -> LabelledPatches:
    """Draw pictures from `rows`, give most a fault, and encode and label their patches. `omitted` kinds are dropped."""
    links = Links.of(rows)
    distinct = first_of_each(links.image_ids)
    pools = [[rows[index] for index in distinct[half_of(links)[distinct] == half]] for half in range(HALVES)]
    patch_count, width = encoder.patches([backbone.decode_row(rows[0])]).shape[1:]
    count = min(COPIES_PER_IMAGE * len(distinct), MAX_PICTURES, MAX_BYTES // (2 * patch_count * width))
    patches = torch.empty(count, patch_count, width, dtype=torch.half)
    labels, kinds = [], []
    halves: list[int] = []
    pictures = _pictures(pools, count, backbone, seed, omitted)
    while batch := list(islice(pictures, encoder.batch_size)):
        patches[len(halves) : len(halves) + len(batch)] = encoder.patches([picture.pixels for _, picture in batch])
        halves += [half for half, _ in batch]
        kinds += [picture.kind for _, picture in batch]
        labels += [label_patches(picture, math.isqrt(patch_count)) for _, picture in batch]
    groups = [[*(kind in (faint, NO_FAULT) for faint in FAINT_FAULTS), kind not in FAINT_FAULTS] for kind in kinds]
    damaged, clean = torch.stack(labels, 1)
    return LabelledPatches(patches[: len(halves)], damaged, clean, torch.tensor(halves), torch.tensor(groups))


def label_patches(picture: Damaged, side: int) -> Tensor:
    """(2, side * side): which patches are surely damaged, and which surely clean."""
    planes = torch.from_numpy(np.stack([picture.mask, picture.change]))
    cover, change = functional.adaptive_avg_pool2d(planes, side).flatten(1)
    return torch.stack([(cover > DAMAGED_COVER) & (change > VISIBLE_CHANGE), cover < CLEAN_COVER])


def _pictures(
    pools: Sequence[Sequence[Row]], count: int, backbone: Backbone, seed: int, omitted: Collection[str]
) -> Iterator[tuple[int, Damaged]]:
    """Each has its own generator, so omitting a kind leaves the others as they were, and cached."""
    untouched: Mask = np.zeros((backbone.side, backbone.side))
    for number in progress(range(count), count, "Generating sensor faults"):
        rng, half = np.random.default_rng([seed, number]), number % HALVES
        row = pools[half][int(rng.integers(len(pools[half])))]
        pixels = relight(backbone.decode_row(row), rng)
        picture = damage(pixels, rng) if number % CLEAN_EVERY else Damaged(NO_FAULT, pixels, untouched, untouched)
        if picture.kind not in omitted:
            yield half, picture._replace(pixels=transmit(picture.pixels, rng))
