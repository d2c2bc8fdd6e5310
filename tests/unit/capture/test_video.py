"""The ways in which cameras' web servers hand over a picture."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import pytest
from PIL import Image

from samples import saved_as
from wood_monitor.capture.feeds import Feed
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
