"""The first frame of a DICOM file, as a viewer shows it."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, pixels, uid

from wood_monitor.errors import UnreadableError
from wood_monitor.model.inputs.budget import check_size, strips

FILE_META_BYTES = 1024


def display(data: bytes, admit: Callable[[int, int], None]) -> Image.Image:
    """Render a DICOM file's first frame in 8 bits, through its own window or look-up table if it has one.

    `admit` is given the width and height before any pixel is decoded.
    """
    # pydicom would inflate the whole file, to any size, before its header could be checked.
    if uid.DeflatedExplicitVRLittleEndian.encode() in data[:FILE_META_BYTES]:
        raise UnreadableError("unsupported_image", "deflated DICOM is not read; send another transfer syntax")
    scan = pydicom.dcmread(io.BytesIO(data))
    if "Rows" not in scan:
        raise UnreadableError("not_an_image", "the DICOM file holds no image")
    check_size(scan.Columns, scan.Rows, scan.SamplesPerPixel * scan.BitsAllocated // 8)
    _check_decoder(scan.file_meta.TransferSyntaxUID)
    admit(scan.Columns, scan.Rows)
    values = pixels.pixel_array(scan, index=0)
    parts = [values[rows] for rows in strips(scan.Columns, scan.Rows)]
    shares: Iterable[NDArray[Any]]
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        brightest = max(pixels.apply_color_lut(part, scan).max() for part in parts)
        top = np.float32(255 if brightest <= 255 else 65535)  # Many put 8 bits in 16.
        shares = (pixels.apply_color_lut(part, scan) / top for part in parts)
    elif scan.SamplesPerPixel > 1:
        shares = (part / np.float32(2**scan.BitsStored - 1) for part in parts)
    else:
        shares = _brightness(parts, scan)
        if scan.PhotometricInterpretation == "MONOCHROME1":
            shares = (1 - part for part in shares)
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


def _brightness(stored: Sequence[NDArray[Any]], scan: Dataset) -> Iterator[NDArray[Any]]:
    """From 0 to 1: rescaled to the modality's units, and then through the first window or look-up table."""

    def rescaled() -> Iterator[NDArray[Any]]:
        units = _first_frames(scan, "PixelValueTransformationSequence")
        return (pixels.apply_modality_lut(part, units) for part in stored)

    view = _first_frames(scan, "FrameVOILUTSequence")
    if view.get("WindowWidth") and view.get("WindowCenter") is not None:
        # pydicom maps a window onto the dataset's own range, so it is given a dataset of 8 bits.
        screen = Dataset()
        screen.PhotometricInterpretation, screen.BitsStored, screen.PixelRepresentation = "MONOCHROME2", 8, 0
        screen.WindowCenter, screen.WindowWidth = view.WindowCenter, view.WindowWidth
        screen.VOILUTFunction = view.get("VOILUTFunction") or "LINEAR"
        return (pixels.apply_windowing(part, screen).astype(np.float32) / 255 for part in rescaled())
    if tables := view.get("VOILUTSequence"):
        scan.VOILUTSequence = tables
        top: int = 2 ** tables[0].LUTDescriptor[2] - 1
        tables[0].LUTDescriptor[2] = 16  # With 8, pydicom's index into the table would wrap at 256.
        indexes = (np.rint(part).astype(np.int32) for part in rescaled())
        return (pixels.apply_voi(part, scan).astype(np.float32) / top for part in indexes)
    ends = np.array([(part.min(), part.max()) for part in rescaled()])
    low, high = (0.0, 255.0) if ends.dtype == np.uint8 and scan.BitsStored == 8 else (ends.min(), ends.max())
    return ((part.astype(np.float32) - float(low)) / (float(high) - float(low) or 1) for part in rescaled())


def _first_frames(scan: Dataset, macro: str) -> Dataset:
    """Enhanced files keep these values for each frame, or for all, and not at the top."""
    for name in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if (groups := scan.get(name)) and (items := groups[0].get(macro)):
            found: Dataset = items[0]
            return found
    return scan
