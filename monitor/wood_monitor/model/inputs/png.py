"""A PNG through libpng, which keeps all 16 bits of colour and passes over damaged metadata."""

import struct
from typing import Any

import imagecodecs
import numpy as np

from wood_monitor.model.inputs.budget import Admit, check_size
from wood_monitor.model.inputs.samples import Samples

SIGNATURE = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
RGBA = 6


def read_png(data: bytes, admit: Admit, orientation: object = None, info: dict[Any, Any] | None = None) -> Samples:
    """Read a PNG's pixels. Its `orientation` and `info` are given where Pillow could read them."""
    width, height, bits, colour_type = struct.unpack_from(">2I2B", data, len(SIGNATURE))
    has_four = colour_type == RGBA or (info is None or "transparency" in info)
    check_size(width, height, (4 if has_four else 3) * (2 if bits == 16 else 1))
    admit(width, height)
    values = np.atleast_3d(imagecodecs.png_decode(data))
    return Samples(values, MODES[values.shape[2]], 8 * values.itemsize, orientation=orientation, info=info or {})
