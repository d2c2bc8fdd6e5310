"""Input past each stated limit, in a process that could not hold it whole."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from samples import saved_as
from wood_monitor.model.inputs import images

CAPPED = """
import resource, sys
from pathlib import Path
import psutil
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


@pytest.mark.parametrize(
    ("name", "content", "outcome"),
    [
        ("a.png", lambda: saved_as(Image.new("1", (9000, 9000)), "PNG"), "the image has more than 80,000,000 pixels"),
        ("deep.report", lambda: b'{"text":' + b"[" * 10**7, "the JSON is nested too deeply"),
        ("words.report", lambda: b"ab " * 3 * 10**6, "16001"),
        ("accents.report", lambda: json.dumps({"text": "a" + "\u0301\u0316" * 10**6}).encode(), "16001"),
    ],
    ids=["pixels", "depth", "words", "accents"],
)
def test_input_past_a_limit_is_refused_or_cut(tmp_path, name, content, outcome):
    (tmp_path / name).write_bytes(content())
    assert under_a_cap(tmp_path / name) == outcome


def test_huge_images_are_decoded_one_at_a_time(monkeypatch):
    data, convert, inside, most = saved_as(Image.new("L", (4000, 3000)), "PNG"), images._to_rgb, [], []

    def counted(image):
        inside.append(image)
        converted = convert(image)
        most.append(len(inside))
        inside.pop()
        return converted

    monkeypatch.setattr(images, "_to_rgb", counted)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: images.decode(data, 8, 2), range(4)))
    assert most == [1] * 4


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "video.tif").open("wb") as file:
        file.truncate(2**30)
    assert under_a_cap(tmp_path / "video.tif") == "the image file has more than 536,870,912 bytes"


@pytest.mark.parametrize(("mode", "grey", "format"), [("RGB", "grey", "JPEG"), ("I;16", 2056, "TIFF")])
def test_fifty_megapixels_are_within_the_limits(tmp_path, mode, grey, format):
    Image.new(mode, (8660, 5774), grey).save(tmp_path / "large", format)
    assert under_a_cap(tmp_path / "large", 1000) == "128.0"
