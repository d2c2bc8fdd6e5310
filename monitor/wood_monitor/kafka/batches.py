"""Reads a record batch one record at a time, within budgets. patches.py has kafka-python use it."""

import gzip
import io
from collections.abc import Iterator
from typing import IO, Any

import lz4.frame
import zstandard
from kafka.codec import snappy_decode
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch
from kafka.record.util import decode_varint

from wood_monitor.errors import UnreadableError

# Of a compressed batch. Any other is no larger than the topic allows.
MAX_RECORD_BYTES, MAX_BATCH_BYTES = 64 * 2**20, 2**30
MAX_HEADERS = 1000
SKIP_BYTES = 2**20


class Refused(bytes):
    """Stands for the value of a record that was left unread."""

    problem: UnreadableError


class StreamedBatch(DefaultRecordBatch):  # type: ignore[misc]
    """Yields something for every record, whatever the batch holds."""

    __slots__ = ()

    def __iter__(self) -> Iterator[DefaultRecord]:
        offset, inflated = self.base_offset - 1, 0
        try:
            stream = self._stream()
            for _ in range(self.records_count):
                inflated += (size := _read_varint(stream))
                if size < 0 or inflated > MAX_BATCH_BYTES:
                    raise ValueError(f"it inflates to over {MAX_BATCH_BYTES:,} bytes")
                record = self._record(stream, size)
                has_gaps = self.records_count <= self.last_offset_delta  # As compaction leaves.
                if not offset < record.offset <= (self.last_offset if has_gaps else offset + 1):
                    raise ValueError("its offsets are out of order")
                offset = record.offset
                yield record
        except Exception as error:  # Each codec has errors of its own.
            cause = error if type(error) is ValueError else type(error).__name__
            value = _refused("unreadable_batch", f"the record's batch cannot be read: {cause}")
            for unread in range(offset + 1, self.next_offset):
                yield DefaultRecord(0, unread, self.max_timestamp, self.timestamp_type, None, value, [])

    def _stream(self) -> IO[bytes]:
        data = io.BytesIO(memoryview(self._buffer)[self.HEADER_STRUCT.size :])
        stream: Any = data
        if self.compression_type == self.CODEC_GZIP:
            stream = gzip.GzipFile(fileobj=data)
        elif self.compression_type == self.CODEC_LZ4:
            stream = lz4.frame.LZ4FrameFile(data)
        elif self.compression_type == self.CODEC_ZSTD:
            stream = io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True))
        elif self.compression_type == self.CODEC_SNAPPY:  # Its format cannot shrink anything over 22 times.
            stream = io.BytesIO(snappy_decode(data.getvalue()))
        return stream  # type: ignore[no-any-return]

    def _record(self, stream: IO[bytes], size: int) -> DefaultRecord:
        is_too_large = size > MAX_RECORD_BYTES and self.compression_type != self.CODEC_NONE
        body = stream.read(SKIP_BYTES if is_too_large else size)
        time_delta, at = decode_varint(body, 1)
        offset_delta, at = decode_varint(body, at)
        key, at = _field(body, at)
        if is_too_large:
            for start in range(SKIP_BYTES, size, SKIP_BYTES):
                stream.read(min(SKIP_BYTES, size - start))
            value: bytes | None = _refused("record_too_large", f"it inflates to over {MAX_RECORD_BYTES:,} bytes")
            headers = []
        else:
            value, at = _field(body, at)
            headers = list(_headers(body, at))
        is_append_time = self.timestamp_type == self.LOG_APPEND_TIME
        time = self.max_timestamp if is_append_time else self.first_timestamp + time_delta
        return DefaultRecord(len(body), self.base_offset + offset_delta, time, self.timestamp_type, key, value, headers)


def _headers(body: bytes, at: int) -> Iterator[tuple[str, bytes | None]]:
    count, at = decode_varint(body, at)
    for _ in range(min(count, MAX_HEADERS)):
        name, at = _field(body, at)
        value, at = _field(body, at)
        yield (name or b"").decode(errors="replace"), value


def _field(body: bytes, at: int) -> tuple[bytes | None, int]:
    size, at = decode_varint(body, at)
    return (None, at) if size < 0 else (body[at : at + size], at + size)


def _read_varint(stream: IO[bytes]) -> int:
    digits = stream.read(1)
    while digits[-1] & 0x80 and len(digits) < 10:
        digits += stream.read(1) or b"\0"
    value: int = decode_varint(digits, 0)[0]
    return value


def _refused(cause: str, detail: str) -> Refused:
    value = Refused()
    value.problem = UnreadableError(cause, detail)
    return value
