"""Sends a video file's frames, once."""

import time
from pathlib import Path
from threading import Event

import av
import structlog
from av.container import InputContainer

from wood_monitor.capture.feeds import Feed
from wood_monitor.capture.outlet import Outlet
from wood_monitor.capture.sampler import USUAL_PERIOD_S
from wood_monitor.data.video import open_recording, sample_frames
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)


def play_file(feed: Feed, outlet: Outlet, settings: Settings, stop: Event, fast: bool) -> None:
    """Send the file as a camera would, or if `fast` at once, stamped as if it had just ended."""
    try:
        with open_recording(Path(feed.location)) as video:
            play(video, feed, outlet, settings, stop, fast)
    except UnreadableError as problem:
        raise WoodError(f"cannot read {feed.location}: {problem.detail}") from None


def play(video: InputContainer, feed: Feed, outlet: Outlet, settings: Settings, stop: Event, fast: bool) -> None:
    """Send an open recording's frames, with stamps as far apart as they were filmed."""
    if fast and video.duration is None:
        raise WoodError("the file does not say how long it is, which --fast needs to know")
    start, has_begun = time.time() - ((video.duration or 0) / av.time_base if fast else 0), False
    try:
        for offset_s, image in sample_frames(video, feed.fps or 1 / USUAL_PERIOD_S, settings.capture_max_side):
            if stop.wait(max(0, start + offset_s - time.time())):
                return
            outlet.send(image, start + offset_s)
            has_begun = True
    except UnreadableError as problem:
        if not has_begun:
            raise
        log.warning("file_damaged", source=feed.source, cause=problem.detail)
