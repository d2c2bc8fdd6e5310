"""A video file's frames, sampled and upright, one at a time."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from PIL import Image

from wood_monitor.data.times import as_clock, parse_time
from wood_monitor.errors import UnreadableError
from wood_monitor.settings.capture import MAX_SIDE

JPEG_QUALITY = 90
# A file may claim to be this much longer than its frames, in seconds or in frames, before it counts as cut short.
END_SLACK = 2
# Timestamps are rounded, so a frame may come a little before it is due.
EARLY_S = 0.002
FALLBACK_FPS = 25
# Before version 19, PyAV refuses a title that is not UTF-8 unless told this. From 19 on, it refuses the argument.
LENIENT_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


class Facts(NamedTuple):
    """What a video's header says: its length, and when it was made, in seconds since 1970."""

    length_s: float | None
    created_at: float | None


def read_facts(path: Path) -> Facts:
    """Raises UnreadableError if the file cannot be opened as a video."""
    with _opened(path) as container:
        try:
            created_at = parse_time(container.metadata.get("creation_time"))
        except ValueError:
            created_at = None
        return Facts(_length_s(container) or (container.duration or 0) / av.time_base or None, created_at)


def sample_frames(path: Path, fps: float) -> Iterator[tuple[float, bytes]]:
    """Yield up to `fps` image files for each second, each with its offset from the first frame.

    Damage raises UnreadableError, once all the frames that can be decoded have been yielded.
    """
    with _opened(path) as container:
        due_s = 0.0
        for offset_s, frame in _sound_frames(container):
            if offset_s + EARLY_S >= due_s:
                due_s = (math.floor((offset_s + EARLY_S) * fps) + 1) / fps
                yield offset_s, as_image_file(frame, MAX_SIDE)


def as_image_file(frame: av.VideoFrame, max_side: int) -> bytes:
    """An upright JPEG, or a 16-bit PNG for deep grey video such as a thermal camera's."""
    scale = min(1, max_side / max(frame.width, frame.height))
    width, height = (max(1, round(scale * side)) for side in (frame.width, frame.height))
    is_deep = frame.format.name.startswith("gray") and frame.format.components[0].bits > 8
    scaled = frame.reformat(width, height, "gray16le" if is_deep else "rgb24", interpolation="AREA")
    image, file = Image.fromarray(scaled.to_ndarray()).rotate(frame.rotation, expand=True), io.BytesIO()
    image.save(file, "PNG" if is_deep else "JPEG", quality=JPEG_QUALITY)
    return file.getvalue()


def step_between(previous: float | None, time: float | None, usual_step_s: float) -> float:
    """The seconds between two frames. A raw stream has no times, and those of joined recordings jump back."""
    return time - previous if previous is not None and time is not None and time > previous else usual_step_s


@contextmanager
def _opened(path: Path) -> Iterator[InputContainer]:
    try:
        # FFmpeg would take the start of a relative name with a colon for a protocol.
        with av.open(str(path.absolute()), **LENIENT_METADATA) as container:
            if not container.streams.video:
                raise UnreadableError("not_an_image", "the file has no video track")
            if container.streams.video[0].codec_context is None:
                raise UnreadableError("not_an_image", "FFmpeg has no decoder for the video's codec")
            yield container
    except (FileNotFoundError, PermissionError) as error:
        raise UnreadableError("missing_image", f"the video cannot be opened: {error.strerror}") from None
    except av.FFmpegError as error:
        detail = f"the file is damaged, cut short or no video (FFmpeg: {error.strerror})"
        raise UnreadableError("damaged_image", detail) from None


def _sound_frames(container: InputContainer) -> Iterator[tuple[float, av.VideoFrame]]:
    stream = container.streams.video[0]
    stream.thread_type = "SLICE"  # Threads for whole frames hide the decoder's errors.
    usual_step_s = step_s = 1 / float(stream.average_rate or FALLBACK_FPS)
    offset_s, previous, damaged_at = None, None, None
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except av.FFmpegError:
            frames, damaged_at = [], damaged_at or as_clock(offset_s or 0)
        for frame in frames:
            assert isinstance(frame, av.VideoFrame)
            step_s = step_between(previous, frame.time, usual_step_s)
            offset_s, previous = 0.0 if offset_s is None else offset_s + step_s, frame.time
            if frame.is_corrupt:
                damaged_at = damaged_at or as_clock(offset_s)
            else:
                yield offset_s, frame
    if offset_s is None:
        raise UnreadableError("damaged_image", "the video has no frame that can be decoded")
    if (length_s := _length_s(container)) and length_s - offset_s > END_SLACK * max(1, step_s, usual_step_s):
        raise UnreadableError(
            "damaged_image", f"the video is cut short at {as_clock(offset_s)} of {as_clock(length_s)}"
        )
    if damaged_at:
        raise UnreadableError("damaged_image", f"the video has damaged frames, first near {damaged_at}")


def _length_s(container: InputContainer) -> float | None:
    """That of the pictures alone, since a sound track may be longer."""
    stream = container.streams.video[0]
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if container.duration and len(container.streams) == 1:
        return (container.duration - (container.start_time or 0)) / av.time_base
    return None
