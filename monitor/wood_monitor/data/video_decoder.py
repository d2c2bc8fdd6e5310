"""Decodes no more of a video than its wanted frames need, and gives none that is known to be damaged."""

import math
from collections import deque
from typing import Any, cast

import av
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer
from av.video.frame import PictureType

from wood_monitor.data.frame_times import REORDERED_FRAMES
from wood_monitor.data.h264 import FrameNumbers
from wood_monitor.errors import UnreadableError

MOST_WAITING_PACKETS = 300
# Unless told to fail, these fill in the rest of a picture that was cut short, and do not flag it.
SILENT_CODECS = ("hevc", "mjpeg")
# Some cameras put faulty messages of their own beside sound pictures.
WITHOUT_HEVC_MESSAGES = "filter_units=remove_types=39|40"
# A key frame that is smaller than the last by more than this is worth the test for a cut.
SUSPECT_SHARE, FILLER = 0.95, bytes(range(1, 256))


class LazyDecoder:
    """Packets wait until a frame is wanted, and a key frame makes those before it needless.

    It `is_broken` until the first key frame, and from any damage until the next. Raises UnreadableError for no video.
    """

    def __init__(self, video: InputContainer) -> None:
        if not (stream := video.streams.best("video")):
            raise UnreadableError("not_an_image", "it has no video track")
        if not stream.codec_context:
            raise UnreadableError("not_an_image", "FFmpeg has no decoder for the video's codec")
        self.stream, self._codec = cast(av.VideoStream, stream), stream.codec_context
        self._codec.thread_count = 1  # Threads hide the errors in H.264.
        self._codec.options = {"err_detect": "explode"} if self._codec.name in SILENT_CODECS else {}
        self._filter = (
            BitStreamFilterContext(WITHOUT_HEVC_MESSAGES, stream, stream) if self._codec.name == "hevc" else None
        )
        self._numbers = FrameNumbers(self._codec.extradata or b"") if self._codec.name == "h264" else None
        self._waiting: deque[av.Packet[Any]] = deque()
        self._unproven: list[av.VideoFrame] = []  # B-frames come out before the frame that they build on.
        self.is_broken, self._is_fresh, self._key_bytes = True, False, math.inf
        # With intra refresh, a key packet only begins a picture, which is whole by the next. So none can be skipped.
        self._has_intra_refresh = self._is_refreshing = False

    def add(self, packet: "av.Packet[Any]") -> None:
        if packet.is_keyframe and (self.is_broken or (self._waiting and not self._has_intra_refresh)):
            self._codec.flush_buffers()
            self._waiting.clear()
            self._unproven.clear()
            self.is_broken, self._is_fresh = False, bool(self._numbers) and not packet.is_discard
            if self._numbers:
                self._numbers.expected = None
        if len(self._waiting) == MOST_WAITING_PACKETS:
            self.catch_up()
        if not self.is_broken:
            self._waiting.append(packet)

    def catch_up(self) -> list[av.VideoFrame]:
        """Decode the waiting packets, and return the frames that the last of them brings out."""
        frames: list[av.VideoFrame] = []
        while self._waiting:
            is_key_frame = (packet := self._waiting.popleft()).is_keyframe
            if (decoded := self._decode(packet)) is None:
                self.is_broken = True
                self._waiting.clear()
            frames = []
            for frame in decoded or ():
                self._unproven.append(frame)
                if frame.pict_type != PictureType.B or len(self._unproven) > REORDERED_FRAMES:
                    frames, self._unproven = frames + self._unproven, []
            self._is_refreshing &= not is_key_frame
            if frames and self._is_fresh:
                self._is_fresh, self._is_refreshing = False, not frames[0].key_frame
                self._has_intra_refresh |= self._is_refreshing
        return [] if self._is_refreshing else frames

    def _decode(self, packet: "av.Packet[Any]") -> list[av.VideoFrame] | None:
        """None if it is damaged."""
        if packet.is_corrupt or (self._numbers and not self._numbers.follows(bytes(packet))):
            return None
        try:
            packets = self._filter.filter(packet) if self._filter and packet.size else [packet]
            if self._filter and any(self._is_cut(each) for each in packets if each.is_keyframe):
                return None
            frames = [frame for each in packets for frame in self.stream.decode(each)]
        except av.FFmpegError:
            return None
        return None if any(frame.is_corrupt for frame in frames) else frames

    def _is_cut(self, key_frame: "av.Packet[Any]") -> bool:
        """H.265's decoder makes up what is missing, so a cut shows only in that what follows the data matters."""

        def pixels(content: bytes) -> list[bytes]:
            codec = av.CodecContext.create("hevc", "r")
            codec.extradata = self._codec.extradata
            frames = [*codec.decode(av.Packet(content)), *codec.decode()]
            return [frame.reformat(format="gray").to_ndarray().tobytes() for frame in frames]

        is_suspect = key_frame.size < SUSPECT_SHARE * self._key_bytes
        if is_suspect and pixels(bytes(key_frame)) != pixels(bytes(key_frame) + FILLER):
            return True
        self._key_bytes = key_frame.size
        return False
