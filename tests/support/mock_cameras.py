"""Cameras on loopback that speak HTTP and RTSP in their own ways, and what `capture` makes of them."""

import base64
import hashlib
import io
import re
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress
from http.client import parse_headers
from types import SimpleNamespace

import av
from PIL import Image

from videos import numbered, recording
from wood_monitor.capture.feeds import choose_feeds
from wood_monitor.capture.live import LiveCamera
from wood_monitor.settings import load_settings


def jpeg(number, **options):
    Image.fromarray(numbered(number)).save(file := io.BytesIO(), "JPEG", quality=95, **options)
    return file.getvalue()


class Request(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError, ValueError):
            self.protocol = "RTSP"
            while self.protocol.startswith("RTSP"):
                self.method, self.uri, self.protocol = self.rfile.readline().decode().split()
                self.headers = parse_headers(self.rfile)
                self.server.camera(self)

    def reply(self, status, body=b"", *headers, is_sized=True):
        lines = [f"{self.protocol} {status} Status", f"CSeq: {self.headers['CSeq']}", "Connection: close", *headers]
        lines += [f"Content-Length: {len(body)}"] * is_sized
        self.wfile.write("\r\n".join([*lines, "\r\n"]).encode() + body)


@contextmanager
def serving(camera, tls=None):
    """Yields the address of a server that calls `camera` with each Request."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Request) as server:
        server.camera, server.daemon_threads = camera, True
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def locked(camera, password, *methods):
    """The camera behind a login for `viewer`, by Basic or by digests of these algorithms."""

    def is_right(request, method):
        header = request.headers.get("Authorization", "")
        if method == "Basic":
            return header == f"Basic {base64.b64encode(f'viewer:{password}'.encode()).decode()}"
        said = dict(re.findall(r'(\w+)="?([^",]*)', header))

        def digest(text):
            return hashlib.new(method.replace("-", ""), text.encode()).hexdigest()

        secret, action = digest(f"viewer:lens:{password}"), digest(f"{request.method}:{request.uri}")
        return said.get("response") == digest(f"{secret}:17:{said.get('nc')}:{said.get('cnonce')}:auth:{action}")

    def guarded(request):
        if any(is_right(request, method) for method in methods):
            return camera(request)
        digest = 'Digest realm="lens", nonce="17", qop="auth", algorithm={}'
        challenges = ('Basic realm="lens"' if each == "Basic" else digest.format(each) for each in methods)
        return request.reply(401, b"", *(f"WWW-Authenticate: {each}" for each in challenges))

    return guarded


def snapshot(request):
    request.reply(200, jpeg(7), "Content-Type: image/jpeg")


def rtsp(request):
    """Plays a key frame of `numbered(0)` and those after it, with each unit in one RTP packet."""
    media = "v=0\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 97\r\na=rtpmap:97 H264/90000\r\na=control:0\r\n"
    session = "Session: 5", "Transport: RTP/AVP/TCP;interleaved=0-1"
    request.reply(200, media.encode() * (request.method == "DESCRIBE"), *session * (request.method == "SETUP"))
    if request.method == "PLAY":
        with av.open(io.BytesIO(recording("h264"))) as video:
            pictures = [re.split(rb"\x00{2,3}\x01", bytes(packet))[1:] for packet in video.demux()]
        units = [(9000 * number, unit) for number, picture in enumerate(pictures) for unit in picture]
        for sequence, (stamp, unit) in enumerate(units):
            request.wfile.write(struct.pack(">cxHBBHII", b"$", 12 + len(unit), 0x80, 97, sequence, stamp, 9) + unit)
            time.sleep(0.01)


def captured(url, most=1, **settings):
    """The first pictures that `capture` sends, and why it paused before it had them all, for up to two attempts."""
    settings, pictures, troubles = load_settings(**settings), [], []

    def wait(seconds):
        troubles.extend([(camera._trouble, seconds)] if camera._trouble else [])

    stop = SimpleNamespace(is_set=lambda: len(pictures) >= most or len(troubles) >= 2, wait=wait)
    outlet = SimpleNamespace(offer=lambda picture, _: pictures.append(picture))
    outlet.send = outlet.offer
    (camera := LiveCamera(choose_feeds([url], ["gate"], 1000, settings)[0], outlet, settings, stop)).run()
    return pictures, troubles
