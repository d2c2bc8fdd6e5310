"""One frame, as the view checks get it."""

from typing import Annotated, Self

from pydantic import BaseModel, GetPydanticSchema
from pydantic_core import core_schema

from wood_monitor.views.picture import Bytes, Picture
from wood_monitor.views.stillness import tile_digests

Size = tuple[int, int]

_PACKED = core_schema.json_or_python_schema(
    core_schema.no_info_after_validator_function(Picture.unpack, core_schema.bytes_schema()),
    core_schema.is_instance_schema(Picture),
    serialization=core_schema.plain_serializer_function_ser_schema(
        Picture.pack, return_schema=core_schema.bytes_schema()
    ),
)


class ViewInput(BaseModel, ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"):
    """A frame's picture, a digest of each of its tiles, its own width and height, and its note's `cosine`."""

    picture: Annotated[Picture, GetPydanticSchema(lambda *_: _PACKED)]
    tiles: list[int]
    size: Size | None = None
    cosine: float | None = None

    @classmethod
    def of(cls, pixels: Bytes, size: Size | None = None, cosine: float | None = None) -> Self:
        """From (SIDE, SIDE, 3) RGB pixels."""
        return cls(picture=Picture.of(pixels), tiles=tile_digests(pixels), size=size, cosine=cosine)
