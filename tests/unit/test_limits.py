"""Input past each stated limit, in a process that could not hold it whole."""

import io
import json
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import png
import pytest
import tifffile
from PIL import Image
from pydicom import Dataset, uid

from samples import saved_as
from wood_monitor.errors import UnreadableError
from wood_monitor.model.inputs import images

CAPPED = """
import resource, sys
from pathlib import Path
import psutil
if sys.argv[1].endswith(".dcm"):
    import pydicom
from wood_monitor.stream.records import Record, parse_report
from wood_monitor.errors import UnreadableError
from wood_monitor.data.manifest import Row
from wood_monitor.model.inputs.images import decode
from wood_monitor.model.inputs.texts import normalise_text
from wood_monitor.settings import Settings

resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + int(sys.argv[2]) * 2**20] * 2)
file = Path(sys.argv[1])
try:
    if file.suffix == ".report":
        report = parse_report(Record(None, 0, b"key", file.read_bytes(), {}), Settings.model_construct())
        print(report.problem or len(normalise_text(report.text)))
    else:
        print(decode(Row("", "", file).read_image(), 8, 2).mean().round())
except UnreadableError as problem:
    print(problem)
"""


def under_a_cap(file, megabytes=150):
    result = subprocess.run([sys.executable, "-c", CAPPED, file, str(megabytes)], capture_output=True, text=True)
    return result.stdout.strip() or result.stderr


def flat_png(width, height, pixel, bits=8):
    """Made without ever holding its pixels. `pixel` is the bytes of one, in grey, RGB or RGBA."""
    kind, rows = {1: 0, 3: 2, 4: 6}[8 * len(pixel) // bits], min(height, 10**7 // width + 1)
    packer, strip = zlib.compressobj(1), (b"\0" + pixel * width) * rows
    content = b"".join(packer.compress(strip) for _ in range(0, height, rows)) + packer.flush()
    header = struct.pack(">2I5B", width, height, bits, kind, 0, 0, 0)
    png.write_chunks(file := io.BytesIO(), [(b"IHDR", header), (b"IDAT", content), (b"IEND", b"")])
    return file.getvalue()


def small_tiff_with_a_vast_tile():
    return tiff_that_claims(np.zeros((16, 16), np.uint8), TileWidth=2**15, TileLength=2**15)


def float_tiff_that_claims(**tags):
    """Of a kind that Pillow does not open."""
    return tiff_that_claims(np.zeros((16, 16, 3)), **tags)


def tiff_that_claims(values, **tags):
    colours = "rgb" if values.ndim == 3 else "minisblack"
    tifffile.imwrite(file := io.BytesIO(), values, photometric=colours, tile=(16, 16), compression="zlib")
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        for name, value in tags.items():
            tiff.pages[0].tags[name].overwrite(value)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "outcome"),
    [
        ("a.png", lambda: saved_as(Image.new("1", (9000, 9000)), "PNG"), "the image has more than 80,000,000 pixels"),
        ("tall.png", lambda: flat_png(1, 80 * 10**6, b"a"), "a side of the image has more than 250,000 pixels"),
        ("wide.png", lambda: flat_png(80 * 10**6, 1, b"a"), "a side of the image has more than 250,000 pixels"),
        ("rgba.png", lambda: flat_png(8900, 8900, bytes(8), 16), "the image's pixels take more than 536,870,912 bytes"),
        ("tile.tif", small_tiff_with_a_vast_tile, "the image has more than 80,000,000 pixels"),
        ("fair.png", lambda: flat_png(8000, 6000, b"rgb"), "there is too little memory to decode the image"),
        ("deep.report", lambda: b'{"text":' + b"[" * 10**5, "the JSON is nested too deeply"),
        ("lists.report", lambda: b'{"a":[' + b"[[]]," * 10**7, "the JSON has over 1,000,000 commas and brackets"),
        ("words.report", lambda: b"ab " * 3 * 10**6, "16001"),
        ("accents.report", lambda: json.dumps({"text": "a" + "\u0301\u0316" * 10**6}).encode(), "16001"),
    ],
    ids=["pixels", "height", "width", "bytes", "tile", "memory", "depth", "values", "words", "accents"],
)
def test_input_past_a_limit_is_refused_or_cut(tmp_path, name, content, outcome):
    (tmp_path / name).write_bytes(content())
    assert under_a_cap(tmp_path / name) == outcome


def test_huge_images_are_decoded_one_at_a_time(monkeypatch):
    data, convert, inside, most = saved_as(Image.new("L", (4000, 3000)), "PNG"), images.to_srgb, [], []

    def counted(image, legacy):
        inside.append(image)
        converted = convert(image, legacy)
        most.append(len(inside))
        inside.pop()
        return converted

    monkeypatch.setattr(images, "to_srgb", counted)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: images.decode(data, 8, 2), range(4)))
    assert most == [1] * 4


@pytest.mark.parametrize(
    "content",
    [
        lambda: float_tiff_that_claims(ImageWidth=5000, ImageLength=5000),
        lambda: float_tiff_that_claims(TileWidth=2**13, TileLength=2**13),
        lambda: b"GIF89a" + struct.pack("<2H", 9000, 9000) + saved_as(Image.new("L", (1, 1)), "GIF")[10:],
        lambda: b"P6 5000 4000 4095 ",
    ],
    ids=["floats", "tile of floats", "gif", "slow to decode"],
)
def test_every_reader_refuses_by_the_header(content):
    with pytest.raises(UnreadableError, match=r"more than|up to") as problem:
        images.decode(content(), 8, 2)
    assert problem.value.cause == "image_too_large"


def test_a_tiff_is_not_filled_in_with_tiles_that_it_lacks():
    with pytest.raises(UnreadableError, match="lacks some of its strips or tiles"):
        images.decode(float_tiff_that_claims(ImageWidth=4000, ImageLength=4000, TileWidth=1, TileLength=1), 8, 2)


@pytest.mark.parametrize(
    ("size", "outcome"),
    [
        (2**30, "the image file has more than 536,870,912 bytes"),
        (2**28, "there is too little memory to read the image file"),
    ],
)
def test_a_huge_file_is_refused_unread(tmp_path, size, outcome):
    with (tmp_path / "video.tif").open("wb") as file:
        file.truncate(size)
    assert under_a_cap(tmp_path / "video.tif") == outcome


@pytest.mark.parametrize(("mode", "grey", "format"), [("RGB", "grey", "JPEG"), ("I;16", 2056, "TIFF")])
def test_fifty_megapixels_are_within_the_limits(tmp_path, mode, grey, format):
    Image.new(mode, (8660, 5774), grey).save(tmp_path / "large", format)
    assert under_a_cap(tmp_path / "large", 1000) == "128.0"


def test_a_line_scan_is_within_the_limits(tmp_path):
    (tmp_path / "line.png").write_bytes(flat_png(64, 200_000, bytes([128])))
    assert under_a_cap(tmp_path / "line.png", 300) == "128.0"


def test_deep_colour_takes_no_copies_in_floats(tmp_path):
    (tmp_path / "deep.png").write_bytes(flat_png(4000, 3000, struct.pack(">4H", 2056, 2056, 2056, 65535), 16))
    assert under_a_cap(tmp_path / "deep.png", 200) == "128.0"


def test_a_scan_takes_no_copies_in_floats(tmp_path):
    scan = Dataset()
    scan.SOPClassUID = uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(np.full((4000, 3000), 1064, np.uint16), "MONOCHROME2", 16)
    scan.update({"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 400})
    scan.save_as(tmp_path / "scan.dcm", enforce_file_format=True)
    assert under_a_cap(tmp_path / "scan.dcm", 200) == "128.0"
