"""`capture` as a process, between real cameras' protocols and a real broker."""

import io
import json
import os
import sys
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cluster import local_cluster
from harness import eventually
from rtsp import RtspServer, write_video
from samples import saved_as
from wood_monitor.capture.outlet import Outlet
from wood_monitor.kafka.clients import new_frame_producer
from wood_monitor.kafka.history import open_history
from wood_monitor.local.children import LOOPBACK
from wood_monitor.settings import load_settings
from wood_monitor.stream.records import parse_frame

GREYS = [np.full((48, 64, 3), 10 * number, np.uint8) for number in range(20)]


@pytest.fixture
def rtsp(stack):
    with closing(RtspServer(stack.children)) as server:
        yield server


@pytest.fixture
def start(stack, prefix, monkeypatch):
    """Starts `wood-monitor` in the background, on the tests' servers."""
    for name, value in {"kafka": stack.kafka_address, "redis": stack.redis_url, "prefix": prefix}.items():
        monkeypatch.setenv(f"WOOD_{name.upper()}", str(value))
    running = []

    def run(*arguments):
        program = [Path(sys.executable).with_name("wood-monitor"), *map(str, arguments)]
        running.append(stack.children.start(f"{prefix}-command-{len(running)}", program, os.environ))
        return running[-1]

    yield run
    for child in running:
        stack.children.stop(child, force=True)
        print(child.log.read_text()[-4000:])


@pytest.fixture
def frames(start):
    """Reads a source's frames back, as the daemon parses them."""
    settings = load_settings()
    with open_history(settings) as history:

        def read(source):
            records = history.read_all(settings.topics["frames"])
            return [frame for record in records if (frame := parse_frame(record, settings)).source == source]

        yield read


class WebCamera(BaseHTTPRequestHandler):
    def do_GET(self):
        picture = saved_as(Image.fromarray(GREYS[10]), "JPEG")
        if "pwd=s3cret" not in self.path:
            self.send_error(401)
            return
        self.send_response(200)
        if self.path.startswith(("/snapshot", "/clip")):
            content = self.server.clip.read_bytes() if self.path.startswith("/clip") else picture
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)
            return
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
        self.end_headers()
        with suppress(ConnectionError):
            for _ in range(25):
                head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {len(picture)}\r\n\r\n"
                self.wfile.write(head.encode() + picture + b"\r\n")
                time.sleep(0.04)
            if self.path.startswith("/hangs"):
                self.rfile.read()

    def log_message(self, *_):
        pass


@pytest.fixture
def web_camera():
    with ThreadingHTTPServer((LOOPBACK, 0), WebCamera) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def events(child, source):
    logged = [json.loads(line) for line in child.log.read_text().split("\n")[:-1] if line.startswith("{")]
    return [(each["event"], each.get("cause")) for each in logged if each.get("source") == source]


def grey_of(frame):
    return Image.open(io.BytesIO(frame.image)).getpixel((0, 0))[0]


def test_one_process_serves_every_kind_of_camera_through_their_failures(
    stack, rtsp, web_camera, start, frames, tmp_path
):
    rtsp.show("door", clip := write_video(tmp_path / "clip.mp4", GREYS, fps=20))
    web_camera.clip = write_video(tmp_path / "clip.mkv", GREYS, fps=20)
    web = f"http://{LOOPBACK}:{web_camera.server_port}"
    live = {
        "rtsp": rtsp.url("door"),
        "mjpeg": f"{web}/video?pwd=s3cret",
        "hanging": f"{web}/hangs?pwd=s3cret",
        "snapshot": f"{web}/snapshot.jpg?pwd=s3cret",
        "cgi": f"{web}/snapshot?pwd=s3cret",
    }
    refused = {"locked": rtsp.url("door", "s3cret-not"), "locked-web": f"{web}/video?password=s3cret"}
    files = {"file": {"url": str(clip), "fps": 4}, "download": {"url": f"{web}/clip.mkv?pwd=s3cret", "fps": 4}}
    settings = {"cameras": live | refused | files, "capture_timeout_s": 4}
    (config := tmp_path / "cameras.yaml").write_text(json.dumps(settings | {"capture_fps": 5, "log_level": "debug"}))
    capture = start("capture", "--config", config)

    eventually(lambda: len(frames("rtsp")) >= 3 and events(capture, "locked"))
    rtsp.kill()
    eventually(lambda: events(capture, "rtsp")[-1][0] == "camera_unavailable")
    restarted = time.time()
    rtsp.start()
    eventually(lambda: sum(frame.time > restarted for frame in frames("rtsp")) >= 3)
    eventually(
        lambda: all(events(capture, name).count(("camera_connected", None)) > 1 for name in ("mjpeg", "hanging"))
    )
    assert stack.children.stop(capture) == 0

    for source in live:
        sent = frames(source)
        assert 3 <= len({frame.id for frame in sent}) == len(sent) <= 5 * (sent[-1].time - sent[0].time) + 3, source
        assert all(earlier.time < later.time <= time.time() for earlier, later in pairwise(sent))
        assert {(frame.key, frame.note_need) for frame in sent} == {(source.encode(), "optional")}
    assert grey_of(frames("snapshot")[0]) == pytest.approx(100, abs=3)
    assert events(capture, "snapshot") == [("camera_connected", None), ("capture_ended", None)]
    for sent in map(frames, files):
        assert [grey_of(frame) for frame in sent] == pytest.approx([0, 50, 100, 150], abs=3)
        assert [later.time - earlier.time for earlier, later in pairwise(sent)] == pytest.approx([0.25] * 3, 0.01)
    for source in refused:
        assert events(capture, source)[0] == ("camera_unavailable", "the camera refused the user or password")
    assert "s3cret" not in capture.log.read_text()


def test_a_slow_broker_loses_no_frame(prefix):
    with local_cluster(1) as cluster:
        cluster.proxies[0].delay_s = 0.25
        settings = load_settings(**cluster.through_proxies, prefix=prefix)
        outlet = Outlet(producer := new_frame_producer(settings), "gate", settings)
        for _ in range(200):
            outlet.offer(bytes(40_000), time.time())
        producer.close(60)
    outlet.count_confirmed()
    assert outlet.sent == 200


@pytest.mark.long
def test_a_camera_carries_on_after_kafka_was_away(stack, web_camera, start, frames):
    url = f"http://{LOOPBACK}:{web_camera.server_port}/snapshot?pwd=s3cret"
    capture = start("capture", url, "--source", "gate", "--fps", 5)
    eventually(lambda: frames("gate"))
    stack.children.stop(stack.kafka, force=True)
    try:
        eventually(lambda: "frames_dropped" in dict(events(capture, "gate")))
    finally:
        stack.start_kafka()
    eventually(lambda: events(capture, "gate")[-1][0] == "frames_flowing")
    assert stack.children.stop(capture) == 0
