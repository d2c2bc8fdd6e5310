"""A file's raw numbers, where Pillow's modes cannot hold them, and their picture in 8 bits."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from wood_monitor.model.inputs.brightness import SENSOR_TOPS, Levels, Scale, measure, thinned
from wood_monitor.model.inputs.budget import strips

# Beyond it lie only the floats that stand for no data, which a tag names to too few digits or not at all.
LARGEST_VALUE = 1e30

Convert = Callable[[NDArray[Any]], NDArray[Any]]


@dataclass(frozen=True)
class Samples:
    """(H, W, C) `values`: grey or RGB, and then alpha if `mode` has it, with Pillow's small "a" if premultiplied.

    `info` is metadata, by Pillow's names.
    """

    values: NDArray[Any]
    mode: str
    bits: int
    white_is_zero: bool = False
    nodata: float | None = None
    orientation: object = None
    info: dict[Any, Any] = field(default_factory=dict)

    def levels(self) -> Levels | None:
        """The scene's levels, or None if the file says which value is white."""
        # A colour profile describes the whole range of the type.
        if self.bits < 16 or (self.values.dtype == np.uint16 and self.info.get("icc_profile")):
            return None
        some = thinned(self._colours)
        return measure(some, self._missing(some))

    def picture(self, scale: Scale) -> Image.Image:
        """The image in 8 bits, made in strips. It is not yet upright."""
        is_legacy = scale.legacy and self.bits > 8
        if is_legacy and not scale.range:
            convert = self._by_legacy_rule()
        else:
            convert = self._by_range(scale, is_inverted=self.white_is_zero and not is_legacy)
        height, width = self.values.shape[:2]
        image = Image.new(self.mode, (width, height))
        for rows in strips(width, height):
            planes = [convert(self._colours[rows]).astype(np.uint8)]
            if self._has_alpha:
                planes.append(self._opacity(self.values[rows, :, -1:]))
            strip = Image.frombytes(self.mode, (width, rows.stop - rows.start), np.dstack(planes).tobytes())
            image.paste(strip, (0, rows.start))
        if self.mode.endswith("a"):
            image = image.convert(self.mode.upper())
        image.info = {name: self.info[name] for name in ("icc_profile", "gamma", "srgb") if name in self.info}
        image.getexif()[ExifTags.Base.Orientation] = self.orientation
        return image

    @property
    def _has_alpha(self) -> bool:
        return self.mode.endswith(("A", "a"))

    @property
    def _colours(self) -> NDArray[Any]:
        return self.values[..., :-1] if self._has_alpha else self.values

    def _missing(self, part: NDArray[Any]) -> NDArray[np.bool_]:
        missing: NDArray[np.bool_] = ~np.isfinite(part)
        if part.dtype.kind == "f" and part.dtype.itemsize > 2:
            missing |= np.abs(part) > LARGEST_VALUE
        return missing if self.nodata is None else missing | (part == self.nodata)

    def _opacity(self, alpha: NDArray[Any]) -> NDArray[Any]:
        if alpha.dtype.kind == "f":
            alpha = np.rint(255 * np.nan_to_num(alpha).clip(0, 1))
        else:
            alpha = alpha >> (self.bits - 8) if self.bits >= 8 else alpha * (255 // (2**self.bits - 1))
        return np.asarray(alpha, np.uint8)

    def _by_range(self, scale: Scale, is_inverted: bool) -> Convert:
        if scale.range and self.bits > 8:
            black, white = scale.range
        elif levels := self.levels():
            black, white = levels.usual_range()
        else:
            black = -(2 ** (self.bits - 1)) if self.values.dtype.kind == "i" else 0
            white = black + 2**self.bits - 1

        def convert(part: NDArray[Any]) -> NDArray[Any]:
            shown = part.astype(np.result_type(part, np.float32)).clip(black, white)
            shown -= white if is_inverted else black
            shown *= (-255 if is_inverted else 255) / (white - black)
            shown[self._missing(part)] = 0
            return shown.round()

        return convert

    def _by_legacy_rule(self) -> Convert:
        """The smallest usual range that holds every value. It must stay as it is, to the last rounding."""

        def finite(part: NDArray[Any]) -> NDArray[np.float32]:
            return np.nan_to_num(part.astype(np.float32), copy=False, posinf=0, neginf=0)

        parts = (finite(self._colours[rows]) for rows in strips(self.values.shape[1], len(self.values)))
        extremes = np.array([(part.min(), part.max()) for part in parts])
        darkest = min(extremes.min(), 0)
        brightest = float(extremes.max() - darkest)
        is_bright_colour = self.mode != "L" and brightest > SENSOR_TOPS[-2]
        if self.values.dtype == np.uint16 and (is_bright_colour or self.mode in ("LA", "RGBa")):
            return lambda part: part >> 8
        tops = [1] * (self.values.dtype.kind == "f") + list(SENSOR_TOPS)
        gain = 255 / next((top for top in tops if brightest <= top), brightest)
        return lambda part: np.rint((finite(part) - darkest) * gain)
