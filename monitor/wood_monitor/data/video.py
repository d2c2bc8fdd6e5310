"""A recording's frames, sampled and upright, one at a time."""

import io
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import SideDataContainer
from PIL import Image, ImageOps

from wood_monitor.data.frame_times import steps_between
from wood_monitor.data.times import as_clock, seconds_of
from wood_monitor.data.video_decoder import LazyDecoder
from wood_monitor.errors import UnreadableError

JPEG_QUALITY = 90
# A file may claim to be this much longer than its packets, in seconds or in frames, before it counts as cut short.
END_SLACK = 2
# Timestamps are rounded, so a frame may come a little before it is due.
EARLY_S = 0.002
FALLBACK_FPS = 25
# FFmpeg would take a % in a name for a frame's number, and a restarted clock for one that has run for another day.
FILE_OPTIONS = {"pattern_type": "none", "correct_ts_overflow": "0"}
# Before version 19, PyAV refuses a title that is not UTF-8 unless told this. From 19 on, it refuses the argument.
IS_BEFORE_19 = int(av.__version__.split(".")[0]) < 19
LENIENT_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if IS_BEFORE_19 else {}
# The colour matrices, by H.273's numbers, that FFmpeg can convert from.
KNOWN_MATRICES, UNSPECIFIED_MATRIX = (0, 1, 2, 4, 5, 6, 7, 9), 2


class Facts(NamedTuple):
    """What a video's header says: its length, and when it was made, in seconds since 1970."""

    length_s: float | None
    created_at: float | None


def read_facts(path: Path) -> Facts:
    """Raises UnreadableError if the file cannot be opened as a video."""
    with open_recording(path) as container:
        stream, created_at = LazyDecoder(container).stream, None
        with suppress(ValueError):
            created_at = seconds_of(datetime.fromisoformat(container.metadata.get("creation_time", "")))
        return Facts(_length_s(stream) or (container.duration or 0) / av.time_base or None, created_at)


@contextmanager
def open_recording(path: Path) -> Iterator[InputContainer]:
    """Raises UnreadableError, also for whatever FFmpeg fails at while it is open."""
    try:
        # FFmpeg would take the start of a relative name with a colon for a protocol.
        with av.open(str(path.absolute()), options=FILE_OPTIONS, **LENIENT_METADATA) as container:
            yield container
    except (av.error.FileNotFoundError, av.error.PermissionError) as error:
        raise UnreadableError("missing_image", f"the video cannot be opened: {error.strerror}") from None
    except av.FFmpegError as error:
        detail = f"the file is damaged, cut short or no video (FFmpeg: {error.strerror})"
        raise UnreadableError("damaged_image", detail) from None


def sample_frames(container: InputContainer, fps: float, max_side: int) -> Iterator[tuple[float, bytes]]:
    """Yield up to `fps` image files for each second, each with its offset from the start.

    Damage raises UnreadableError, once all the sound frames have been yielded.
    """
    reading, offset_s, due_s = _Reading(container), 0.0, 0.0
    for step_s, frame in steps_between(reading.stamped_frames(), reading.usual_step_s):
        offset_s += step_s
        if (time := reading.lost_s + offset_s) + EARLY_S >= due_s:
            due_s = (math.floor((time + EARLY_S) * fps) + 1) / fps
            yield time, as_image_file(frame, max_side)
    if problem := reading.problem():
        raise UnreadableError("damaged_image", problem)


def as_image_file(frame: av.VideoFrame, max_side: int) -> bytes:
    """An upright JPEG, or for deep grey video such as a thermal camera's, a 16-bit PNG of the same counts."""
    scale, bits = min(1, max_side / max(frame.width, frame.height)), min(frame.format.components[0].bits, 16)
    width, height = (max(1, round(scale * side)) for side in (frame.width, frame.height))
    is_deep = frame.format.name.startswith("gray") and bits > 8
    if frame.colorspace not in KNOWN_MATRICES:
        frame.colorspace = UNSPECIFIED_MATRIX
    pixels = frame.reformat(width, height, "gray16le" if is_deep else "rgb24", interpolation="AREA").to_ndarray()
    image, file = Image.fromarray(pixels.astype(np.uint16) >> 16 - bits if is_deep else pixels), io.BytesIO()
    # `frame.side_data` would make a cycle, and keep the frame's memory until the next collection.
    if matrix := SideDataContainer(frame).get("DISPLAYMATRIX"):  # type: ignore[call-arg]
        a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
        image = (ImageOps.flip(image) if a * d < b * c else image).rotate(
            round(-math.degrees(math.atan2(b, a))), expand=True
        )
    image.save(file, "PNG" if is_deep else "JPEG", quality=JPEG_QUALITY)
    return file.getvalue()


class _Reading:
    """One pass through a recording, which notes what is wrong with it. Its start is `lost_s` before its first frame."""

    def __init__(self, container: InputContainer) -> None:
        self._container, self._decoder = container, LazyDecoder(container)
        stream = self._decoder.stream
        self.usual_step_s, self.lost_s = 1 / float(stream.guessed_rate or stream.average_rate or FALLBACK_FPS), 0.0
        self._has_frames, self._read_s, self._longest_step_s = False, 0.0, 1.0
        self._damaged_at: float | None = None

    def stamped_frames(self) -> Iterator[tuple[float | None, av.VideoFrame]]:
        decoder, count = self._decoder, 0  # A raw stream has no stamps, so its frames are counted, with the lost ones.
        for place_s, packet in self._packets():
            decoder.add(packet)
            for frame in decoder.catch_up():
                yield count * self.usual_step_s if frame.time is None else frame.time, frame
                self._has_frames, count = True, count + 1
            count += decoder.is_broken
            if not self._has_frames:
                self.lost_s = count * self.usual_step_s
            elif decoder.is_broken and self._damaged_at is None:
                self._damaged_at = max(place_s, 0)

    def _packets(self) -> Iterator[tuple[float, "av.Packet[Any]"]]:
        """The pictures' packets and their places. The sound is read too, since it may be the longer track."""
        start_s, count = (self._container.start_time or 0) / av.time_base, 0
        held: deque[tuple[float, av.Packet[Any]]] = deque()
        tracks = (*self._container.streams.video, *self._container.streams.audio)
        with suppress(IndexError):  # So PyAV ends a file that has gained a track.
            for packet in (each for each in self._container.demux() if each.stream in tracks):
                tick_s = float(packet.time_base or 0)
                stamps = [each for each in (packet.dts, packet.pts) if each is not None]
                place_s = max(stamps) * tick_s - start_s if stamps else count * self.usual_step_s
                self._longest_step_s = max(self._longest_step_s, (packet.duration or 0) * tick_s)
                self._read_s = max(self._read_s, place_s)
                if packet.stream is self._decoder.stream:
                    # Where two files were joined, MPEG-TS flags the last packets of the first.
                    for _, earlier in held if packet.is_keyframe and self._container.format.name == "mpegts" else ():
                        earlier.is_corrupt = False
                    held.append((place_s, packet))
                    count += 1
                if len(held) > 2:
                    yield held.popleft()
        yield from held

    def problem(self) -> str | None:
        whole = self._container  # Matroska counts its duration from 0, and not from its first frame.
        length_s = _length_s(self._decoder.stream) or ((whole.duration or 0) - (whole.start_time or 0)) / av.time_base
        if not self._has_frames:
            return "the video has no frame that can be decoded"
        if length_s - self._read_s > END_SLACK * max(self._longest_step_s, self.usual_step_s):
            return f"the video is cut short at {as_clock(self._read_s)} of {as_clock(length_s)}"
        if self._damaged_at is not None:
            return f"the video has damaged frames, first near {as_clock(self._damaged_at)}"
        return f"the video's start cannot be decoded, up to {as_clock(self.lost_s)}" if self.lost_s else None


def _length_s(stream: av.VideoStream) -> float | None:
    return float(stream.duration * stream.time_base) if stream.duration and stream.time_base else None
