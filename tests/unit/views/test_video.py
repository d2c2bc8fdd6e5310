"""Coded video through `replay`, with no model."""

import json
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image

from filming import film, with_a_clock


def coded(path, frames, key_interval, quality):
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 1, {"g": str(key_interval), "crf": str(quality), "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        file.mux(stream.encode())
    return path


def still_scene(count, noise):
    (frame,), rng = film(1), np.random.default_rng(0)
    return [(frame + rng.normal(0, noise, (224, 224, 1))).clip(0, 255).astype(np.uint8) for _ in range(count)]


@pytest.fixture
def replayed(command, tmp_path):
    def replay(footage):
        assert command("wood-monitor", "replay", footage, "--out", tmp_path / "out.jsonl").status == 0
        messages = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
        return [[each for each in messages if each["type"] == kind] for kind in ("verdict", "alert")]

    return replay


def test_a_still_scene_from_a_thrifty_codec_is_not_frozen(replayed, tmp_path):
    path = coded(tmp_path / "hall.mp4", still_scene(300, 1), key_interval=60, quality=33)
    with av.open(path) as file:
        decoded = [each.to_ndarray() for each in file.decode(video=0)]
    assert np.mean(decoded[70] == decoded[115]) > 0.99
    verdicts, alerts = replayed(path)
    assert ({each["status"] for each in verdicts}, verdicts[-1]["view"], alerts) == ({"ok"}, "ready", [])


def test_a_picture_that_freezes_under_a_running_clock_is_found_although_it_is_coded_anew(replayed, tmp_path):
    live = still_scene(60, 4)
    _, alerts = replayed(coded(tmp_path / "hall.mp4", live + with_a_clock(live[-1], 100), key_interval=2, quality=23))
    assert [(each["state"], each["reason"], each["model_version"]) for each in alerts] == [("firing", "frozen", "none")]


def test_with_no_model_torch_is_not_even_imported(tmp_path):
    program = (
        "import atexit, sys, wood_monitor.daemon.startup, wood_monitor.console.routes, wood_monitor.cli as cli;"
        "atexit.register(lambda: print('torch' in sys.modules)); cli.main()"
    )
    arguments = "replay", coded(tmp_path / "hall.mp4", film(5), 2, 23), "--out", tmp_path / "out.jsonl"
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True)
    assert (done.stdout, "only the pictures are checked" in done.stderr) == ("False\n", True)


@pytest.mark.parametrize("change", [lambda each: each.reduce(2), lambda each: each.crop((0, 60, 640, 420))])
def test_a_halved_or_cropped_picture_is_named_as_resized(replayed, tmp_path, change):
    (folder := tmp_path / "gate").mkdir()
    pictures = [Image.fromarray(frame).resize((640, 480)) for frame in film(60)]
    for number, picture in enumerate([*pictures[:50], *map(change, pictures[50:])]):
        picture.save(folder / f"{number}.jpg")
    _, (alert,) = replayed(folder)
    assert alert["diagnosis"]["summary"].endswith("from 640 by 480 to {} by {} pixels.".format(*picture.size))
