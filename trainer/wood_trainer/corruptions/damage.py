"""Generated sensor faults: an effect, confined to an area. Also the harmless changes that are no fault."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from wood_monitor.model.inputs.images import Pixels
from wood_trainer.corruptions import effects

Mask = NDArray[np.float64]
Area = Callable[[int, Generator], Mask]


class Fault(NamedTuple):
    """An effect, the shapes of area that it may cover, and its relative chance of being drawn."""

    effect: Callable[[Pixels, Generator], effects.Values]
    areas: Sequence[Area]
    weight: float = 1


class Damaged(NamedTuple):
    """A picture with a generated fault, and where and how much the fault changed it."""

    kind: str
    pixels: Pixels
    mask: Mask  # (side, side) from 0, untouched, to 1
    change: Mask  # (side, side) how far each pixel moved, in grey levels


def _whole(side: int, _: Generator) -> Mask:
    return np.ones((side, side))


def _patches(side: int, rng: Generator) -> Mask:
    mask = np.zeros((side, side))
    for _ in range(rng.integers(2, 8)):
        height, width = np.ceil(side * rng.uniform(0.12, 0.28, 2)).astype(int)
        top, left = rng.integers(side - height + 1), rng.integers(side - width + 1)
        mask[top : top + height, left : left + width] = 1
    return mask


def _distance_from_a_spot(side: int, rng: Generator) -> Mask:
    rows, columns = np.mgrid[:side, :side] / side - rng.uniform(0.15, 0.85, (2, 1, 1))
    stretch = rng.uniform(0.75, 1.33)
    distance: Mask = np.hypot(rows * stretch, columns / stretch)
    return distance


def _smudge(side: int, rng: Generator) -> Mask:
    """Even inside, with an edge from sharp to soft."""
    return np.clip(3 * 5 ** rng.random() * (1.2 - _distance_from_a_spot(side, rng) / rng.uniform(0.15, 0.7)), 0, 1)


def _glow(side: int, rng: Generator) -> Mask:
    return np.exp(-0.5 * (_distance_from_a_spot(side, rng) / rng.uniform(0.07, 0.3)) ** 2)


# Blur and haze are the commonest faults of a lens, and the easiest to take for part of the scene.
ALL_FAULTS = {
    "blur": Fault(effects.blur, [_patches, _patches, _patches, _smudge, _whole], 7),
    "haze": Fault(effects.haze, [_patches, _patches, _smudge, _whole], 3),
    "motion": Fault(effects.motion, [_whole], 2),
    "glare": Fault(effects.glare, [_glow], 2),
    "overexposure": Fault(effects.overexposure, [_whole, _glow], 0.5),
    "low-light": Fault(effects.low_light, [_whole]),
    "obstruction": Fault(effects.obstruction, [_patches, _smudge]),
    "noise": Fault(effects.noise, [_whole, _whole, _patches]),
    "hot-pixels": Fault(effects.hot_pixels, [_whole], 0.5),
    "lines": Fault(effects.lines, [_whole], 1.5),
    "banding": Fault(effects.banding, [_whole], 0.5),
    "tearing": Fault(effects.tearing, [_whole], 0.5),
    "compression": Fault(effects.compression, [_whole]),
    "pixelation": Fault(effects.pixelation, [_whole, _patches], 0.5),
    "posterisation": Fault(effects.posterisation, [_whole], 0.5),
    "lost-colour": Fault(effects.lost_colour, [_whole], 0.5),
}
PAPER_FAULTS = {"blur": Fault(effects.blur, [_patches], 7), "haze": Fault(effects.haze, [_patches], 3)}


def damage(pixels: Pixels, rng: Generator, faults: Mapping[str, Fault] = ALL_FAULTS) -> Damaged:
    """Give a copy of square `pixels` one randomly chosen fault."""
    weights = np.array([fault.weight for fault in faults.values()])
    kind = str(rng.choice(list(faults), p=weights / weights.sum()))
    effect, areas, _ = faults[kind]
    mask = areas[int(rng.integers(len(areas)))](len(pixels), rng)
    damaged = effects.to_pixels(pixels + (effect(pixels, rng).astype(np.float32) - pixels) * mask[..., None])
    return Damaged(kind, damaged, mask, np.abs(damaged.astype(np.float32) - pixels).mean(-1, dtype=float))


def relight(pixels: Pixels, rng: Generator) -> Pixels:
    """Perhaps mirror the picture, and perhaps change its brightness as a day's light could. Neither is a fault."""
    return effects.to_pixels(pixels[:, :: rng.choice([-1, 1])] * rng.choice([1, rng.uniform(0.7, 1.25)]))


def transmit(pixels: Pixels, rng: Generator) -> Pixels:
    """Usually pass the picture through a high-quality JPEG.

    Cameras compress a frame after the fault has happened, which wipes out its finest traces.
    """
    return effects.as_jpeg(pixels, int(rng.integers(85, 99))) if rng.random() < 0.7 else pixels
