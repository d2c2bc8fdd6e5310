"""Finds lost pictures in H.264, which FFmpeg papers over without a word. The fields are in its section 7.3."""

from collections.abc import Iterator
from contextlib import suppress

START_CODE, HEADER_BYTES = b"\0\0\1", 48
SLICE, KEY_SLICE, SEQUENCE_PARAMETERS = 1, 5, 7
PLAIN_PROFILES, HIGH_PROFILES = (66, 77, 88), (100, 110, 122)


class FrameNumbers:
    """Follows a stream's `frame_num`, which rises by one after each picture that others may refer to."""

    def __init__(self, extradata: bytes) -> None:
        self.expected: int | None = None
        self._width: int | None = None  # In bits. None where the numbers need not be consecutive.
        # As MP4 keeps it, each unit comes after its length, and otherwise after a start code.
        self._length_bytes = (extradata[4] & 3) + 1 if extradata.startswith(b"\1") and len(extradata) > 8 else 0
        self.follows(bytes([255] * self._length_bytes) + extradata[8:] if self._length_bytes else extradata)

    def follows(self, packet: bytes) -> bool:
        """Whether no picture is known to be missing before this one."""
        with suppress(ValueError):  # The decoder will judge a header that is cut short.
            for unit in self._units(packet):
                fields = _Fields(unit)
                is_referred_to, kind = fields.bits(3), fields.bits(5)
                if kind == SEQUENCE_PARAMETERS:
                    self._width = _number_width(fields)
                elif kind in (SLICE, KEY_SLICE) and self._width and not fields.numbers(3)[0]:
                    number, expected = fields.bits(self._width), self.expected
                    self.expected = (number + bool(is_referred_to)) % 2**self._width
                    return kind == KEY_SLICE or expected in (None, number)
        return True

    def _units(self, packet: bytes) -> Iterator[bytes]:
        at = 0
        while self._length_bytes and (start := at + self._length_bytes) < len(packet):
            yield packet[start : start + HEADER_BYTES]
            at = start + int.from_bytes(packet[at:start])
        while not self._length_bytes and (at := packet.find(START_CODE, at)) >= 0:
            at += len(START_CODE)
            yield packet[at : at + HEADER_BYTES]


class _Fields:
    def __init__(self, unit: bytes) -> None:
        self._rest = "".join(f"{byte:08b}" for byte in unit.replace(b"\0\0\3", b"\0\0"))

    def bits(self, count: int) -> int:
        field, self._rest = self._rest[:count], self._rest[count:]
        return int(field, 2)

    def numbers(self, count: int) -> list[int]:
        """In the exponential Golomb code."""
        return [self.bits(2 * self._rest.index("1") + 1) - 1 for _ in range(count)]


def _number_width(fields: _Fields) -> int | None:
    """None for a stream that allows gaps, is interlaced, or has the rare fields that would take more to read."""
    profile, _ = fields.bits(24) >> 16, fields.numbers(1)
    if profile not in PLAIN_PROFILES and (profile not in HIGH_PROFILES or (fields.numbers(3) and fields.bits(2) & 1)):
        return None
    width, order_type = fields.numbers(2)
    fields.numbers(1 if order_type else 2)
    allows_gaps, _, is_progressive = fields.bits(1), fields.numbers(2), fields.bits(1)
    return width + 4 if is_progressive and not allows_gaps and order_type != 1 else None
