"""Image files to the square RGB pixels that the encoder takes."""

import io
import warnings

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from wood_monitor.errors import UnreadableError

Pixels = NDArray[np.uint8]

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
MAX_PIXELS = 80_000_000
SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)

# MAX_PIXELS is lower than the size at which Pillow warns.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def decode(data: bytes, side: int, resample: Image.Resampling) -> Pixels:
    """Return (side, side, 3) pixels. The whole frame is squashed, since a crop would hide faults at its edges."""
    if not data:
        raise UnreadableError("empty_image", "the image has no bytes")
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            # Twice the target keeps a reduced JPEG decode close to a full one.
            image.draft("RGB", (2 * side, 2 * side))
            ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(_to_rgb(image).resize((side, side), resample))
    except Image.DecompressionBombError:
        raise UnreadableError("image_too_large", f"the image has more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UnreadableError("not_an_image", f"the bytes are none of {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many unrelated types on damaged files.
        raise UnreadableError("damaged_image", f"the image cannot be decoded: {error}") from error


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
