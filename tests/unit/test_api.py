import io
import re
import subprocess
import sys
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import wood_monitor
from samples import belt_pairs, saved_as
from wood_monitor import Detector, WoodError

((IMAGE, TEXT),) = belt_pairs(1, seed=3)


@pytest.fixture(scope="module")
def detector(model_folder):
    return Detector(model_folder)


def test_the_public_names_are_few_and_cost_no_torch():
    assert wood_monitor.__all__ == ["Detector", "Verdict", "WoodError"]
    program = "import sys, wood_monitor.cli, wood_trainer.cli; print({'torch', 'kafka', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_detector_leaves_its_hosts_threads_warnings_and_logging_alone(model_folder, tmp_path):
    program = """
import sys, warnings
from concurrent.futures import ThreadPoolExecutor
import torch, transformers
from wood_monitor import Detector
from wood_monitor.model.encoders.cpu_threads import on_cpu_threads

def state():
    threads = torch.get_num_threads(), ThreadPoolExecutor(1).submit(torch.get_num_threads).result()
    pillows = [each for each in warnings.filters if "PIL" in str(each)]
    return threads, pillows, transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()

torch.set_num_threads(3)
before = state()
assert Detector(sys.argv[1]).score(sys.argv[2], "a gear").score is not None
assert state() == before, (before, state())
assert on_cpu_threads(lambda _: [torch.tensor([torch.get_num_threads()])], 1)([[0]])()[0].item() == 1
"""
    (tmp_path / "frame.jpg").write_bytes(IMAGE)
    subprocess.run([sys.executable, "-c", program, model_folder, tmp_path / "frame.jpg"], check=True)


def test_the_manuals_example_runs(model_folder, tmp_path, monkeypatch):
    (tmp_path / "model").symlink_to(model_folder)
    (tmp_path / "frame.jpg").write_bytes(IMAGE)
    monkeypatch.chdir(tmp_path)
    manual, names = (Path(__file__).parents[2] / "docs/your-data.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    assert names["verdict"].score == Detector(model_folder).score(IMAGE, "a red gear").score


@pytest.mark.parametrize("kind", ["RGB", "P", "RGBA", "I;16", "turned"])
def test_a_pillow_image_scores_as_its_file_does(detector, kind):
    picture, exif = Image.open(io.BytesIO(IMAGE)), Image.Exif()
    if kind == "turned":
        exif[0x0112] = 6
    elif kind == "I;16":
        picture = Image.fromarray(np.asarray(picture)[..., 0].astype(np.uint16) * 16)
    else:
        picture = picture.convert(kind)
    file = saved_as(picture, "PNG", exif=exif)
    assert detector.score(Image.open(io.BytesIO(file)), TEXT).score == pytest.approx(detector.score(file, TEXT).score)


def test_a_cropped_photo_is_not_read_at_the_size_that_its_exif_names(detector):
    exif = Image.Exif()
    exif.update({256: 4000, 257: 3000})
    photo = Image.open(io.BytesIO(saved_as(Image.open(io.BytesIO(IMAGE)), "JPEG", exif=exif))).crop((0, 0, 90, 70))
    assert detector.score(photo, TEXT).score == pytest.approx(detector.score(saved_as(photo, "BMP"), TEXT).score)


def test_a_pillow_image_with_broken_exif_is_scored(detector):
    file = saved_as(Image.open(io.BytesIO(IMAGE)), "PNG", exif=b"Exif\0\0no header here")
    assert detector.score(Image.open(io.BytesIO(file)), TEXT).score == pytest.approx(
        detector.score(IMAGE, TEXT).score, abs=0.2
    )


def test_an_unreadable_image_is_rejected_in_its_place_and_an_endless_stream_is_read_lazily(detector):
    verdicts = detector.score_many([(Image.open(io.BytesIO(IMAGE[:2000])), TEXT), ("absent.jpg", TEXT), (IMAGE, TEXT)])
    assert [(each.id, each.score is None) for each in verdicts] == [("0", True), ("1", True), ("2", False)]
    assert len(list(islice(detector.score_many(repeat((IMAGE, TEXT))), 3))) == 3


def test_mistakes_are_named(detector, model_folder):
    with pytest.raises(TypeError, match="text of pair 0"):
        detector.score(IMAGE, 17)
    with pytest.raises(WoodError, match="no model folder"):
        Detector("absent")
    with pytest.raises(WoodError, match="at least 1,000 pairs"):
        Detector(model_folder, false_alarm_rate=0.001)
