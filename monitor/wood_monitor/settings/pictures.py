"""The settings for how pictures are read."""

from typing import Annotated, Literal

from pydantic import field_validator
from pydantic_settings import NoDecode

from wood_monitor.settings.groups import Group

# The values that are shown as black and as white.
PixelRange = tuple[float, float]
RangeSetting = PixelRange | Literal["model", "frame"]


class PictureSettings(Group, title="Pictures"):
    """[images.md](images.md#brightness) explains this."""

    pixel_range: Annotated[RangeSetting, NoDecode] = "model"
    """The values that are black and white in frames of more than 8 bits, such as `[0, 4095]` or `0,4095`. `model` takes
    the range that `fit` found for the source, and `frame` finds one for each frame."""

    @field_validator("pixel_range", mode="before")
    @classmethod
    def _black_and_white(cls, value: object) -> object:
        if value in ("model", "frame"):
            return value
        ends = value.strip("[]").split(",") if isinstance(value, str) else value
        try:
            black, white = map(float, ends if isinstance(ends, list | tuple) else ())
        except (TypeError, ValueError):
            raise ValueError("should be `model`, `frame`, or two numbers such as [0, 4095]") from None
        if not black < white:
            raise ValueError("should have the value for black first, and a higher one for white")
        return black, white
