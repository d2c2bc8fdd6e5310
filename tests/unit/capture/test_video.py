"""How cameras hand over their pictures, and which of a stream's are decoded."""

import itertools
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest
from PIL import Image

from rtsp import write_video
from samples import saved_as
from wood_monitor.capture.feeds import Feed
from wood_monitor.capture.sampler import Sampler
from wood_monitor.capture.video import NoPictureError, is_still, open_video, sound_frames
from wood_monitor.local.children import LOOPBACK

PICTURE = saved_as(Image.effect_noise((640, 360), 50).convert("RGB"), "JPEG")


class Camera(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404 if "#" in self.path else 200)
        if "sized" in self.path:
            self.send_header("Content-Length", str(len(PICTURE)))
        if "chunked" in self.path:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        content = PICTURE[: len(PICTURE) // 2] if "cut" in self.path else PICTURE
        self.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(content), content) if "chunked" in self.path else content)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def fetch():
    with ThreadingHTTPServer((LOOPBACK, 0), Camera) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

        def sizes(path):
            with open_video(Feed("cam", f"http://{LOOPBACK}:{server.server_port}/{path}", 1), 30) as video:
                assert is_still(video)
                return [(frame.width, frame.height) for frame in sound_frames(video)]

        yield sizes
        server.shutdown()


@pytest.mark.parametrize("path", ["sized.jpg", "sized?channel=1", "chunked.jpg", "closed.jpg", "closed"])
def test_a_snapshot_is_read_whole(fetch, path):
    assert fetch(path) == [(640, 360)]


@pytest.mark.parametrize("path", ["sized-cut.jpg", "closed-cut"])
def test_half_a_snapshot_is_no_picture(fetch, path):
    with pytest.raises((NoPictureError, av.FFmpegError)):
        fetch(path)


def live_frames(path, fps, skipped=0):
    """The numbers of the frames that are taken of a stream of 25 a second, which is joined after some."""
    sampler, times, taken = Sampler(fps), [(skipped - 1) / 25], []

    def wants(is_key_frame):
        times.append(times[-1] + 1 / 25)
        return sampler.wants(times[-1], is_key_frame)

    with open_video(Feed("cam", str(path), fps), 30) as video:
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
        (125, None, [0, 87, 112, 125, *range(162, 250, 25)]),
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
    with open_video(Feed("cam", str(path), None), 30) as video:
        assert [frame.key_frame for frame in sound_frames(video)] == [True, False, False, False, False] * 2
