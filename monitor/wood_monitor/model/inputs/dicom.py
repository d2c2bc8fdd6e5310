"""The first frame of a DICOM file, as a viewer shows it."""

import io
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, pixels, uid

from wood_monitor.errors import UnreadableError

FILE_META_BYTES = 1024


def display(data: bytes, max_pixels: int) -> Image.Image:
    """Render a DICOM file's first frame in 8 bits, through its own window or look-up table if it has one."""
    # pydicom would inflate the whole file, to any size, before its header could be checked.
    if uid.DeflatedExplicitVRLittleEndian.encode() in data[:FILE_META_BYTES]:
        raise UnreadableError("unsupported_image", "deflated DICOM is not read; send another transfer syntax")
    scan = pydicom.dcmread(io.BytesIO(data))
    if "Rows" not in scan:
        raise UnreadableError("not_an_image", "the DICOM file holds no image")
    if scan.Rows * scan.Columns > max_pixels:
        raise Image.DecompressionBombError
    _check_decoder(scan.file_meta.TransferSyntaxUID)
    values = pixels.pixel_array(scan, index=0)
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(values, scan)
        shares = colours / np.float32(255 if colours.max() <= 255 else 65535)  # Many put 8 bits in 16.
    elif scan.SamplesPerPixel > 1:
        shares = values / np.float32(2**scan.BitsStored - 1)
    else:
        shares = _brightness(values, scan)
        if scan.PhotometricInterpretation == "MONOCHROME1":
            shares = 1 - shares
    return Image.fromarray(np.rint(255 * shares.clip(0, 1)).astype(np.uint8))


def _check_decoder(syntax: uid.UID) -> None:
    try:
        available = pixels.get_decoder(syntax).is_available
    except NotImplementedError:
        raise UnreadableError("unsupported_image", f"DICOM's {syntax.name} is not read") from None
    if not available:
        raise UnreadableError(
            "unsupported_image", f"DICOM's {syntax.name} needs a decoder: `pip install 'pylibjpeg[all]'`"
        )


def _brightness(stored: NDArray[Any], scan: Dataset) -> NDArray[Any]:
    """From 0 to 1: rescaled to the modality's units, and then through the first window or look-up table."""
    values = pixels.apply_modality_lut(stored, _first_frames(scan, "PixelValueTransformationSequence"))
    view = _first_frames(scan, "FrameVOILUTSequence")
    if view.get("WindowWidth") and view.get("WindowCenter") is not None:
        # pydicom maps a window onto the dataset's own range, so it is given a dataset of 8 bits.
        screen = Dataset()
        screen.PhotometricInterpretation, screen.BitsStored, screen.PixelRepresentation = "MONOCHROME2", 8, 0
        screen.WindowCenter, screen.WindowWidth = view.WindowCenter, view.WindowWidth
        screen.VOILUTFunction = view.get("VOILUTFunction") or "LINEAR"
        return pixels.apply_windowing(values, screen).astype(np.float32) / 255
    if tables := view.get("VOILUTSequence"):
        scan.VOILUTSequence = tables
        top: int = 2 ** tables[0].LUTDescriptor[2] - 1
        tables[0].LUTDescriptor[2] = 16  # With 8, pydicom's index into the table would wrap at 256.
        return pixels.apply_voi(np.rint(values).astype(np.int32), scan).astype(np.float32) / top
    low, high = (0.0, 255.0) if values.dtype == np.uint8 and scan.BitsStored == 8 else (values.min(), values.max())
    return (values.astype(np.float32) - float(low)) / (float(high) - float(low) or 1)


def _first_frames(scan: Dataset, macro: str) -> Dataset:
    """Enhanced files keep these values for each frame, or for all, and not at the top."""
    for name in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if (groups := scan.get(name)) and (items := groups[0].get(macro)):
            found: Dataset = items[0]
            return found
    return scan
