"""How large an image may be, by its header, and the strips that keep the work on it small."""

from collections.abc import Callable

from wood_monitor.errors import UnreadableError

MAX_PIXELS = 80_000_000
# Pillow spends tens of bytes on each row and column, however thin the image is.
MAX_SIDE = 250_000
# As much as the largest file, so that compression lets no more in. It holds MAX_PIXELS of 16-bit RGB.
MAX_DECODED_BYTES = 512 * 2**20
# For the formats that Pillow decodes in Python, at microseconds a pixel.
MAX_SLOW_PIXELS = 16_000_000
STRIP_PIXELS = 2**20

# Given an image's width and height before any pixel is decoded. It may wait until there is room.
Admit = Callable[[int, int], None]


def check_size(width: int, height: int, bytes_per_pixel: int) -> None:
    """Raise UnreadableError if an image of this size is over the budget."""
    if width * height > MAX_PIXELS:
        raise too_many_pixels()
    if max(width, height) > MAX_SIDE:
        raise UnreadableError("image_too_large", f"a side of the image has more than {MAX_SIDE:,} pixels")
    if width * height * bytes_per_pixel > MAX_DECODED_BYTES:
        raise UnreadableError("image_too_large", f"the image's pixels take more than {MAX_DECODED_BYTES:,} bytes")


def too_many_pixels() -> UnreadableError:
    """The refusal of an image that is over MAX_PIXELS."""
    return UnreadableError("image_too_large", f"the image has more than {MAX_PIXELS:,} pixels")


def strips(width: int, height: int) -> list[slice]:
    """Cut an image's rows into runs of about STRIP_PIXELS, since arithmetic in floats copies what it is given."""
    step = max(1, STRIP_PIXELS // width)
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]
