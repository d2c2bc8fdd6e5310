"""A test card, and ways to write it at other depths."""

import io

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from wood_monitor.model.inputs.brightness import EACH_FRAME
from wood_monitor.model.inputs.images import decode

SIDE = 64
_rows, _columns = np.mgrid[:SIDE, :SIDE]
COLOUR = np.dstack([4 * _columns, 40 + 3 * _rows, 250 - _rows - 2 * _columns]).astype(np.uint8)
COLOUR[8:24, 8:24], COLOUR[8:24, 40:56] = 0, 255
GREY = np.array(Image.fromarray(COLOUR).convert("L"))


def between(black, white, dtype=np.uint16, card=GREY):
    values = black + card / 255 * (white - black)
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def as_png(values):
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))


def as_tiff(values, photometric="minisblack", **options):
    tifffile.imwrite(file := io.BytesIO(), values, photometric=photometric, **options)
    return file.getvalue()


def errors(data, expected=GREY, scale=EACH_FRAME):
    """How far each decoded value is from the expected picture's."""
    return np.abs(decode(data, SIDE, Image.Resampling.BILINEAR, scale).astype(int) - np.atleast_3d(expected))
