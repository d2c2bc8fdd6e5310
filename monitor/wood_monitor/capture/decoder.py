"""Decodes no more of a video than its wanted frames need, and gives none that is known to be damaged."""

from collections import deque
from typing import Any, cast

import av
from av.container import InputContainer
from av.stream import Stream

JPEG_SCAN, JPEG_END = b"\xff\xda", b"\xff\xd9"
MOST_WAITING_PACKETS = 300


class LazyDecoder:
    """Packets wait until a frame is wanted, and a key frame makes those before it needless."""

    def __init__(self, video: InputContainer, stream: Stream) -> None:
        self._codec, self._is_jpeg = stream.codec_context, video.format.name in ("jpeg_pipe", "mpjpeg")
        self._waiting: deque[av.Packet[Any]] = deque()
        self._is_broken, self._is_fresh = True, False
        # With intra refresh, a key packet only begins a picture, which is whole by the next. So none can be skipped.
        self._has_intra_refresh = self._is_refreshing = False

    def add(self, packet: "av.Packet[Any]") -> None:
        if packet.is_keyframe and (self._is_broken or (self._waiting and not self._has_intra_refresh)):
            self._codec.flush_buffers()
            self._waiting.clear()
            self._is_broken, self._is_fresh = False, True
        if len(self._waiting) == MOST_WAITING_PACKETS:
            self.catch_up()
        if not self._is_broken:
            self._waiting.append(packet)

    def catch_up(self) -> list[av.VideoFrame]:
        """Decode the waiting packets, and return the frames that the last of them brings out."""
        frames: list[av.VideoFrame] = []
        while self._waiting:
            if (decoded := self._decode(packet := self._waiting.popleft())) is None:
                self._is_broken = True
                self._waiting.clear()
            frames = decoded or []
            self._is_refreshing &= not packet.is_keyframe
            if frames and self._is_fresh:
                self._is_fresh, self._is_refreshing = False, not frames[0].key_frame
                self._has_intra_refresh |= self._is_refreshing
        return [] if self._is_refreshing else frames

    def _decode(self, packet: "av.Packet[Any]") -> list[av.VideoFrame] | None:
        """None if it is damaged. FFmpeg would fill in the rest of a cut JPEG, like a cover on the lens."""
        content = bytes(packet) if self._is_jpeg else b""
        if content.rfind(JPEG_END) < content.rfind(JPEG_SCAN) or (packet.is_corrupt and not self._is_jpeg):
            return None
        try:
            frames = cast(list[av.VideoFrame], packet.decode())
        except av.InvalidDataError:
            return None
        return None if any(frame.is_corrupt for frame in frames) else frames
