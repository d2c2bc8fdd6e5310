"""Sends a video file's frames, once."""

import time
from threading import Event

import av
from av.container import InputContainer

from wood_monitor.capture.feeds import Feed
from wood_monitor.capture.outlet import Outlet
from wood_monitor.capture.sampler import Sampler
from wood_monitor.capture.video import NoPictureError, cause_of, open_video, sound_frames
from wood_monitor.data.video import FALLBACK_FPS, as_image_file, step_between
from wood_monitor.errors import WoodError
from wood_monitor.settings import Settings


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
    usual_step_s = 1 / float(next((each.guessed_rate for each in video.streams.video), None) or FALLBACK_FPS)
    offset_s, previous = -usual_step_s, None
    for frame in sound_frames(video):
        offset_s += step_between(previous, frame.time, usual_step_s)
        previous = frame.time
        if sampler.takes(offset_s):
            image = as_image_file(frame, settings.capture_max_side)
            if stop.wait(max(0, start + offset_s - time.time())):
                return
            outlet.send(image, start + offset_s)
