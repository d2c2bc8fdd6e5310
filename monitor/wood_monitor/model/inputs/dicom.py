"""The first frame of a DICOM file, as a viewer shows it."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, pixels, uid

from wood_monitor.errors import UnreadableError
from wood_monitor.model.inputs.brightness import Scale, measure, thinned
from wood_monitor.model.inputs.budget import Admit, check_size, strips
from wood_monitor.model.inputs.formats import DICOM_PREAMBLE_BYTES
from wood_monitor.model.inputs.samples import Convert

Values = NDArray[Any]

FILE_META_BYTES = 1024


def display(data: bytes, scale: Scale, admit: Admit) -> Image.Image:
    """Render a DICOM file's first frame in 8 bits, through its own window or look-up table if it has one."""
    # pydicom would inflate the whole file, to any size, before its header could be checked.
    if uid.DeflatedExplicitVRLittleEndian.encode() in data[:FILE_META_BYTES]:
        raise UnreadableError("unsupported_image", "deflated DICOM is not read; send another transfer syntax")
    has_only_the_prefix = data.startswith(b"DICM") and not data.startswith(b"DICM", DICOM_PREAMBLE_BYTES)
    scan = pydicom.dcmread(io.BytesIO(data[4:] if has_only_the_prefix else data), force=True)
    if "TransferSyntaxUID" not in scan.file_meta:  # A bare data set, whose encoding pydicom has made out.
        is_implicit, _ = scan.original_encoding
        scan.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
    if "Rows" not in scan:
        raise UnreadableError("not_an_image", "the DICOM file holds no image")
    check_size(scan.Columns, scan.Rows, scan.SamplesPerPixel * scan.BitsAllocated // 8)
    _check_decoder(scan.file_meta.TransferSyntaxUID)
    admit(scan.Columns, scan.Rows)
    values = pixels.pixel_array(scan, index=0)
    parts = [values[rows] for rows in strips(scan.Columns, scan.Rows)]
    shares: Iterable[Values]
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        brightest = max(pixels.apply_color_lut(part, scan).max() for part in parts)
        top = np.float32(255 if brightest <= 255 else 65535)  # Many put 8 bits in 16.
        shares = (pixels.apply_color_lut(part, scan) / top for part in parts)
    elif scan.SamplesPerPixel > 1:
        shares = (part / np.float32(2**scan.BitsStored - 1) for part in parts)
    else:
        shares = _brightness(values, parts, scan, scale)
    return Image.fromarray(np.concatenate([np.rint(255 * part.clip(0, 1)).astype(np.uint8) for part in shares]))


def _check_decoder(syntax: uid.UID) -> None:
    try:
        available = pixels.get_decoder(syntax).is_available
    except NotImplementedError:
        raise UnreadableError("unsupported_image", f"DICOM's {syntax.name} is not read") from None
    if not available:
        raise UnreadableError(
            "unsupported_image", f"DICOM's {syntax.name} needs a decoder: `pip install 'pylibjpeg[all]'`"
        )


def _brightness(values: Values, parts: Sequence[Values], scan: Dataset, scale: Scale) -> Iterator[Values]:
    """From 0 to 1: rescaled to the modality's units, and then through the first window or look-up table."""
    units = _first_frames(scan, "PixelValueTransformationSequence")
    rescale = _if_it_works(lambda: partial(pixels.apply_modality_lut, ds=units), values[:1]) or np.asarray
    view = _if_it_works(lambda: _own_view(scan), rescale(values[:1]))
    show = view or _stretch(values, parts, rescale, scan, scale)
    is_inverted = scan.PhotometricInterpretation == "MONOCHROME1" or (
        scan.get("PresentationLUTShape") == "INVERSE" and not scale.legacy
    )
    for part in parts:
        shares = 1 - show(rescale(part)) if is_inverted else show(rescale(part))
        yield shares if view or scale.legacy else np.where(_is_padding(part, scan), 0, shares)


def _if_it_works(make: Callable[[], Convert | None], row: Values) -> Convert | None:
    """A step whose tags are empty or malformed is left out, as viewers do."""
    with suppress(AttributeError, TypeError, ValueError):
        if step := make():
            step(row)
            return step
    return None


def _own_view(scan: Dataset) -> Convert | None:
    view = _first_frames(scan, "FrameVOILUTSequence")
    if view.get("WindowWidth") and view.get("WindowCenter") is not None:
        # pydicom maps a window onto the dataset's own range, so it is given a dataset of 8 bits.
        screen = Dataset()
        screen.PhotometricInterpretation, screen.BitsStored, screen.PixelRepresentation = "MONOCHROME2", 8, 0
        screen.WindowCenter, screen.WindowWidth = view.WindowCenter, view.WindowWidth
        screen.VOILUTFunction = view.get("VOILUTFunction") or "LINEAR"
        return lambda part: pixels.apply_windowing(part, screen).astype(np.float32) / 255
    if tables := view.get("VOILUTSequence"):
        scan.VOILUTSequence = tables
        top: int = 2 ** tables[0].LUTDescriptor[2] - 1
        tables[0].LUTDescriptor[2] = 16  # With 8, pydicom's index into the table would wrap at 256.
        return lambda part: pixels.apply_voi(np.rint(part).astype(np.int32), scan).astype(np.float32) / top
    return None


def _stretch(values: Values, parts: Sequence[Values], rescale: Convert, scan: Dataset, scale: Scale) -> Convert:
    """For a scan with no view of its own: the source's range, or else from its darkest pixel to its brightest."""
    if rescale(values[:1]).dtype == np.uint8 and scan.BitsStored == 8:
        low, high = 0.0, 255.0
    elif scale.range:
        low, high = scale.range
    else:
        kept: Iterable[Values] = map(rescale, parts)
        if not scale.legacy:
            some = thinned(values)[..., None]
            levels = measure(rescale(some), _is_padding(some, scan))
            reach = levels.span / 2 or np.inf  # Highlights lie within it, and stuck pixels beyond.
            real = (rescale(part)[~_is_padding(part, scan)] for part in parts)
            kept = (part[(part >= levels.low - reach) & (part <= levels.high + reach)] for part in real)
        ends = np.array([(part.min(), part.max()) for part in kept if part.size] or [(0, 0)])
        low, high = float(ends.min()), float(ends.max())
    return lambda part: (part.astype(np.float32) - low) / (high - low or 1)


def _is_padding(stored: Values, scan: Dataset) -> NDArray[np.bool_]:
    named = [scan.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # The cast mends a signed value that was written as unsigned.
    ends = np.array([each for each in named if isinstance(each, int)]).astype(stored.dtype)
    return (stored >= ends.min()) & (stored <= ends.max()) if ends.size else ~np.isfinite(stored)


def _first_frames(scan: Dataset, macro: str) -> Dataset:
    """Enhanced files keep these values for each frame, or for all, and not at the top."""
    for name in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if (groups := scan.get(name)) and (items := groups[0].get(macro)):
            found: Dataset = items[0]
            return found
    return scan
