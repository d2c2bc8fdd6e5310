"""What can creep onto a lens: blur, dirt, haze and noise, each measured against key frames that line up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d, label

from wood_monitor.messages import Region
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import CELLS, Map, Picture, filtered, medians

# Weights for a Gaussian mean over a cell's neighbours, a spot, and its surroundings.
_NEIGHBOURS, _SPOT, _AROUND, _WIDE = (
    gaussian_filter1d(np.eye(CELLS, dtype=np.float32), cells, 0) for cells in (0.85, 2.2, 3.5, 5)
)
_INSIDE = np.pad(np.ones((CELLS - 4,) * 2, bool), 2)
# Bounds on one cell's logarithms, so that no few cells decide.
COUNTED_FALLS, CHANCE_GAIN, LARGEST_GAIN, LEAST_DETAIL, STRONG_OUTLINE = (-1, 1.2), 0.2, 1.5, -1.2, 0.2


class Wear(NamedTuple):
    """Each is about 0 for a picture like the keys."""

    blur: float  # The fall in the logarithm of fine detail, relative to coarse detail.
    haze: float  # The fall in the logarithm of contrast, which three quarters of the detailed cells share.
    noise: float  # The rise in the logarithm of fine detail, which three quarters of all cells share.
    smear: float  # The evidence of a smear, in the worst spot.
    smeared: float  # The share of the picture that has some such evidence.
    new_detail: float  # The share that has detail which no key has, as a thing in the scene does.
    evidence: Map

    def spot(self) -> Region:
        """The box around the worst spot."""
        parts: NDArray[np.int32] = label(self.evidence >= self.smear / 2)[0]
        rows, columns = np.nonzero(parts == parts.flat[self.evidence.argmax()])
        edges = (np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / CELLS).round(3).tolist()
        return Region(**dict(zip(("left", "top", "right", "bottom"), edges, strict=True)))


def wear_of(picture: Picture, keys: Sequence[Picture]) -> Wear:
    """A smear takes detail away and leaves a soft patch of shade. A thing in the scene brings sharp outlines."""
    shown, contrasts = picture.shown, np.array([key.contrast for key in keys])
    weights = np.minimum(contrasts, picture.contrast).clip(1e-3, LIMITS.strong_contrast) ** 2
    blurs = ((np.array([key.fineness for key in keys]) - picture.fineness) * weights).sum((1, 2)) / weights.sum((1, 2))
    usual = contrasts.min(0)
    hazes = np.log((usual + LIMITS.noise_contrast) / (picture.contrast + LIMITS.noise_contrast))
    falls = np.array([key.detail for key in keys]) - picture.detail
    rises = -falls.max(0)[shown]

    # Light and focus change all cells alike, and what is burnt out or in deep shadow has no detail anyway.
    falls -= np.sort(falls[:, shown])[:, shown.sum() // 2, None, None]
    falls = np.where(picture.is_clipped, falls.clip(max=0), falls) * shown
    shades = picture.shade - np.array([key.shade for key in keys])
    shades = (shades - shades[:, shown].mean(1)[:, None, None]) * shown
    falls, gained = falls.clip(*COUNTED_FALLS), (-falls.max(0) - CHANCE_GAIN).clip(0, LARGEST_GAIN)
    lost = filtered(falls, _SPOT).min(0) - LIMITS.surroundings_weight * filtered(falls, _WIDE).min(0)
    left = filtered(picture.detail.clip(min=LEAST_DETAIL), _SPOT)
    patch = np.abs(filtered(shades, _SPOT) - filtered(shades, _WIDE)).min(0).clip(max=LIMITS.strong_patch)
    typical = medians(shades.transpose(1, 2, 0))
    outlines = np.abs(typical - filtered(typical, _NEIGHBOURS)).clip(max=STRONG_OUTLINE)
    sharp = filtered(LIMITS.new_detail_weight * gained + LIMITS.outline_weight * outlines, _AROUND)
    evidence = lost - LIMITS.detail_left_weight * left + LIMITS.patch_weight * patch - sharp
    evidence = np.where(shown & _INSIDE & ~picture.is_clipped, evidence * _visibility(picture), -1)
    return Wear(
        blur=float(medians(blurs)),
        haze=_lower_quartile(hazes[usual > LIMITS.textured_contrast]),
        noise=_lower_quartile(rises),
        smear=float(evidence.max()),
        smeared=float(np.mean(evidence[shown] > LIMITS.smeared_evidence)),
        new_detail=float(np.mean(rises > 2 * CHANCE_GAIN)),
        evidence=evidence,
    )


def _visibility(picture: Picture) -> Map:
    """How plainly each spot stands out in the picture itself, from 0 to 1: as a hole in its detail, or a round shade.

    Dirt does. The place where a thing has left a plain wall does not, though it too has lost detail and changed shade.
    """
    maps = filtered(np.array([picture.detail.clip(min=LEAST_DETAIL), picture.shade]), _NEIGHBOURS)
    across, down = maps - maps @ _WIDE.T, maps - _WIDE @ maps  # A horizon shows in only one of them.
    hole, blot = np.sqrt((across * down).clip(min=0))
    visibility = filtered(hole * (down[0] < 0) / LIMITS.visible_hole + blot / LIMITS.visible_blot, _SPOT)
    return visibility.clip(max=1)


def _lower_quartile(values: Map) -> float:
    return float(np.sort(values)[len(values) // 4]) if len(values) else 0
