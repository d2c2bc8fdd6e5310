"""Image files to the square RGB pixels that the encoder takes."""

import io
import threading
from collections.abc import Iterator, Set
from contextlib import ExitStack, contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from wood_monitor.errors import UnreadableError
from wood_monitor.model.inputs import formats
from wood_monitor.model.inputs.brightness import EACH_FRAME, Levels, Scale
from wood_monitor.model.inputs.budget import Admit, too_many_pixels
from wood_monitor.model.inputs.colour import to_srgb
from wood_monitor.model.inputs.samples import Samples

Pixels = NDArray[np.uint8]

HUGE_PIXELS = 10_000_000

# So that the peak of memory does not grow with the number of threads that decode. A second reader asks for it again.
_decoding_a_huge_one = threading.RLock()


def decode(data: bytes, side: int, resample: Image.Resampling, scale: Scale = EACH_FRAME) -> Pixels:
    """Return (side, side, 3) pixels. The whole frame is squashed, since a crop would hide faults at its edges."""
    return decode_with_size(data, side, {resample}, scale)[0][resample]


def decode_with_size(
    data: bytes, side: int, filters: Set[Image.Resampling], scale: Scale
) -> tuple[dict[Image.Resampling, Pixels], tuple[int, int]]:
    """As `decode` for each of the filters, with the width and the height of the upright frame."""
    with _reading(data, side) as admit:
        image = _shown(data, side, scale, admit)
        short, long = sorted(image.info.get(formats.WHOLE_SIZE) or image.size)
        size = (long, short) if image.width > image.height else (short, long)
        return {each: np.asarray(image.resize((side, side), each)) for each in filters}, size


def preview(data: bytes, side: int, scale: Scale = EACH_FRAME) -> Image.Image:
    """Decode an image for people: what the model sees, but in the frame's own proportions, within a square."""
    with _reading(data, side) as admit:
        image = _shown(data, side, scale, admit)
        share = min(side / max(image.size), 1)
        small = image.resize((max(round(share * image.width), 1), max(round(share * image.height), 1)))
    small.info = {}  # The file's comments and profiles stay behind.
    return small


def as_jpeg(image: Image.Image, quality: int = 92) -> bytes:
    """The default quality is a preview's."""
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


def levels_of(data: bytes) -> Levels | None:
    """A deep frame's levels. None for a file that says itself how bright it is, as DICOM and all of 8 bits do."""
    with _reading(data, 1) as admit:
        found = None if formats.is_dicom(data) else formats.read(data, 1, admit)
        return found.levels() if isinstance(found, Samples) else None


@contextmanager
def _reading(data: bytes, side: int) -> Iterator[Admit]:
    """Make a huge image wait its turn, and turn any failure into an UnreadableError."""
    if not data:
        raise UnreadableError("empty_image", "the image has no bytes")
    try:
        with ExitStack() as turn:

            def admit(width: int, height: int) -> None:
                # A thin image is first stretched to the target's width.
                if max(width, side) * height > HUGE_PIXELS:
                    turn.enter_context(_decoding_a_huge_one)

            yield admit
    except UnreadableError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):  # A host may have made warnings errors.
        raise too_many_pixels() from None
    except MemoryError:
        raise UnreadableError("image_too_large", "there is too little memory to decode the image") from None
    except Exception as error:  # The decoders raise many unrelated types on damaged files.
        raise UnreadableError("damaged_image", f"the image cannot be decoded: {error}") from error


def _shown(data: bytes, side: int, scale: Scale, admit: Admit) -> Image.Image:
    # Twice the target keeps a reduced JPEG decode close to a full one.
    image = _dicom(data, scale, admit) if formats.is_dicom(data) else formats.read(data, 2 * side, admit)
    if isinstance(image, Samples):
        image = image.picture(scale)
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except MemoryError:
        raise
    except Exception:  # Bad EXIF fails in many ways, either before the pixels are turned or once they are upright.
        pass
    shown = to_srgb(image, scale.legacy)
    shown.info = image.info
    return shown


def _dicom(data: bytes, scale: Scale, admit: Admit) -> Image.Image:
    try:
        from wood_monitor.model.inputs.dicom import display
    except ImportError:
        raise UnreadableError("unsupported_image", "DICOM needs the extra `wood-monitor[dicom]`") from None
    return display(data, scale, admit)
