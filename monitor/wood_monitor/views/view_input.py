"""One frame, as the view checks get it."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from wood_monitor.messages import NoteFit, Scores
from wood_monitor.views.picture import HEAT_GROUPS, Bytes, Map, Picture, tile_digests


@dataclass(eq=False)
class ViewInput:
    """A frame's pixels, with what the model found in them and in its note.

    `heat` is each group of faults' (G, P, P) log-odds of damage. What takes time is worked out on first use.
    """

    pixels: Bytes
    heat: Map | None = None
    note: NoteFit | None = None
    # A frame goes through the rules twice, for its verdict and after the commit, mostly against the same key frames.
    comparisons: dict[tuple[str, ...], Any] = field(default_factory=dict)

    @classmethod
    def of(cls, pixels: Bytes, scores: Scores | None) -> Self:
        """Take the heat and the note's fit from `scores`, as far as they are usable."""
        if scores is None:
            return cls(pixels)
        heat = np.frombuffer(scores.heat, np.float32)
        side = math.isqrt(len(heat) // HEAT_GROUPS)
        is_whole = side and len(heat) == HEAT_GROUPS * side**2
        note = scores.note_fit if math.isfinite(scores.score) else None
        return cls(pixels, heat.reshape(HEAT_GROUPS, side, side) if is_whole else None, note)

    @cached_property
    def picture(self) -> Picture:
        return Picture.of(self.pixels, self.heat)

    @cached_property
    def tiles(self) -> list[int]:
        return tile_digests(self.pixels)

    def prepare(self) -> None:
        """Compute the slow cached properties now, on the caller's thread."""
        _ = self.picture.structure, self.picture.contrast, self.picture.light, self.tiles
