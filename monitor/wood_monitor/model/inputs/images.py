"""Image files to the square RGB pixels that the encoder takes."""

import io
import re
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from wood_monitor.errors import UnreadableError

Pixels = NDArray[np.uint8]

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
MAX_PIXELS = 80_000_000
HUGE_PIXELS = 10_000_000
DICOM_PREAMBLE_BYTES = 128
SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
# Pillow's names for 16-bit colour, which end in the byte order: big, little or native.
DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")

# MAX_PIXELS is lower than the size at which Pillow warns.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)

# So that the peak of memory does not grow with the number of threads that decode.
_decoding_a_huge_one = threading.Lock()


def decode(data: bytes, side: int, resample: Image.Resampling) -> Pixels:
    """Return (side, side, 3) pixels. The whole frame is squashed, since a crop would hide faults at its edges."""
    return np.asarray(_read(data, side, lambda image: image.resize((side, side), resample)))


def preview(data: bytes, side: int) -> Image.Image:
    """Decode an image for people: what the model sees, but in the frame's own proportions, within a square."""

    def shrink(image: Image.Image) -> Image.Image:
        scale = min(side / max(image.size), 1)
        small = image.resize((max(round(scale * image.width), 1), max(round(scale * image.height), 1)))
        small.info = {}  # The file's comments and profiles stay behind.
        return small

    return _read(data, side, shrink)


def _read(data: bytes, side: int, resize: Callable[[Image.Image], Image.Image]) -> Image.Image:
    if not data:
        raise UnreadableError("empty_image", "the image has no bytes")
    try:
        with ExitStack() as turn, _open(data) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            # Twice the target keeps a reduced JPEG decode close to a full one.
            image.draft("RGB", (2 * side, 2 * side))
            if image.width * image.height > HUGE_PIXELS:
                turn.enter_context(_decoding_a_huge_one)
            is_deep_colour = any(DEEP_COLOUR.search(str(tile.args)) for tile in getattr(image, "tile", ()))
            ImageOps.exif_transpose(image, in_place=True)
            upright = _with_low_bytes(image, data) if is_deep_colour else image
            return resize(_to_rgb(upright))
    except UnreadableError:
        raise
    except Image.DecompressionBombError:
        raise UnreadableError("image_too_large", f"the image has more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        detail = f"the bytes are no readable {', '.join(FORMATS)} or DICOM"
        if data.startswith(tuple(TiffImagePlugin.PREFIXES)):
            detail = "the TIFF is cut short, or holds floats that are not read: in colour, or of 16 or 64 bits"
        raise UnreadableError("not_an_image", detail) from None
    except Exception as error:  # Pillow's decoders raise many unrelated types on damaged files.
        raise UnreadableError("damaged_image", f"the image cannot be decoded: {error}") from error


def _open(data: bytes) -> Image.Image:
    if not data.startswith(b"DICM", DICOM_PREAMBLE_BYTES):
        return Image.open(io.BytesIO(data), formats=FORMATS)
    try:
        from wood_monitor.model.inputs.dicom import display
    except ImportError:
        raise UnreadableError("unsupported_image", "DICOM needs the extra `wood-monitor[dicom]`") from None
    return display(data, MAX_PIXELS)


def _with_low_bytes(high: Image.Image, data: bytes) -> Image.Image:
    """Pillow keeps each colour sample's high byte, so 12 bits look black. The opposite byte order gives the rest."""
    values = np.asarray(high)[..., :3]
    if values.max() >= 2 ** (SENSOR_BIT_DEPTHS[-2] - 8):
        return high

    def swapped(mode: str) -> str:
        return DEEP_COLOUR.sub(lambda name: name[1] + ("L" if name[2] == "B" else "B"), mode)

    with Image.open(io.BytesIO(data), formats=FORMATS) as low:
        for number, tile in enumerate(low.tile):
            args: Any = tile.args
            low.tile[number] = tile._replace(
                args=swapped(args) if isinstance(args, str) else (swapped(args[0]), *args[1:])
            )
        ImageOps.exif_transpose(low, in_place=True)
        whole = values * np.float32(256)
        whole += np.asarray(low)[..., :3]
    image = Image.fromarray(_to_eight_bits(whole, is_float=False))
    if high.mode == "RGBA":
        image.putalpha(high.getchannel("A"))
    return image


def _to_rgb(image: Image.Image) -> Image.Image:
    """Sparing with copies, each of which may take 320 MB."""
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_eight_bits(np.array(image, np.float32), image.mode == "F"))
    if image.has_transparency_data:
        overlay = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(overlay, mask=overlay)
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(values: NDArray[np.float32], is_float: bool) -> Pixels:
    """Scale, in place, by the smallest usual range that holds the values. Pillow would clip them to white."""
    values[~np.isfinite(values)] = 0
    values -= min(values.min(), 0)
    brightest = float(values.max())
    ranges = [1] * is_float + [2**bits - 1 for bits in SENSOR_BIT_DEPTHS]
    values *= 255 / next((top for top in ranges if brightest <= top), brightest)
    return np.rint(values, out=values).astype(np.uint8)
