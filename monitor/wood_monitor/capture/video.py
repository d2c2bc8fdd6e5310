"""Opens a camera's stream with FFmpeg, and decodes its frames."""

import errno
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import av
import certifi
from av.container import InputContainer

from wood_monitor.capture.failures import NO_PICTURE, PATIENCE_S, REFUSED, SILENCE, CameraError
from wood_monitor.capture.feeds import Feed
from wood_monitor.capture.rtsp_relay import asks_for_sha_256, relayed
from wood_monitor.data.video import IS_BEFORE_19, LENIENT_METADATA
from wood_monitor.data.video_decoder import LazyDecoder
from wood_monitor.errors import UnreadableError

LIVE_OPTIONS = {
    # UDP loses packets, and the smears that they leave would be blamed on the lens.
    "rtsp_transport": "tcp",
    "allowed_media_types": "video",
    # By default FFmpeg studies a stream for five seconds, which makes the first frames that old.
    "analyzeduration": "100000",
    "fpsprobesize": "0",
    "tls_verify": "1",
    "http_proxy": "",
}
CAUSES = {
    errno.EIO: "reading failed, as when a connection breaks or a host's name is unknown",
    errno.EPROTONOSUPPORT: "it refuses RTSP over TCP; allow that in the camera's settings",
}


@contextmanager
def open_stream(feed: Feed, timeout_s: float, stream: object = None) -> Iterator[InputContainer]:
    """Open the feed's `stream`, or else its URL. Failures become CameraError, since FFmpeg's quote the URL."""
    options = LIVE_OPTIONS | {"ca_file": str(feed.certificate or certifi.where())}

    def opened(place: Any, agent: str = "") -> InputContainer:
        started = time.monotonic()
        try:
            video: InputContainer = av.open(
                place,
                "r",
                options=options | ({"user_agent": agent} if agent else {}),
                timeout=timeout_s,
                **LENIENT_METADATA,
            )
            return parts.enter_context(video)
        except av.InvalidDataError:
            if time.monotonic() - started >= timeout_s:  # FFmpeg takes an RTSP server's silence for nonsense.
                raise CameraError(SILENCE) from None
            raise

    try:
        with ExitStack() as parts:
            try:
                is_relayed = feed.scheme == "rtsps"
                video = (
                    opened(*parts.enter_context(relayed(feed, timeout_s)))
                    if is_relayed
                    else opened(stream or feed.location)
                )
            except av.HTTPUnauthorizedError:
                if not (feed.scheme == "rtsp" and IS_BEFORE_19 and asks_for_sha_256(feed, timeout_s)):
                    raise
                video = opened(*parts.enter_context(relayed(feed, timeout_s)))
            yield video
    except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
        raise CameraError(REFUSED, is_refusal=True) from None
    except av.ExitError:
        raise CameraError(SILENCE) from None
    except av.InvalidDataError:
        raise CameraError("it is not a video or a picture, or it is damaged") from None
    except av.FFmpegError as error:
        raise CameraError(CAUSES.get(error.errno or 0, str(error.strerror))) from None
    except IndexError:  # So PyAV ends a stream that has gained a track.
        raise CameraError(SILENCE) from None
    except UnreadableError as problem:
        raise CameraError(problem.detail) from None


def is_recording(video: InputContainer) -> bool:
    """Whether this has an end, as a video file on a web server does. A relay's stream has no size."""
    return bool(video.duration) and video.format.name != "rtsp" and (video.size or 0) > 0


def sound_frames(video: InputContainer, wants: Callable[[bool], bool] = lambda _: True) -> Iterator[av.VideoFrame]:
    """Yield the frames that decode properly. After damage, none does until the next key frame.

    `wants` is told whether each is a key frame. One that it declines is decoded only if a later one needs it.
    """
    decoder, has_begun, wanted_since = LazyDecoder(video), False, time.monotonic()
    for packet in video.demux(decoder.stream):
        decoder.add(packet)
        if wants(packet.is_keyframe) or wanted_since < math.inf:
            wanted_since = min(wanted_since, time.monotonic())
            for frame in decoder.catch_up()[-1:]:
                has_begun, wanted_since = True, math.inf
                yield frame
        if time.monotonic() - wanted_since > PATIENCE_S:
            raise CameraError(NO_PICTURE)
    if not has_begun:
        raise CameraError(NO_PICTURE)
