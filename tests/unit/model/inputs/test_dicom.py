import io
import sys

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, dcmread, uid

from samples import saved_as
from wood_monitor.errors import UnreadableError
from wood_monitor.model.inputs import budget
from wood_monitor.model.inputs.brightness import EACH_FRAME, Scale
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


def pixels(data, scale=EACH_FRAME):
    return decode(data, 32, Image.Resampling.BILINEAR, scale).astype(int)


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


def bare(implicit):
    scan = item(SOPClassUID=uid.SecondaryCaptureImageStorage)
    scan.set_pixel_data(DEEP, "MONOCHROME2", 16)
    del scan.file_meta
    scan.save_as(file := io.BytesIO(), implicit_vr=implicit, little_endian=True)
    return file.getvalue()


def with_a_corner(values, value, side=8):
    values = values.copy()
    values[:side, :side] = value
    return values


def padded(value, interpretation="MONOCHROME2", **tags):
    scan = dcmread(io.BytesIO(dicom(with_a_corner(DEEP.astype(np.int16), value), interpretation)))
    for name, number in tags.items():
        scan.add_new(name, "SS" if number < 2**15 else "US", number)
    scan.save_as(file := io.BytesIO())
    return file.getvalue()


DEEP = 500 + 7 * SHOWN.astype(np.uint16)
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
    "no preamble": (dicom(DEEP)[128:], SHOWN),
    "no preamble or prefix": (dicom(DEEP)[132:], SHOWN),
    "bare and implicit": (bare(implicit=True), SHOWN),
    "bare and explicit": (bare(implicit=False), SHOWN),
    "padded": (padded(-2000, PixelPaddingValue=-2000), with_a_corner(SHOWN, 0)),
    "padded, by an unsigned tag": (padded(-2000, PixelPaddingValue=2**16 - 2000), with_a_corner(SHOWN, 0)),
    "padded in a range": (padded(3010, PixelPaddingValue=3000, PixelPaddingRangeLimit=3020), with_a_corner(SHOWN, 0)),
    "padded and inverted": (padded(0, "MONOCHROME1", PixelPaddingValue=0), with_a_corner(255 - SHOWN, 0)),
    "stuck pixel": (dicom(with_a_corner(DEEP, 65535, 1)), with_a_corner(SHOWN, 255, 1)),
    "inverse presentation": (dicom(DEEP, PresentationLUTShape="INVERSE"), 255 - SHOWN),
    "impossible window": (dicom(DEEP, WindowCenter=40, WindowWidth=-1), SHOWN),
    "empty rescale": (dicom(DEEP, RescaleSlope=None, RescaleIntercept=None), SHOWN),
    "rgb": (dicom(COLOURED, "RGB"), COLOURED),
    "ybr": (dicom(YCBCR, "YBR_FULL"), COLOURED),
    "palette": (palette(), COLOURED * np.array([1, 0, 1], np.uint8)),
}
PLAIN = dicom(SHOWN)


@pytest.mark.parametrize("form", FILES)
def test_a_scan_gives_the_picture_that_a_viewer_shows(form):
    data, shown = FILES[form]
    assert np.abs(pixels(data) - pixels(saved_as(Image.fromarray(shown), "PNG"))).max() <= 3


def test_a_set_range_is_in_the_modalitys_units_and_gives_way_to_a_window():
    assert np.abs(pixels(dicom(STORED, **RESCALE), Scale((-160, 240))) - SHOWN[..., None]).max() <= 1
    assert np.abs(pixels(FILES["signed"][0], Scale((0, 1))) - SHOWN[..., None]).max() <= 3


def test_an_old_model_still_counts_padding_in_the_range():
    assert pixels(FILES["padded"][0], Scale(legacy=True))[-1, 0, 0] == round(255 * 2500 / 4285)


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
