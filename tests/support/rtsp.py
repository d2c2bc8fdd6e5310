"""Video files, and a real RTSP server on loopback that shows them as cameras."""

import itertools
import json
import socket
import threading
import time
from contextlib import suppress
from fractions import Fraction

import av

from deploy_tools import provide_mediamtx
from harness import eventually
from wood_monitor.local.children import LOOPBACK, free_port

USER, PASSWORD = "viewer", "s3cret@lens"
KEY_FRAME_EVERY = 5


def write_video(path, pictures, fps, **coding):
    """H.264 from RGB arrays."""
    options = {"preset": "ultrafast", "tune": "zerolatency", "g": str(KEY_FRAME_EVERY)} | coding
    with av.open(str(path), "w") as video:
        stream = video.add_stream("libx264", rate=fps, options=options if "b" in coding else options | {"crf": "18"})
        for number, picture in enumerate(pictures):
            if not number:
                stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
            video.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        video.mux(stream.encode())
    return path


class RtspServer:
    """mediamtx. Anyone may publish, and reading takes a password."""

    def __init__(self, children):
        self._children, self._port, self._program, self._films = children, free_port(), provide_mediamtx(), []
        users = [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ]
        config = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
            "rtspAddress": f"{LOOPBACK}:{self._port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": users,
            "paths": {"all_others": None},
        }
        self._config = children.folder / f"mediamtx-{self._port}.yml"
        self._config.write_text(json.dumps(config))
        self.start()

    def start(self):
        self._child = self._children.start(self._config.stem, [self._program, self._config])
        eventually(lambda: self._child.check_running() or self._is_listening())

    def kill(self):
        self._children.stop(self._child, force=True)

    def url(self, name, password=PASSWORD):
        return f"rtsp://{USER}:{password.replace('@', '%40')}@{LOOPBACK}:{self._port}/{name}"

    def show(self, name, path, part=slice(None)):
        self._films.append(Film(f"rtsp://{LOOPBACK}:{self._port}/{name}", path, part))
        return self._films[-1]

    def close(self):
        for film in self._films:
            film.stop()
        self.kill()

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self._port)) == 0


class Film:
    """Publishes a `part` of a file's frames over and over, in real time. `part` may be changed meanwhile."""

    def __init__(self, url, path, part):
        self.part, self._url, self._path, self._stop = part, url, path, threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self):
        self._stop.set()
        self._thread.join()

    def _run(self):
        while not self._stop.wait(0.1):
            with suppress(av.FFmpegError):  # The server is away.
                self._publish()

    def _publish(self):
        options = {"rtsp_transport": "tcp"}
        with av.open(str(self._path)) as file, av.open(self._url, "w", "rtsp", options, timeout=30) as server:
            source = file.streams.video[0]
            stream, step = server.add_stream_from_template(source), 1 / Fraction(source.average_rate)
            packets = [(bytes(packet), packet.is_keyframe) for packet in file.demux(source) if packet.size]
            start = time.monotonic()
            for number in itertools.count():
                if number % KEY_FRAME_EVERY == 0:
                    shown = packets[self.part]
                if self._stop.wait(max(0, start + number * step - time.monotonic())):
                    return
                content, is_keyframe = shown[number % len(shown)]
                packet = av.Packet(content)
                packet.stream, packet.time_base, packet.pts, packet.dts = stream, step, number, number
                packet.is_keyframe = is_keyframe
                server.mux(packet)
