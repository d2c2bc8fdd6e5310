"""Which library reads which file, and what is said of the files that none reads."""

import io
import re
import struct
from contextlib import suppress

import filetype
import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from wood_monitor.errors import UnreadableError
from wood_monitor.model.inputs import jpeg, png
from wood_monitor.model.inputs.budget import MAX_SLOW_PIXELS, Admit, check_size
from wood_monitor.model.inputs.samples import Samples
from wood_monitor.model.inputs.tiff import read_tiff

# Not EPS, which runs Ghostscript, nor the icons, which Pillow decodes before their size can be checked.
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "AVIF", "GIF", "JPEG2000", "QOI", "PSD", "DDS", "SUN")
# Other bytes may begin as these do, so a bad header does not show a damaged image.
LOOSE_FORMATS = ("PPM", "SGI", "PCX", "TGA")
DICOM_PREAMBLE_BYTES = 128
DICOM_FIRST_GROUPS = (b"DICM", b"\x02\x00", b"\x08\x00")
DICOM_PIXEL_DATA = b"\xe0\x7f\x10\x00"
SIGNED = 2
WHOLE_SIZE = "whole size"  # In the `info` of a picture that may have come out reduced.
DEEP_PNG = re.compile(r"(LA|RGBA?);16")
# What Pillow raises for a file that it cannot make out.
PILLOW_ERRORS = (OSError, SyntaxError, ValueError, TypeError, LookupError, struct.error)


def is_dicom(data: bytes) -> bool:
    """Whether the bytes are a DICOM file, or a data set that lacks the file's header."""
    has_header = data.startswith(b"DICM", DICOM_PREAMBLE_BYTES)
    return has_header or (data.startswith(DICOM_FIRST_GROUPS) and DICOM_PIXEL_DATA in data)


def read(data: bytes, side: int, admit: Admit) -> Image.Image | Samples:
    """Decode the first picture in a file other than DICOM. A JPEG may come out reduced, to no less than `side`."""
    try:
        return _with_pillow(jpeg.without_padding(data), side, admit)
    except PILLOW_ERRORS as error:
        if data.startswith(tuple(TiffImagePlugin.PREFIXES)):
            return _second_try_at_tiff(data, admit, error)
        if not data.startswith(png.SIGNATURE):
            raise _unknown(data) if isinstance(error, UnidentifiedImageError) else error from None
    return png.read_png(data, admit)


def _with_pillow(data: bytes, side: int, admit: Admit) -> Image.Image | Samples:
    image = _open(data)
    _check_header(image)
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.mode != "CMYK":
        bits = max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, [1]))
        is_planar = image.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
        is_signed = SIGNED in image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, ())
        if bits > 8 or is_signed or (is_planar and image.mode in ("L", "LA")):
            return read_tiff(data, admit)
    is_deep_png = image.format == "PNG" and DEEP_PNG.match(str(image.tile[0].args))
    whole_size = image.size
    image.draft("RGB", (side, side))
    image.info[WHOLE_SIZE] = whole_size
    admit(*image.size)
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO") or data.endswith(jpeg.END):
            raise
        image.close()
        admit(*whole_size)
        if not jpeg.lacks_only_its_end(data):
            raise
        return _with_pillow(data + jpeg.END, side, admit)
    if is_deep_png:
        orientation, info = orientation_of(image), image.info
        image.close()
        return png.read_png(data, admit, orientation, info)
    if image.mode.startswith(("I", "F")):
        values = np.atleast_3d(np.asarray(image))
        return Samples(values, "L", 8 * values.itemsize, orientation=orientation_of(image), info=image.info)
    return image


def _open(data: bytes) -> ImageFile.ImageFile:
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        with suppress(*PILLOW_ERRORS):
            return Image.open(io.BytesIO(data), formats=LOOSE_FORMATS)
        raise


def _check_header(image: ImageFile.ImageFile) -> None:
    # Only four deep channels can be over the budget of bytes and within that of pixels. OpenJPEG holds 32 bits of each.
    has_four = any(re.search(r"(RGB[AaX]|CMYK);16", str(tile.args)) for tile in image.tile)
    bytes_per_pixel = 4 * len(image.getbands()) if image.format == "JPEG2000" else 8 if has_four else 6
    check_size(*image.size, bytes_per_pixel)
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # A tile is decoded whole, even if it dwarfs the image.
        tags = image.tag_v2
        check_size(tags.get(TiffImagePlugin.TILEWIDTH, 0), tags.get(TiffImagePlugin.TILELENGTH, 0), bytes_per_pixel)
    is_slow = image.format != "BMP" and any(tile.codec_name in Image.DECODERS for tile in image.tile)
    if is_slow and image.width * image.height > MAX_SLOW_PIXELS:
        raise UnreadableError(
            "image_too_large", f"this kind of {image.format} is read up to {MAX_SLOW_PIXELS:,} pixels"
        )


def _second_try_at_tiff(data: bytes, admit: Admit, first: Exception) -> Samples:
    try:
        return read_tiff(data, admit)
    except UnreadableError as problem:
        # Pillow knew this kind of TIFF, so the kind is not what is wrong.
        if problem.cause == "unsupported_image" and not isinstance(first, UnidentifiedImageError):
            raise first from None
        raise


def orientation_of(image: Image.Image) -> object:
    """The image's EXIF orientation, or None if it has none that can be read."""
    with suppress(*PILLOW_ERRORS):
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def _unknown(data: bytes) -> UnreadableError:
    if not (kind := filetype.guess(data)):
        return UnreadableError("not_an_image", "the bytes are in no known image format, such as JPEG, PNG or TIFF")
    name = kind.extension.upper()
    if Image.registered_extensions().get(f".{kind.extension}") in FORMATS:
        return UnreadableError("damaged_image", f"the {name} file's header is damaged, or of a kind that is not read")
    return UnreadableError("not_an_image", f"the bytes are {name} ({kind.mime}), which is not read; send JPEG or PNG")
