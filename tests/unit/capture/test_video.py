"""Which of a stream's frames are decoded."""

import itertools

import av
import numpy as np
import pytest
from PIL import Image

from rtsp import write_video
from wood_monitor.capture.sampler import Sampler
from wood_monitor.capture.video import sound_frames


def live_frames(path, fps, skipped=0):
    """The numbers of the frames that are taken of a stream of 25 a second, which is joined after some."""
    sampler, times, taken = Sampler(fps), [(skipped - 1) / 25], []

    def wants(is_key_frame):
        times.append(times[-1] + 1 / 25)
        return sampler.wants(times[-1], is_key_frame)

    with av.open(path) as video:
        list(itertools.islice(video.demux(), skipped))
        for frame in sound_frames(video, wants):
            sampler.note_taken(times[-1])
            taken.append(round(25 * frame.time))
            assert np.abs(frame.to_ndarray(format="rgb24") - PAN[taken[-1]].astype(float)).mean() < 6
    return taken


BLOTS = np.asarray(
    Image.fromarray(np.random.default_rng(0).integers(60, 200, (12, 160), np.uint8)).resize((1280, 96)).convert("RGB")
)
PAN = [BLOTS[:, 4 * number :][:, :256].copy() for number in range(250)]


@pytest.mark.parametrize(
    ("key_every", "fps", "expected"),
    [
        (50, None, range(0, 250, 50)),
        (25, 1, range(0, 250, 25)),
        (5, None, [0, *range(25, 250, 25)]),
        (25, 0.2, [0, 125]),
        (50, 1, [0, 29, *range(50, 250, 25)]),
        (140, None, [0, 87, 112, 137, *range(162, 250, 25)]),
    ],
)
@pytest.mark.parametrize("b_frames", ["0", "2"])
def test_key_frames_alone_are_taken_where_they_come_often_enough(tmp_path, key_every, fps, expected, b_frames):
    path = write_video(tmp_path / "a.mp4", PAN, 25, g=str(key_every), bf=b_frames, sc_threshold="0")
    assert live_frames(path, fps) == pytest.approx(list(expected), abs=1 + 2 * int(b_frames))


@pytest.mark.parametrize("skipped", [0, 10])
def test_a_stream_with_intra_refresh_gives_whole_pictures_wherever_it_is_joined(tmp_path, skipped):
    path = write_video(tmp_path / "a.mp4", PAN, 25, g="25", **{"intra-refresh": "1"})
    assert live_frames(path, None, skipped)[-5:] == pytest.approx(range(125, 250, 25), abs=13)


def test_after_a_damaged_key_frame_nothing_is_sound_until_the_next(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (96, 128, 3), np.uint8)
    with av.open(write_video(tmp_path / "a.h264", [noise] * 15, 25, sc_threshold="0")) as video:
        packets = [bytes(packet) for packet in video.demux()]
    packets[5] = packets[5][: len(packets[5]) // 2]
    (path := tmp_path / "cut.h264").write_bytes(b"".join(packets))
    with av.open(path) as video:
        assert [frame.key_frame for frame in sound_frames(video)] == [True, False, False, False, False] * 2
