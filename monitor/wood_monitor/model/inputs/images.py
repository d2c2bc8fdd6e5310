"""Image files to the square RGB pixels that the encoder takes."""

import io
import re
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from wood_monitor.errors import UnreadableError
from wood_monitor.model.inputs.budget import check_size, strips, too_many_pixels

Pixels = NDArray[np.uint8]

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
HUGE_PIXELS = 10_000_000
DICOM_PREAMBLE_BYTES = 128
SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
# Pillow's names for 16-bit colour, which end in the byte order: big, little or native.
DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
FOUR_DEEP_CHANNELS = re.compile(r"(RGB[AaX]|CMYK);16")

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
        with ExitStack() as turn:

            def admit(width: int, height: int) -> None:
                # A thin image is first stretched to the target's width.
                if max(width, side) * height > HUGE_PIXELS:
                    turn.enter_context(_decoding_a_huge_one)

            if data.startswith(b"DICM", DICOM_PREAMBLE_BYTES):
                return resize(_to_rgb(_dicom(data, admit)))
            with Image.open(io.BytesIO(data), formats=FORMATS) as image:
                _check_header(image)
                # Twice the target keeps a reduced JPEG decode close to a full one.
                image.draft("RGB", (2 * side, 2 * side))
                admit(*image.size)
                is_deep_colour = any(DEEP_COLOUR.search(str(tile.args)) for tile in getattr(image, "tile", ()))
                ImageOps.exif_transpose(image, in_place=True)
                if is_deep_colour:
                    _add_low_bytes(image, data)
                return resize(_to_rgb(image))
    except UnreadableError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):  # A host may have made warnings errors.
        raise too_many_pixels() from None
    except MemoryError:
        raise UnreadableError("image_too_large", "there is too little memory to decode the image") from None
    except UnidentifiedImageError:
        detail = f"the bytes are no readable {', '.join(FORMATS)} or DICOM"
        if data.startswith(tuple(TiffImagePlugin.PREFIXES)):
            detail = "the TIFF is cut short, or holds floats that are not read: in colour, or of 16 or 64 bits"
        raise UnreadableError("not_an_image", detail) from None
    except Exception as error:  # Pillow's decoders raise many unrelated types on damaged files.
        raise UnreadableError("damaged_image", f"the image cannot be decoded: {error}") from error


def _check_header(image: Image.Image) -> None:
    # Only 16-bit samples in four channels can be over the budget of bytes and within that of pixels.
    has_four = any(FOUR_DEEP_CHANNELS.search(str(tile.args)) for tile in getattr(image, "tile", ()))
    bytes_per_pixel = 8 if has_four else 6
    check_size(*image.size, bytes_per_pixel)
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # A tile is decoded whole, even if it dwarfs the image.
        tags = image.tag_v2
        check_size(tags.get(TiffImagePlugin.TILEWIDTH, 0), tags.get(TiffImagePlugin.TILELENGTH, 0), bytes_per_pixel)


def _dicom(data: bytes, admit: Callable[[int, int], None]) -> Image.Image:
    try:
        from wood_monitor.model.inputs.dicom import display
    except ImportError:
        raise UnreadableError("unsupported_image", "DICOM needs the extra `wood-monitor[dicom]`") from None
    return display(data, admit)


def _add_low_bytes(high: Image.Image, data: bytes) -> None:
    """Pillow keeps each colour sample's high byte, so 12 bits look black. The opposite byte order gives the rest."""
    if any(_rows(high, rows)[..., :3].max() >= 2 ** (SENSOR_BIT_DEPTHS[-2] - 8) for rows in strips(*high.size)):
        return

    def swapped(mode: str) -> str:
        return DEEP_COLOUR.sub(lambda name: name[1] + ("L" if name[2] == "B" else "B"), mode)

    with Image.open(io.BytesIO(data), formats=FORMATS) as low:
        for number, tile in enumerate(low.tile):
            args: Any = tile.args
            low.tile[number] = tile._replace(
                args=swapped(args) if isinstance(args, str) else (swapped(args[0]), *args[1:])
            )
        ImageOps.exif_transpose(low, in_place=True)
        _paste_in_eight_bits(
            high, lambda rows: _rows(high, rows)[..., :3] * np.float32(256) + _rows(low, rows)[..., :3], is_float=False
        )


def _to_rgb(image: Image.Image) -> Image.Image:
    """Sparing with copies, each of which may take 320 MB."""
    if image.mode.startswith(("I", "F")):
        deep, image = image, Image.new("L", image.size)
        _paste_in_eight_bits(image, lambda rows: _rows(deep, rows).astype(np.float32), deep.mode == "F")
    if image.has_transparency_data:
        overlay = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(overlay, mask=overlay)
    return image if image.mode == "RGB" else image.convert("RGB")


def _paste_in_eight_bits(target: Image.Image, read: Callable[[slice], NDArray[Any]], is_float: bool) -> None:
    """Scale by the smallest usual range that holds the values, which Pillow would clip to white. Alpha stays."""

    def finite(rows: slice) -> NDArray[np.float32]:
        values = read(rows)
        values[~np.isfinite(values)] = 0
        return values

    extremes = np.array([(values.min(), values.max()) for values in map(finite, strips(*target.size))])
    darkest = min(extremes.min(), 0)
    brightest = float(extremes.max() - darkest)
    ranges = [1] * is_float + [2**bits - 1 for bits in SENSOR_BIT_DEPTHS]
    scale = 255 / next((top for top in ranges if brightest <= top), brightest)
    for rows in strips(*target.size):
        strip = Image.fromarray(np.rint((finite(rows) - darkest) * scale).astype(np.uint8))
        if target.mode == "RGBA":
            strip.putalpha(Image.fromarray(_rows(target, rows)[..., 3]))
        target.paste(strip, (0, rows.start))


def _rows(image: Image.Image, rows: slice) -> NDArray[Any]:
    return np.asarray(image.crop((0, rows.start, image.width, rows.stop)))
