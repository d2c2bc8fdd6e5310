"""Sends a video file's frames, once."""

import time
from collections.abc import Iterator
from threading import Event

import av
from av.container import InputContainer

from wood_monitor.capture.feeds import Feed
from wood_monitor.capture.outlet import Outlet
from wood_monitor.capture.sampler import Sampler
from wood_monitor.capture.video import NoPictureError, cause_of, open_video, sound_frames
from wood_monitor.data.video import as_image_file
from wood_monitor.errors import WoodError
from wood_monitor.settings import Settings

ASSUMED_FPS = 25


def play_file(feed: Feed, outlet: Outlet, settings: Settings, stop: Event, fast: bool) -> None:
    """Send the file as a camera would, or if `fast` at once, stamped as if it had just ended."""
    try:
        with open_video(feed, settings.capture_timeout_s) as video:
            play(video, feed, outlet, settings, stop, fast)
    except (av.FFmpegError, NoPictureError) as error:
        raise WoodError(f"cannot read {feed.location}: {cause_of(error)}") from None


def play(video: InputContainer, feed: Feed, outlet: Outlet, settings: Settings, stop: Event, fast: bool) -> None:
    """Send an open recording's frames, with stamps as far apart as they were filmed."""
    if fast and video.duration is None:
        raise WoodError("the file does not say how long it is, which --fast needs to know")
    start = time.time() - ((video.duration or 0) / av.time_base if fast else 0)
    sampler = Sampler(feed.fps)
    for offset_s, frame in _with_offsets(video):
        if sampler.takes(offset_s):
            image = as_image_file(frame, settings.capture_max_side)
            if stop.wait(max(0, start + offset_s - time.time())):
                return
            outlet.send(image, start + offset_s)


def _with_offsets(video: InputContainer) -> Iterator[tuple[float, av.VideoFrame]]:
    """Each frame's seconds from the first. A raw stream has no times, and joined recordings start theirs again."""
    step_s = 1 / float(next((each.guessed_rate for each in video.streams.video), None) or ASSUMED_FPS)
    offset_s, last = -step_s, None
    for frame in sound_frames(video):
        now = None if frame.pts is None else frame.time
        offset_s += now - last if now is not None and last is not None and now > last else step_s
        last = now
        yield offset_s, frame
