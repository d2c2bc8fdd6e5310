"""What `capture` reads, samples and refuses, with no server."""

import io
from itertools import pairwise
from threading import Event

import av
import numpy as np
import pytest
from PIL import Image

from rtsp import write_video
from wood_monitor.capture.feeds import Feed, choose_feeds
from wood_monitor.capture.playback import play_file
from wood_monitor.capture.sampler import Sampler
from wood_monitor.data.video import as_image_file
from wood_monitor.errors import WoodError
from wood_monitor.messages import Position
from wood_monitor.settings import load_settings
from wood_monitor.stream.join_state import JoinState
from wood_monitor.stream.records import OPTIONAL_NOTE, Record

RAMP = [np.full((48, 64, 3), 4 * number, np.uint8) for number in range(50)]


class Collected(list):
    def send(self, image, time):
        self.append((Image.open(io.BytesIO(image)), time))


def played(path, fps=1, fast=True):
    play_file(Feed("cam", str(path), fps), sent := Collected(), load_settings(), Event(), fast)
    return sent


def taken(fps, times):
    sampler = Sampler(fps)
    return [time for time in times if time + 1e-6 >= sampler.due and not sampler.note_taken(time)]


@pytest.mark.parametrize(("filmed", "wanted", "kept"), [(25, 1, 100), (30, 7, 700), (25, 25, 2500), (2, 5, 200)])
def test_sampling_keeps_the_rate_or_else_every_frame(filmed, wanted, kept):
    assert len(taken(wanted, [number / filmed for number in range(100 * filmed)])) == kept


def test_a_gap_is_not_made_up_for():
    assert taken(1, [0, 0.5, 60.2, 60.3, 61, 61.2]) == [0, 60.2, 61.2]


@pytest.mark.parametrize("name", ["clip.mp4", "100%d.mkv", "a:b.ts"])
def test_a_files_frames_are_stamped_as_far_apart_as_they_were_filmed(tmp_path, name):
    sent = played(write_video(tmp_path / name, RAMP, fps=10), fps=2)
    assert [image.getpixel((0, 0))[0] for image, _ in sent] == pytest.approx(range(0, 200, 20), abs=3)
    assert [later - earlier for (_, earlier), (_, later) in pairwise(sent)] == pytest.approx([0.5] * 9, abs=1e-3)


def test_a_raw_stream_goes_by_its_rate_and_cannot_be_hurried(tmp_path):
    path = write_video(tmp_path / "clip.h264", RAMP[:10], fps=100)
    assert len(played(path, fps=1000, fast=False)) == 10
    with pytest.raises(WoodError, match="how long it is"):
        played(path)


def test_a_phones_video_comes_out_upright(tmp_path):
    picture = np.zeros((48, 64, 3), np.uint8)
    picture[:, :32] = 255
    with av.open(str(tmp_path / "phone.mp4"), "w") as video:
        stream = video.add_stream("libx264", rate=10, width=64, height=48)
        stream.set_display_rotation(-90)
        video.mux([*stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")), *stream.encode()])
    ((image, _),) = played(tmp_path / "phone.mp4")
    assert (image.size, image.getpixel((24, 8))[0] > 200, image.getpixel((24, 56))[0] < 50) == ((48, 64), True, True)


def test_a_large_frame_is_scaled_down_and_a_thermal_one_keeps_its_depth():
    large = av.VideoFrame.from_ndarray(np.zeros((300, 600, 3), np.uint8), "rgb24")
    assert Image.open(io.BytesIO(as_image_file(large, 400))).size == (400, 200)
    counts = np.arange(30_000, 30_064, dtype=np.uint16).reshape(8, 8)
    thermal = as_image_file(av.VideoFrame.from_ndarray(counts, "gray16le"), 400)
    assert np.array_equal(Image.open(io.BytesIO(thermal)), counts)


def test_a_file_that_is_no_video_is_named(tmp_path):
    (tmp_path / "clip.mp4").write_bytes(b"not a video")
    with pytest.raises(WoodError, match=r"clip\.mp4: .* or no video"):
        played(tmp_path / "clip.mp4")


def test_the_settings_list_cameras_and_never_show_their_urls(tmp_path):
    (config := tmp_path / "cameras.yaml").write_text(
        "capture_fps: 2\ncameras:\n  007: rtsp://u:hunter2@a/1\n  gate: {url: 'HTTP://b/?pwd=hunter2', fps: 0.1}\n"
    )
    feeds = choose_feeds([], [], None, settings := load_settings(config))
    assert feeds == [Feed("007", "rtsp://u:hunter2@a/1", 2), Feed("gate", "http://b/?pwd=hunter2", 0.1)]
    assert [(feed.source, feed.fps) for feed in choose_feeds([], ["gate"], 5, settings)] == [("gate", 5)]
    assert "hunter2" not in f"{feeds} {settings} {settings.model_dump_json()}"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "nothing to capture"),
        ("rtsp://u:hunter2@127.0.0.1/1", "one --source NAME for each"),
        ("rtsp://127.0.0.1/1 rtsp://127.0.0.1/2 --source a --source a", "the same --source"),
        ("--source rtsp://u:hunter2@127.0.0.1/1 a", "and no URL"),
        ("u:hunter2@127.0.0.1/1 --source a", "a: that is not a file"),
        ("rstp://u:hunter2@127.0.0.1/1 --source a", "should start with one of rtsp://"),
        ("rtsp://u:hunter2#1@127.0.0.1/1 --source a", "%23"),
        ("missing.mp4 --source a", "there is no file missing.mp4"),
        (". --source a", "is a folder"),
        ("rtsp://u:hunter2@127.0.0.1/1 --source a --fps 0", "greater than 0"),
        ("rtsp://u:hunter2@127.0.0.1/1 --source a --fast", "--fast is for files"),
    ],
)
def test_a_mistake_is_named_without_the_password(command, arguments, cause):
    result = command("wood-monitor", "capture", *arguments.split())
    assert (result.status, cause in result.err, "hunter2" in result.err) == (1, True, False), result.err


@pytest.mark.parametrize(("written_at", "text"), [(80, "a note"), (100, "a note"), (101, None), (60, None)])
def test_a_captured_frame_takes_an_earlier_note_and_waits_for_no_later_one(written_at, text):
    state, position = JoinState({0: None}, [0], load_settings()), Position(topic="t", partition=0, offset=0)
    state.add_frames([Record(position, 100, b"cam", b"image", dict([OPTIONAL_NOTE]))], now=103)
    state.add_reports([Record(position, written_at, b"cam", b"a note", {})], now=103)
    state.join.report_watermarks[0].advance_to(103)
    assert [(pair.text, pair.frame.note_need) for pair in state.take_pairs(0)] == [(text, "optional")]
