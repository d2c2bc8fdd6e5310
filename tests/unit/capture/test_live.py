"""A camera that stays away."""

from types import SimpleNamespace

import av
import numpy as np

from rtsp import write_video
from wood_monitor.capture import live
from wood_monitor.capture.feeds import Feed
from wood_monitor.settings import load_settings


def test_refused_logins_back_off_and_never_end_and_the_outage_has_their_cause(monkeypatch):
    def refuse(*_):
        raise av.HTTPUnauthorizedError(401, "rtsp://viewer:secret@gate")

    pauses = []
    monkeypatch.setattr(live, "open_video", refuse)
    stop = SimpleNamespace(is_set=lambda: len(pauses) == 8, wait=pauses.append)
    camera = live.LiveCamera(Feed("gate", "rtsp://gate", 1), None, load_settings(), stop)
    camera.run()
    assert (pauses, camera.outage()) == ([20, 40, 80, 160, 320, 640, 900, 900], None)
    monkeypatch.setattr(live, "OFFLINE_AFTER_S", 0)
    assert camera.outage().why == "the camera refused the user or password"


def test_a_seldom_sampled_camera_is_sound_as_soon_as_it_is_back(tmp_path, monkeypatch):
    path, sent, outages = write_video(tmp_path / "a.h264", [np.zeros((48, 64, 3), np.uint8)] * 10, 25), [], []
    monkeypatch.setattr(live, "OFFLINE_AFTER_S", 0)
    stop = SimpleNamespace(is_set=lambda: len(outages) == 3, wait=lambda _: outages.append(camera.outage().why))
    outlet = SimpleNamespace(offer=lambda *frame: sent.append(frame))
    camera = live.LiveCamera(Feed("gate", str(path), 1 / 60), outlet, load_settings(), stop)
    camera.run()
    assert (len(sent), outages) == (3, ["the stream ended"] * 3)
