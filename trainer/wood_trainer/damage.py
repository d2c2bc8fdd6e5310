"""Generated sensor damage: the paper's blurred and whitened patches, and a smeared lens."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from wood_monitor.model.images import Pixels

Mask = NDArray[np.float64]

# Each kind's share of the faults.
ALL_FAULTS = {"blurred patches": 0.6, "whitened patches": 0.25, "smear": 0.15}
PAPER_FAULTS = {"blurred patches": 0.7, "whitened patches": 0.3}


def damage(pixels: Pixels, rng: np.random.Generator, faults: Mapping[str, float] = ALL_FAULTS) -> Pixels:
    """Return a copy of square `pixels` with one randomly chosen fault. Sizes are shares of the side."""
    side = len(pixels)
    kind = rng.choice(list(faults), p=list(faults.values()))
    if kind == "whitened patches":
        return _blend(pixels, np.full_like(pixels, 255), _patches(side, rng) * rng.uniform(0.25, 0.8))
    blur = ImageFilter.GaussianBlur(side * rng.uniform(0.01, 0.035))
    blurred = np.asarray(Image.fromarray(pixels).filter(blur))
    return _blend(pixels, blurred, _soft_spot(side, rng) if kind == "smear" else _patches(side, rng))


def _patches(side: int, rng: np.random.Generator) -> Mask:
    mask = np.zeros((side, side))
    for _ in range(rng.integers(2, 8)):
        height, width = np.ceil(side * rng.uniform(0.12, 0.28, 2)).astype(int)
        top, left = rng.integers(side - height + 1), rng.integers(side - width + 1)
        mask[top : top + height, left : left + width] = 1
    return mask


def _soft_spot(side: int, rng: np.random.Generator) -> Mask:
    rows, columns = np.mgrid[:side, :side] / side - rng.uniform(0.25, 0.75, (2, 1, 1))
    distance = np.hypot(rows, columns) / rng.uniform(0.3, 0.8)
    mask: Mask = np.clip(3 * (1.2 - distance), 0, 1)
    return mask


def _blend(pixels: Pixels, overlay: Pixels, mask: Mask) -> Pixels:
    weight = mask[..., None]
    return np.rint(pixels * (1 - weight) + overlay * weight).astype(np.uint8)
