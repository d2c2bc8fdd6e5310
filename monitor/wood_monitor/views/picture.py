"""The few kilobytes of a frame that the view checks need."""

import functools
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import uniform_filter

from wood_monitor.views.limits import LIMITS

Map = NDArray[np.float32]
Bytes = NDArray[np.uint8]

# Pixels, and then cells along one side of each map. Redis and model folders store these maps, so none can change.
SIDE, THUMBNAIL, CELLS, PATCHES = 224, 56, 28, 14
HEAT_GROUPS = 3
DETAIL_STEPS, HEAT_STEPS = 40, 4
# In grey levels. Below these, a cell's detail and a thumbnail's edges are mostly rounding.
DETAIL_FLOOR, EDGE_FLOOR = 0.15, 1.0
# Keeps the logarithm of brightness steady near black.
BLACK_LEVEL = 16
WHITE = 245
TILES = 8


@dataclass(frozen=True, eq=False)
class Picture:
    """A grey thumbnail, how much fine detail each cell had, and what the patch classifiers made of it."""

    thumbnail: Bytes  # (THUMBNAIL, THUMBNAIL)
    packed_detail: Bytes  # (CELLS, CELLS)
    packed_heat: NDArray[np.int8] | None = None  # (HEAT_GROUPS, PATCHES, PATCHES)

    @classmethod
    def of(cls, pixels: Bytes, heat: Map | None = None) -> Self:
        """Build it from square RGB `pixels`, and each group of faults' (G, P, P) log-odds of damage."""
        grey = Image.fromarray(pixels).convert("L").resize((SIDE, SIDE), Image.Resampling.BICUBIC)
        fine = np.sqrt(pooled(np.square(_laplacian(np.asarray(grey)) / 4), CELLS))
        detail = np.rint(DETAIL_STEPS * np.log1p(fine / DETAIL_FLOOR)).clip(max=255).astype(np.uint8)
        thumbnail = np.asarray(grey.reduce(SIDE // THUMBNAIL))
        if heat is None or len(heat) != HEAT_GROUPS or not np.isfinite(heat).all():
            return cls(thumbnail, detail)
        resized = np.array([Image.fromarray(group).resize((PATCHES, PATCHES), Image.Resampling.BOX) for group in heat])
        return cls(thumbnail, detail, np.rint(HEAT_STEPS * resized).clip(-128, 127).astype(np.int8))

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """Rebuild a picture from the bytes of `pack`. Raises ValueError for any others."""
        thumbnail, detail, heat = np.split(np.frombuffer(data, np.uint8), [THUMBNAIL**2, THUMBNAIL**2 + CELLS**2])
        maps = heat.view(np.int8).reshape(HEAT_GROUPS, PATCHES, PATCHES) if len(heat) else None
        return cls(thumbnail.reshape(THUMBNAIL, THUMBNAIL), detail.reshape(CELLS, CELLS), maps)

    def __deepcopy__(self, _: object) -> Self:
        return self  # It never changes, and what has been computed from it is worth keeping.

    def pack(self) -> bytes:
        parts = (self.thumbnail, self.packed_detail, self.packed_heat)
        return b"".join(part.tobytes() for part in parts if part is not None)

    @property
    def detail(self) -> Map:
        """(CELLS, CELLS) the logarithm of the contrast between neighbouring pixels."""
        return self.packed_detail.astype(np.float32) / np.float32(DETAIL_STEPS) + np.float32(np.log(DETAIL_FLOOR))

    @cached_property
    def heat(self) -> Map | None:
        """(HEAT_GROUPS, PATCHES, PATCHES) the patch classifiers' log-odds of damage, if there are any."""
        return None if self.packed_heat is None else self.packed_heat.astype(np.float32) / np.float32(HEAT_STEPS)

    @cached_property
    def contrast(self) -> Map:
        """(CELLS, CELLS) the contrast between neighbouring pixels of the thumbnail, which mild blur leaves alone."""
        return np.sqrt(pooled(np.square(self._edges()), CELLS))

    @cached_property
    def flat_share(self) -> float:
        """The share of its cells that have next to no contrast."""
        return float(np.mean(self.contrast < LIMITS.flat_contrast))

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
        levelled: Map = edges / np.sqrt(uniform_filter(np.square(edges), 5).clip(min=0) + EDGE_FLOOR**2)
        return unit(levelled)

    @cached_property
    def light(self) -> Map:
        """(7, 7) the logarithm of brightness."""
        return np.log(pooled(self.thumbnail.astype(np.float32), 7) + BLACK_LEVEL)

    @cached_property
    def shade(self) -> Map:
        """(CELLS, CELLS) the logarithm of each cell's brightness."""
        return np.log(pooled(self.thumbnail.astype(np.float32), CELLS) + BLACK_LEVEL)

    @cached_property
    def level(self) -> float:
        """The logarithm of the mean brightness."""
        return float(np.log(self.thumbnail.mean() + BLACK_LEVEL))

    @cached_property
    def white_share(self) -> float:
        return float(np.mean(self.thumbnail >= WHITE))

    def _edges(self) -> Map:
        grey = self.thumbnail.astype(np.float32)
        edges: Map = grey - uniform_filter(grey, 3)
        return edges


def _laplacian(grey: Bytes) -> Map:
    """As scipy's, which takes several times as long."""
    padded = np.pad(grey, 1, "edge").astype(np.int16)
    around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    return (around - 4 * padded[1:-1, 1:-1]).astype(np.float32)


def tile_digests(pixels: Bytes) -> list[int]:
    """A digest of each tile's pixels, row by row. A tile of one flat colour never changes anyway, and gets 0."""
    rows, columns = map(_tile_slices, pixels.shape[:2])
    tiles = [pixels[row, column].tobytes() for row in rows for column in columns]
    return [0 if tile[3:] == tile[:-3] else 1 + crc32c(tile) % 65_535 for tile in tiles]


@functools.cache
def _tile_slices(length: int) -> list[slice]:
    return [slice(part[0], part[-1] + 1) for part in np.array_split(range(length), TILES)]


def pooled(values: Map, side: int) -> Map:
    """The means of a square map over `side` by `side` cells."""
    step = len(values) // side
    means: Map = values.reshape(side, step, side, step).sum(1).sum(2) / np.float32(step**2)
    return means


def unit(values: Map) -> Map:
    """Scale a map to unit length. One that is almost zero stays small."""
    return values / np.float32(max(float(np.linalg.norm(values)), 1e-3))
