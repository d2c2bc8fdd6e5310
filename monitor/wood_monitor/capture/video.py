"""Opens cameras and files with FFmpeg, and decodes their frames."""

import errno
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, cast

import av
from av.container import InputContainer
from av.stream import Stream

from wood_monitor.capture.decoder import LazyDecoder
from wood_monitor.capture.feeds import Feed
from wood_monitor.data.video import LENIENT_METADATA

SILENCE = "it has stopped sending"
# Some cameras send a whole picture this seldom, and nothing can be decoded before one.
KEY_FRAME_PATIENCE_S = 60
LIVE_OPTIONS = {
    # UDP loses packets, and the smears that they leave would be blamed on the lens.
    "rtsp_transport": "tcp",
    "allowed_media_types": "video",
    # By default FFmpeg studies a stream for five seconds, which makes the first frames that old.
    "analyzeduration": "100000",
    "fpsprobesize": "0",
    # Cameras sign their own certificates. FFmpeg's default differs between the versions that PyAV bundles.
    "tls_verify": "0",
}


class NoPictureError(Exception):
    """The feed gave nothing to look at."""


def open_video(feed: Feed, timeout_s: float) -> InputContainer:
    """Open the feed. Describe a failure with `cause_of`, since FFmpeg's own errors quote the URL."""
    options = {"pattern_type": "none"} | ({} if feed.is_file else LIVE_OPTIONS)  # A % in a name is no frame number.
    started, timeout = time.monotonic(), None if feed.is_file else timeout_s
    # A fragment is never sent. It hides a final .jpg, for which FFmpeg would need a Content-Length.
    location = feed.location + "#" * feed.location.startswith("http")
    try:
        return cast(InputContainer, av.open(location, options=options, timeout=timeout, **LENIENT_METADATA))
    except av.InvalidDataError:
        if timeout and time.monotonic() - started >= timeout:  # FFmpeg takes an RTSP server's silence for nonsense.
            raise NoPictureError(SILENCE) from None
        raise


def is_still(video: InputContainer) -> bool:
    """Whether this is an image file, such as a camera's snapshot."""
    return video.format.name == "image2" or video.format.name.endswith("_pipe")


def is_recording(video: InputContainer) -> bool:
    """Whether this has an end, as a video file on a web server does."""
    return bool(video.duration) and video.format.name not in ("rtsp", "mpjpeg", "mjpeg") and not is_still(video)


def sound_frames(video: InputContainer, wants: Callable[[bool], bool] = lambda _: True) -> Iterator[av.VideoFrame]:
    """Yield the frames that decode properly. After damage, none does until the next key frame.

    `wants` is told whether each is a key frame. One that it declines is decoded only if a later one needs it.
    """
    if not (stream := video.streams.best("video")) or not stream.codec_context:
        raise NoPictureError("it has no video that FFmpeg can decode")
    decoder, has_begun, wanted_since = LazyDecoder(video, stream), False, time.monotonic()
    for packet in _packets(video, stream):
        decoder.add(packet)
        if wants(packet.is_keyframe) or wanted_since < math.inf:
            wanted_since = min(wanted_since, time.monotonic())
            for frame in decoder.catch_up():
                has_begun, wanted_since = True, math.inf
                yield frame
        if time.monotonic() - wanted_since > KEY_FRAME_PATIENCE_S:
            raise NoPictureError(f"none of its pictures could be decoded for {KEY_FRAME_PATIENCE_S} s")
    if not has_begun:
        raise NoPictureError("it has no picture that can be decoded")


def is_refused_login(error: Exception) -> bool:
    """Whether the camera turned down the user or the password."""
    return isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError)


def cause_of(error: av.FFmpegError | NoPictureError) -> str:
    """Say why a feed failed, without its URL."""
    if isinstance(error, NoPictureError):
        return str(error)
    if is_refused_login(error):
        return "the camera refused the user or password"
    if isinstance(error, av.ExitError):
        return SILENCE
    if isinstance(error, av.InvalidDataError):
        return "it is not a video or a picture, or it is damaged"
    if error.errno == errno.EIO:
        return "reading failed, as when a connection breaks or a host's name is unknown"
    return str(error.strerror)


def _packets(video: InputContainer, stream: Stream) -> Iterator["av.Packet[Any]"]:
    try:
        yield from video.demux(stream)
    except av.FFmpegError as error:
        if error.errno != errno.EIO or not is_still(video):  # So ends a snapshot that has no Content-Length.
            raise
