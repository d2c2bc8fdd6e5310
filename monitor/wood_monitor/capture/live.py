"""Sends a camera's frames, and connects again whenever it is lost."""

import time
from threading import Event

import av
import structlog
from av.container import InputContainer

from wood_monitor.capture.feeds import Feed
from wood_monitor.capture.outlet import Outlet
from wood_monitor.capture.playback import play
from wood_monitor.capture.sampler import Sampler
from wood_monitor.capture.video import (
    NoPictureError,
    cause_of,
    is_recording,
    is_refused_login,
    is_still,
    open_video,
    sound_frames,
)
from wood_monitor.data.video import as_image_file
from wood_monitor.errors import WoodError
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 5


class LiveCamera:
    """Reads one URL until `stop` is set. It logs each change in the camera's state, and not each attempt."""

    def __init__(self, feed: Feed, outlet: Outlet, settings: Settings, stop: Event) -> None:
        self._feed, self._outlet, self._settings, self._stop = feed, outlet, settings, stop
        self._sampler = Sampler(feed.fps)
        self._has_worked = False
        self._trouble: str | None = "not yet connected"
        self._pause_s = FIRST_PAUSE_S

    def run(self) -> None:
        """Raises WoodError if the very first login is refused, since cameras lock an account that keeps trying."""
        while not self._stop.is_set():
            try:
                with open_video(self._feed, self._settings.capture_timeout_s) as video:
                    if is_recording(video):
                        play(video, self._feed, self._outlet, self._settings, self._stop, fast=False)
                        return
                    is_snapshot = is_still(video)
                    self._send_frames(video)
            except (av.FFmpegError, NoPictureError) as error:
                if is_refused_login(error) and not self._has_worked:
                    raise WoodError(cause_of(error)) from None
                self._pause(cause_of(error))
            else:
                if is_snapshot:
                    self._stop.wait(max(0, self._sampler.due - time.monotonic()))
                elif not self._stop.is_set():
                    self._pause("the stream ended")

    def _send_frames(self, video: InputContainer) -> None:
        """They go by when they arrive, because a camera's own clock is seldom set, and MJPEG has none."""
        for frame in sound_frames(video):
            if self._stop.is_set():
                return
            arrived = time.time()
            if self._trouble:
                log.info("camera_connected", source=self._feed.source, width=frame.width, height=frame.height)
                self._has_worked, self._trouble, self._pause_s = True, None, FIRST_PAUSE_S
            if self._sampler.takes(time.monotonic()):
                self._outlet.offer(as_image_file(frame, self._settings.capture_max_side), arrived)

    def _pause(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("camera_unavailable", source=self._feed.source, cause=trouble)
        self._trouble = trouble
        self._stop.wait(self._pause_s)
        self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)
