"""Which values of a deep frame are black and white."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from pydantic import BaseModel, ConfigDict

from wood_monitor.settings.pictures import PixelRange, RangeSetting

SENSOR_TOPS = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
# A picture that spans less than this share of its range is nearly flat.
FLAT_SHARE = 1 / 8
MEASURED_SIDE, SMALL_SIDE = 128, 16
STRAY_SHARE = 0.001


class Scale(NamedTuple):
    """How one source's frames are brought to 8 bits. With no `range`, each frame gives its own.

    `legacy` is for a model from before scales, which must go on seeing the pixels that it was trained on.
    """

    range: PixelRange | None = None
    legacy: bool = False


EACH_FRAME = Scale()


class Scales(BaseModel):
    """A model's ranges: `default`, and those of the `sources` that differ from it."""

    model_config = ConfigDict(frozen=True)

    legacy: bool = False
    default: PixelRange | None = None
    sources: dict[str, PixelRange | None] = {}

    def of(self, source: str, setting: RangeSetting = "model") -> Scale:
        """A source's scale, given its `pixel_range` setting."""
        if setting == "model":
            return Scale(self.sources.get(source, self.default), self.legacy)
        return Scale(None if setting == "frame" else setting, self.legacy)


class Levels(NamedTuple):
    """The darkest and brightest values of a scene."""

    low: float
    high: float
    is_float: bool

    @property
    def span(self) -> float:
        return self.high - self.low

    def usual_range(self) -> PixelRange:
        """That of the sensor's likely depth, or the levels themselves where that would show little, as for heat."""
        black = min(self.low, 0)
        top = self.high - black
        if self.is_float and top <= 1:
            width = 1.0
        elif top > SENSOR_TOPS[-1] or (self.is_float and top < SENSOR_TOPS[0] / 2):
            return (self.low, self.high) if self.span else (black, black + (top or 1))
        else:
            # It slides from each depth to the next, so that one count more cannot darken a frame fourfold.
            knees = [each for depth in SENSOR_TOPS for each in (depth, 2 * depth)][:-1]
            width = float(np.interp(top, knees, np.repeat(SENSOR_TOPS, 2)[1:]))
        is_merely_dark = not self.is_float and abs(self.low) <= self.span
        if 0 < self.span < FLAT_SHARE * width and not is_merely_dark:
            return self.low, self.high
        return black, black + width


def thinned(values: NDArray[Any]) -> NDArray[Any]:
    """An even grid of an image's pixels, which is enough to measure it by."""
    return values[:: max(1, len(values) // MEASURED_SIDE), :: max(1, values.shape[1] // MEASURED_SIDE)]


def measure(values: NDArray[Any], missing: NDArray[np.bool_]) -> Levels:
    """The levels of (H, W, C) values, without the `missing` ones and without stuck pixels, rows and columns."""
    is_float = values.dtype.kind == "f"
    if missing.all():
        return Levels(0, 0, is_float)
    filled = np.where(missing, np.median(values[~missing]), values).astype(np.float32)
    if (side := min(filled.shape[:2])) > 2:
        # The wider one also outvotes the two rows of telemetry that thermal cameras append.
        median, edge = (ImageFilter.MedianFilter(5), 2) if side > SMALL_SIDE else (ImageFilter.MedianFilter(3), 1)
        planes = (Image.fromarray(plane).filter(median) for plane in filled.transpose(2, 0, 1))
        filled = np.stack([np.asarray(plane)[edge:-edge, edge:-edge] for plane in planes])
    low, high = np.quantile(filled, [STRAY_SHARE, 1 - STRAY_SHARE], method="nearest").tolist()
    return Levels(low, high, is_float)
