"""Sends a camera's frames, and connects again whenever it is lost."""

import io
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from threading import Event

import av
import structlog

from wood_monitor.capture.failures import NO_PICTURE, CameraError
from wood_monitor.capture.feeds import Feed
from wood_monitor.capture.outlet import Outlet
from wood_monitor.capture.playback import play
from wood_monitor.capture.sampler import Sampler
from wood_monitor.capture.video import is_recording, open_stream, sound_frames
from wood_monitor.capture.web import Answer, WebCamera
from wood_monitor.data.video import as_image_file
from wood_monitor.errors import UnreadableError
from wood_monitor.settings import Settings
from wood_monitor.sources.source import Command

log = structlog.get_logger(__name__)

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 5
# Cameras lock an account that keeps trying.
FIRST_LOGIN_PAUSE_S, LONGEST_LOGIN_PAUSE_S = 20, 900
OFFLINE_AFTER_S = 20
ENDED = "the stream ended"


def offline(source: str, cause: str, since: float) -> Command:
    """Word for the monitor that a source gives no pictures."""
    return Command(action="offline", source=source, at=datetime.now(UTC), why=cause, frame_time=since)


class LiveCamera:
    """Reads one URL until `stop` is set. It logs each change in the camera's state, and not each attempt."""

    def __init__(self, feed: Feed, outlet: Outlet, settings: Settings, stop: Event) -> None:
        self._feed, self._outlet, self._settings, self._stop = feed, outlet, settings, stop
        self._sampler = Sampler(feed.fps)
        self._web = WebCamera(feed, settings.capture_timeout_s) if feed.scheme.startswith("http") else None
        self._trouble: str | None = "it has sent no picture yet"
        self._pause_s, self._lost_at = FIRST_PAUSE_S, time.time()

    def outage(self) -> Command | None:
        """None until the camera has been away for a while. Any thread may ask."""
        if not (trouble := self._trouble) or time.time() - self._lost_at < OFFLINE_AFTER_S:
            return None
        return offline(self._feed.source, trouble, self._lost_at)

    def run(self) -> None:
        while not self._stop.is_set():
            try:
                with self._web.answer() if self._web else nullcontext(Answer()) as answer:
                    if answer.pictures:
                        self._send_pictures(answer.pictures, answer.is_mjpeg)
                    else:
                        self._send_video(answer.video)
                        return
                self._stop.wait(max(0, self._sampler.due - time.monotonic()))
            except CameraError as error:
                if not self._stop.is_set():
                    self._pause(str(error), error.is_refusal)

    def _send_video(self, stream: object) -> None:
        """Return once a recording has been played. A live stream's end is a failure."""
        with open_stream(self._feed, self._settings.capture_timeout_s, stream) as video:
            if not stream and is_recording(video):
                self._trouble = None
                play(video, self._feed, self._outlet, self._settings, self._stop, fast=False)
                return
            self._send_frames(sound_frames(video, self._wants))
        raise CameraError(ENDED)

    def _send_pictures(self, pictures: Iterable[bytes], is_mjpeg: bool) -> None:
        """Send a snapshot, or MJPEG for as long as it lasts."""
        count = decoded = 0
        for count, picture in enumerate(pictures, 1):
            if self._stop.is_set():
                return
            if count == 1 or self._sampler.due <= time.monotonic():
                decoded += self._send_frames(_frames_of(picture))
        if not decoded or (is_mjpeg and count > 1):
            raise CameraError(ENDED if decoded else NO_PICTURE)

    def _send_frames(self, frames: Iterable[av.VideoFrame]) -> int:
        """They go by when they arrive, because a camera's own clock is seldom set, and MJPEG has none."""
        count = 0
        for frame in frames:
            if self._stop.is_set():
                break
            count += 1
            self._sampler.note_taken(time.monotonic())
            self._outlet.offer(as_image_file(frame, self._settings.capture_max_side), time.time())
            if self._trouble:
                log.info("camera_connected", source=self._feed.source, width=frame.width, height=frame.height)
                self._trouble, self._pause_s = None, FIRST_PAUSE_S
        return count

    def _wants(self, is_key_frame: bool) -> bool:
        return self._sampler.wants(time.monotonic(), is_key_frame) or self._stop.is_set()

    def _pause(self, trouble: str, is_refused: bool = False) -> None:
        if trouble != self._trouble:
            log.warning("camera_unavailable", source=self._feed.source, cause=trouble)
        self._lost_at, self._trouble = self._lost_at if self._trouble else time.time(), trouble
        self._sampler = Sampler(self._feed.fps)  # Its first picture is sent at once, which ends any incident.
        least_s, most_s = (FIRST_LOGIN_PAUSE_S, LONGEST_LOGIN_PAUSE_S) if is_refused else (0, LONGEST_PAUSE_S)
        self._stop.wait(pause_s := min(max(self._pause_s, least_s), most_s))
        self._pause_s = 2 * pause_s


def _frames_of(picture: bytes) -> Iterator[av.VideoFrame]:
    """One, or none if it is damaged."""
    with suppress(av.FFmpegError, CameraError, UnreadableError), av.open(io.BytesIO(picture), "r") as video:
        yield next(sound_frames(video))
