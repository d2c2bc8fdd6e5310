"""The few kilobytes of a frame that the view checks need."""

import functools
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import convolve1d, minimum_filter

from wood_monitor.settings import cameras
from wood_monitor.settings.cameras import Mask
from wood_monitor.views.limits import LIMITS

Map = NDArray[np.float32]
Bytes = NDArray[np.uint8]

# Pixels, and then cells along one side of each map. Stored views have these maps, so none can change.
SIDE, THUMBNAIL, CELLS = 224, 56, cameras.CELLS
DETAIL_STEPS = 40
# In grey levels. Below these, a cell's detail and a thumbnail's edges are mostly rounding.
DETAIL_FLOOR, EDGE_FLOOR = 0.15, 1.0
# Keeps the logarithm of brightness steady near black.
BLACK_LEVEL = 16
WHITE = 245
# Weights for the sum over so many pixels each way, which is exact for grey levels.
_THREES, _FIVES = (convolve1d(np.eye(THUMBNAIL, dtype=np.float32), np.ones(pixels), 0) for pixels in (3, 5))


@dataclass(frozen=True, eq=False)
class Picture:
    """A grey thumbnail, and how much fine detail each cell had. Its measures leave out what is under its `mask`."""

    thumbnail: Bytes  # (THUMBNAIL, THUMBNAIL)
    packed_detail: Bytes  # (CELLS, CELLS)
    mask: Mask = ()
    _masked: dict[Mask, Self] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, pixels: Bytes) -> Self:
        """From (SIDE, SIDE, 3) RGB pixels."""
        grey = Image.fromarray(pixels).convert("L")
        fine = np.sqrt(pooled(np.square(_laplacian(np.asarray(grey)) / 4), CELLS))
        detail = np.rint(DETAIL_STEPS * np.log1p(fine / DETAIL_FLOOR)).clip(max=255).astype(np.uint8)
        return cls(np.asarray(grey.reduce(SIDE // THUMBNAIL)), detail)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """Rebuild a picture from bytes that begin with those of `pack`. Raises ValueError for too few."""
        values = np.frombuffer(data, np.uint8, THUMBNAIL**2 + CELLS**2)
        thumbnail, detail = values[: THUMBNAIL**2], values[THUMBNAIL**2 :]
        return cls(thumbnail.reshape(THUMBNAIL, THUMBNAIL), detail.reshape(CELLS, CELLS))

    def __deepcopy__(self, _: object) -> Self:
        return self  # It never changes, and what has been computed from it is worth keeping.

    def pack(self) -> bytes:
        return self.thumbnail.tobytes() + self.packed_detail.tobytes()

    def under(self, mask: Mask) -> Self:
        """With the mask's boxes as bright as the rest is, and without detail."""
        if mask and mask not in self._masked:
            shown = _shown_cells(mask)
            fill = np.uint8(self.thumbnail[_doubled(shown)].mean())
            self._masked[mask] = type(self)(
                np.where(_doubled(shown), self.thumbnail, fill), self.packed_detail * shown, mask
            )
        return self._masked[mask] if mask else self

    def shifted(self, right: int, down: int) -> Self:
        """With its content moved by so many pixels of the thumbnail, and its edges repeated."""
        if not (right or down):
            return self
        rows, columns = ((np.arange(THUMBNAIL) - by).clip(0, THUMBNAIL - 1) for by in (down, right))
        detail = pooled(self.packed_detail[rows // 2][:, columns // 2].astype(np.float32), CELLS).astype(np.uint8)
        return type(self)(self.thumbnail[rows][:, columns], detail, self.mask)

    @property
    def shown(self) -> NDArray[np.bool_]:
        """(CELLS, CELLS) which cells are outside its mask."""
        return _shown_cells(self.mask)

    @cached_property
    def detail(self) -> Map:
        """(CELLS, CELLS) the logarithm of the contrast between neighbouring pixels."""
        return self.packed_detail.astype(np.float32) / np.float32(DETAIL_STEPS) + np.float32(np.log(DETAIL_FLOOR))

    @cached_property
    def contrast(self) -> Map:
        """(CELLS, CELLS) the contrast between neighbouring pixels of the thumbnail, which mild blur leaves alone."""
        return np.sqrt(pooled(np.square(self._edges()), CELLS))

    @cached_property
    def flat_share(self) -> float:
        """The share of its cells that have next to no contrast."""
        return float(np.mean(self.contrast[self.shown] < LIMITS.flat_contrast))

    @property
    def is_featureless(self) -> bool:
        return self.flat_share > LIMITS.featureless_share

    @property
    def is_black(self) -> bool:
        return self.is_featureless and bool(self.thumbnail.mean() < LIMITS.black_level)

    @cached_property
    def fineness(self) -> Map:
        """(CELLS, CELLS) the logarithm of fine detail, relative to coarse detail."""
        fineness: Map = np.log((np.exp(self.detail) + LIMITS.noise_contrast) / (self.contrast + LIMITS.noise_contrast))
        return fineness

    @cached_property
    def sharpness(self) -> float:
        """Its fineness, wherever it has detail."""
        return float(np.average(self.fineness, weights=self.contrast.clip(1e-3, LIMITS.strong_contrast) ** 2))

    @cached_property
    def structure(self) -> Map:
        """(THUMBNAIL, THUMBNAIL) of unit length: where the edges are, however strongly they are lit."""
        edges = self._edges()
        strength: Map = np.sqrt(filtered(np.square(edges), _FIVES) / 25 + EDGE_FLOOR**2, dtype=np.float32)
        return unit(np.divide(edges, strength, dtype=np.float32))

    @cached_property
    def light(self) -> Map:
        """The logarithm of brightness, in each of 7 by 7 places that is not all masked."""
        places = np.log(pooled(self.thumbnail.astype(np.float32), 7) + BLACK_LEVEL)
        return places[pooled(self.shown.astype(np.float32), 7) > 0]

    @cached_property
    def shade(self) -> Map:
        """(CELLS, CELLS) the logarithm of each cell's brightness."""
        return np.log(pooled(self.thumbnail.astype(np.float32), CELLS) + BLACK_LEVEL)

    @cached_property
    def is_clipped(self) -> NDArray[np.bool_]:
        """(CELLS, CELLS) which cells are nearly white or black."""
        grey = pooled(self.thumbnail.astype(np.float32), CELLS)
        return (grey > LIMITS.clipped_level) | (grey < LIMITS.black_level)

    @cached_property
    def level(self) -> float:
        """The logarithm of the mean brightness."""
        return float(np.log(self.thumbnail.mean() + BLACK_LEVEL))

    @cached_property
    def white_share(self) -> float:
        return float(np.mean(self.thumbnail >= WHITE))

    def _edges(self) -> Map:
        grey = self.thumbnail.astype(np.float32)
        edges: Map = grey - filtered(grey, _THREES) / np.float32(9)
        return edges * minimum_filter(_doubled(self.shown), 3) if self.mask else edges


@functools.cache
def _shown_cells(mask: Mask) -> NDArray[np.bool_]:
    shown = np.ones((CELLS, CELLS), bool)
    for cell in cameras.masked_cells(mask):
        shown[cell] = False
    return shown


def _doubled(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return cells.repeat(2, 0).repeat(2, 1)


def _laplacian(grey: Bytes) -> Map:
    """As scipy's, which takes several times as long."""
    padded = np.pad(grey, 1, "edge").astype(np.int16)
    around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    return (around - 4 * padded[1:-1, 1:-1]).astype(np.float32)


def filtered(maps: Map, weights: Map) -> Map:
    """Apply a matrix of weights down the columns and along the rows, which is quicker than scipy's filters."""
    return weights @ maps @ weights.T


def pooled(values: Map, side: int) -> Map:
    """The means of a square map over `side` by `side` cells."""
    return filtered(values, _averaging(len(values), side))


@functools.cache
def _averaging(length: int, side: int) -> Map:
    return np.eye(side, dtype=np.float32).repeat(length // side, 1) / np.float32(length // side)


def medians(values: Map) -> Map:
    """Along the last axis. For so few values, numpy's own takes several times as long as sorting them."""
    ordered, count = np.sort(values), values.shape[-1]
    middle: Map = (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2
    return middle


def unit(values: Map) -> Map:
    """Scale a map to unit length. One that is almost zero stays small."""
    return values / np.float32(max(float(np.linalg.norm(values)), 1e-3))
