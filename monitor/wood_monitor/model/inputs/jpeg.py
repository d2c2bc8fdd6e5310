"""A JPEG that lacks its end marker, as some cameras send."""

import io

from crc32c import crc32c
from PIL import Image

from wood_monitor.model.inputs.budget import strips

START, END = b"\xff\xd8", b"\xff\xd9"
PADDING = bytes(64)
# Coded data, also after whichever restart marker is due.
FILLER = b"".join(bytes(range(1, 65)) + bytes([0xFF, marker]) for marker in range(0xD0, 0xD8)) + bytes(range(1, 65))


def without_padding(data: bytes) -> bytes:
    """A JPEG without the zeros of a fixed buffer, which would decode as the rest of a picture that was cut short."""
    return data.rstrip(b"\0") if data.startswith(START) and data.endswith(PADDING) else data


def lacks_only_its_end(data: bytes) -> bool:
    """Whether no pixel depends on what follows the data. Given the marker, libjpeg would fill any gap in grey."""
    try:
        return _digest(data + END) == _digest(data + FILLER + END)
    except OSError:
        return False


def _digest(data: bytes) -> list[int]:
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
        return [crc32c(image.crop((0, rows.start, image.width, rows.stop)).tobytes()) for rows in strips(*image.size)]
