"""One frame, as the view checks get it."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, GetPydanticSchema
from pydantic_core import core_schema

from wood_monitor.messages import Scores
from wood_monitor.views.picture import HEAT_GROUPS, Bytes, Picture, tile_digests

_PACKED = core_schema.json_or_python_schema(
    core_schema.no_info_after_validator_function(Picture.unpack, core_schema.bytes_schema()),
    core_schema.is_instance_schema(Picture),
    serialization=core_schema.plain_serializer_function_ser_schema(
        Picture.pack, return_schema=core_schema.bytes_schema()
    ),
)


class ViewInput(BaseModel, ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"):
    """A frame's picture, a digest of each of its tiles, the `side` that it was decoded to, and its note's `cosine`."""

    picture: Annotated[Picture, GetPydanticSchema(lambda *_: _PACKED)]
    tiles: list[int]
    side: int
    cosine: float | None = None

    @classmethod
    def of(cls, pixels: Bytes, scores: Scores | None) -> Self:
        """Take the damage's heat and the note's cosine from `scores`, as far as they are usable."""
        heat = np.frombuffer(scores.heat if scores else b"", np.float32)
        side = math.isqrt(len(heat) // HEAT_GROUPS)
        is_whole = side and len(heat) == HEAT_GROUPS * side**2
        picture = Picture.of(pixels, heat.reshape(HEAT_GROUPS, side, side) if is_whole else None)
        cosine = scores.sample.cosine if scores and scores.sample and math.isfinite(scores.score) else None
        return cls(picture=picture, tiles=tile_digests(pixels), side=len(pixels), cosine=cosine)
