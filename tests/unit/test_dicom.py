import io
import sys

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, uid

from samples import saved_as
from wood_monitor.errors import UnreadableError
from wood_monitor.model.inputs import budget
from wood_monitor.model.inputs.images import decode

SHOWN = np.tile(np.linspace(0, 255, 32).round().astype(np.uint8), (32, 1))
COLOURED = np.stack([SHOWN, SHOWN.T, 255 - SHOWN], axis=-1)
# A soft-tissue window runs from -160 to 240 Hounsfield units. Air and bone lie far outside it.
HOUNSFIELD = np.select([SHOWN == 0, SHOWN == 255], [-1000, 1500], SHOWN / 255 * 400 - 160).round().astype(np.int16)
WINDOW = {"WindowCenter": 40, "WindowWidth": 400}
RESCALE = {"RescaleSlope": 0.5, "RescaleIntercept": -1024}
STORED = (2 * (HOUNSFIELD + 1024)).astype(np.uint16)


def item(**fields):
    dataset = Dataset()
    dataset.update(fields)
    return dataset


def dicom(values, interpretation="MONOCHROME2", syntax=None, **fields):
    scan = item(SOPClassUID=uid.SecondaryCaptureImageStorage)
    scan.set_pixel_data(values, interpretation, 8 * values.itemsize)
    scan.update(fields)
    if syntax == uid.RLELossless:
        scan.compress(syntax)
    elif syntax:
        scan.file_meta.TransferSyntaxUID = syntax
    file = io.BytesIO()
    scan.save_as(file, enforce_file_format=True)
    return file.getvalue()


def pixels(data):
    return decode(data, 32, Image.Resampling.BILINEAR).astype(int)


def palette():
    ramp = 257 * np.arange(256, dtype="<u2")
    tables = {}
    for colour, table in {"Red": ramp, "Green": 0 * ramp, "Blue": ramp[::-1]}.items():
        tables[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tables[f"{colour}PaletteColorLookupTableData"] = table.tobytes()
    return dicom(SHOWN, "PALETTE COLOR", **tables)


def with_a_table(bits):
    table = item(LUTDescriptor=[1024, 1000, bits])
    table.add_new("LUTData", "OW", np.linspace(2**bits - 1, 0, 1024).astype("<u2").tobytes())
    return dicom(2020 - 4 * SHOWN.astype(np.uint16), VOILUTSequence=[table])


ENHANCED = {
    "SharedFunctionalGroupsSequence": [item(PixelValueTransformationSequence=[item(**RESCALE)])],
    "PerFrameFunctionalGroupsSequence": [item(FrameVOILUTSequence=[item(**WINDOW)])] * 2,
}
YCBCR = np.asarray(Image.fromarray(COLOURED).convert("YCbCr"))
FILES = {
    "signed": (dicom(HOUNSFIELD, **WINDOW), SHOWN),
    "rescaled": (dicom(STORED, **WINDOW, **RESCALE), SHOWN),
    "two windows": (dicom(HOUNSFIELD, WindowCenter=[40, 400], WindowWidth=[400, 1800]), SHOWN),
    "window wider than the values": (dicom(SHOWN.astype(np.uint16), WindowCenter=256, WindowWidth=512), SHOWN // 2),
    "no window": (dicom(3000 + 7 * SHOWN.astype(np.uint16)), SHOWN),
    "empty window": (dicom(SHOWN // 2, WindowCenter=None, WindowWidth=None), SHOWN // 2),
    "look-up table": (with_a_table(16), SHOWN),
    "look-up table of 8 bits": (with_a_table(8), SHOWN),
    "inverted": (dicom(HOUNSFIELD, "MONOCHROME1", **WINDOW), 255 - SHOWN),
    "enhanced": (dicom(np.stack([STORED, 0 * STORED]), **ENHANCED), SHOWN),
    "run-length": (dicom(HOUNSFIELD, syntax=uid.RLELossless, **WINDOW), SHOWN),
    "implicit": (dicom(HOUNSFIELD, syntax=uid.ImplicitVRLittleEndian, **WINDOW), SHOWN),
    "rgb": (dicom(COLOURED, "RGB"), COLOURED),
    "ybr": (dicom(YCBCR, "YBR_FULL"), COLOURED),
    "palette": (palette(), COLOURED * np.array([1, 0, 1], np.uint8)),
}
PLAIN = dicom(SHOWN)


@pytest.mark.parametrize("form", FILES)
def test_a_scan_gives_the_picture_that_a_viewer_shows(form):
    data, shown = FILES[form]
    assert np.abs(pixels(data) - pixels(saved_as(Image.fromarray(shown), "PNG"))).max() <= 3


def test_strips_of_a_scan_share_one_scale(monkeypatch):
    monkeypatch.setattr(budget, "STRIP_PIXELS", 100)
    shown = pixels(saved_as(Image.fromarray(SHOWN.T), "PNG"))
    assert np.abs(pixels(dicom(SHOWN.T.astype(np.uint16, order="C") * 9)) - shown).max() <= 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (PLAIN[:-500], "damaged_image"),
        (PLAIN[: PLAIN.index(b"\x28\x00\x02\x00")], "not_an_image"),
        (dicom(SHOWN, Rows=10_000, Columns=10_000), "image_too_large"),
        (dicom(SHOWN, syntax=uid.DeflatedExplicitVRLittleEndian), "unsupported_image"),
    ],
    ids=["cut short", "no image", "100 megapixels", "deflated"],
)
def test_an_unreadable_scan_names_its_cause(data, cause):
    with pytest.raises(UnreadableError) as problem:
        pixels(data)
    assert problem.value.cause == cause


def test_without_the_extra_the_message_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydicom", None)
    monkeypatch.delitem(sys.modules, "wood_monitor.model.inputs.dicom", raising=False)
    with pytest.raises(UnreadableError, match=r"wood-monitor\[dicom\]"):
        pixels(PLAIN)
