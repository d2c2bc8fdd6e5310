"""The first page of a TIFF whose depth or layout Pillow would misread."""

import io
import math
from contextlib import suppress

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from wood_monitor.errors import UnreadableError
from wood_monitor.model.inputs.budget import Admit, check_size
from wood_monitor.model.inputs.samples import Samples

CHANNELS = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}
ALPHA_MODES: dict[int, str] = {EXTRASAMPLE.UNASSALPHA: "A", EXTRASAMPLE.ASSOCALPHA: "a"}
# These inflate to the size that the header gives. An embedded JPEG or PNG has a size of its own, past any budget.
COMPRESSIONS = ("LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "ZSTD", "LZMA")


def read_tiff(data: bytes, admit: Admit) -> Samples:
    """Read grey or RGB of any depth and layout, or raise UnreadableError with what the file holds instead."""
    # For these microscopes' files, tifffile would first read every page's header.
    with tifffile.TiffFile(io.BytesIO(data), is_lsm=False, is_ndpi=False, is_scanimage=False) as file:
        if not file.pages:
            raise UnreadableError("damaged_image", "the TIFF is cut short, or has no page")
        page = file.pages.first
        _check_header(page)
        admit(page.imagewidth, page.imagelength)
        # Whichever of the two axes of samples the file does not use has a length of 1.
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        values = np.moveaxis(planes[..., 0], 0, -1) if len(planes) > 1 else planes[0]
        channels = CHANNELS[PHOTOMETRIC(page.photometric)]
        # Writers often leave a fourth channel of RGB undeclared, and viewers take it for alpha.
        extras = page.extrasamples or [EXTRASAMPLE.UNASSALPHA if channels == 3 else EXTRASAMPLE.UNSPECIFIED]
        alpha = ALPHA_MODES.get(extras[0], "") if values.shape[-1] > channels else ""
        return Samples(
            values[..., : channels + len(alpha)],
            ("RGB" if channels == 3 else "L") + alpha,
            page.bitspersample if isinstance(page.bitspersample, int) else 8,  # RGB565 is widened to 8.
            white_is_zero=page.photometric == PHOTOMETRIC.MINISWHITE,
            nodata=_nodata(page),
            orientation=page.tags.valueof("Orientation"),
            info={"icc_profile": page.tags.valueof("InterColorProfile")},
        )


def _check_header(page: tifffile.TiffPage) -> None:
    colours, compression = (getattr(each, "name", each) for each in (page.photometric, page.compression))
    if page.photometric not in CHANNELS or page.dtype is None or page.dtype.kind == "c":
        kind = "complex " if page.dtype is not None and page.dtype.kind == "c" else ""
        raise UnreadableError(
            "unsupported_image", f"a TIFF of {kind}{colours} at {page.bitspersample} bits a sample is not read"
        )
    if page.compression != COMPRESSION.NONE and compression not in COMPRESSIONS:
        raise UnreadableError(
            "unsupported_image", f"a TIFF of {page.bitspersample} bits in the compression {compression} is not read"
        )
    bytes_per_pixel = page.samplesperpixel * page.dtype.itemsize
    check_size(page.imagewidth, page.imagelength, bytes_per_pixel * page.imagedepth)
    check_size(page.tilewidth, page.tilelength, bytes_per_pixel * page.tiledepth)
    if not page.is_contiguous and len(page.dataoffsets) < math.prod(page.chunked):  # tifffile would fill them in.
        raise UnreadableError("damaged_image", "the TIFF lacks some of its strips or tiles")


def _nodata(page: tifffile.TiffPage) -> float | None:
    with suppress(TypeError, ValueError):
        return float(page.tags.valueof("GDAL_NODATA"))
    return None
