"""Our reading of Kafka's record batches."""

import struct
import subprocess
import sys

import pytest
import zstandard
from kafka import TopicPartition
from kafka.errors import CorruptRecordError
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from kafka.record.util import encode_varint

from wood_monitor.kafka.batches import StreamedBatch
from wood_monitor.kafka.patches import _BoundedFetcher

CAPPED = """
import resource, sys, psutil
from collections import Counter
from wood_monitor.kafka.batches import StreamedBatch
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + 100 * 2**20] * 2)
records = StreamedBatch(sys.stdin.buffer.read())
print(dict(Counter((each.key, len(each.value) or each.value.problem.cause) for each in records)))
"""


def built(codec, count):
    builder = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, -1, 2**24)
    for offset in range(count):
        builder.append(offset, 1000 - offset, None if offset else b"key", b"value" * 50 * offset or None, [("ä", None)])
    return bytes(builder.build())


def zeros_in_zstd(megabytes):
    """A batch with a record of each size, built without ever holding one."""

    def varint(number):
        encode_varint(number, (digits := bytearray()).append)
        return bytes(digits)

    compressor, body = zstandard.ZstdCompressor().compressobj(), b""
    for offset, size in enumerate(megabytes):
        head = b"\0\0" + varint(offset) + varint(1) + b"k" + varint(size * 2**20)
        parts = [varint(len(head) + size * 2**20 + 1) + head, *[bytes(2**20)] * size, b"\0"]
        body += b"".join(map(compressor.compress, parts))
    header = bytearray(built(0, len(megabytes))[: StreamedBatch.HEADER_STRUCT.size])
    struct.pack_into(">h", header, StreamedBatch.ATTRIBUTES_OFFSET, StreamedBatch.CODEC_ZSTD)
    return bytes(header) + body + compressor.flush()


@pytest.mark.parametrize("codec", range(5), ids=["none", "gzip", "snappy", "lz4", "zstd"])
def test_it_reads_what_kafka_python_does(codec):
    def fields(batch):
        return [(each.offset, each.timestamp, each.key, each.value, each.headers) for each in batch]

    assert fields(StreamedBatch(built(codec, 200))) == fields(DefaultRecordBatch(built(codec, 200)))


@pytest.mark.parametrize(
    ("megabytes", "expected"),
    [
        ([1, 700, 1], {(b"k", 2**20): 2, (b"k", "record_too_large"): 1}),
        ([7] * 100, {(b"k", 7 * 2**20): 100}),
        ([1, 1100, 1], {(b"k", 2**20): 1, (None, "unreadable_batch"): 2}),
    ],
)
def test_a_batch_that_inflates_far_past_the_memory_is_read_or_refused_record_by_record(megabytes, expected):
    result = subprocess.run([sys.executable, "-c", CAPPED], input=zeros_in_zstd(megabytes), capture_output=True)
    assert result.stdout.decode().strip() == str(expected), result.stderr


def test_the_records_before_a_wrong_checksum_are_given_first():
    records = MemoryRecords(built(0, 3) + built(0, 3)[:-1] + b"?")
    fetched = _BoundedFetcher.PartitionRecords(0, TopicPartition("t", 0), records)
    assert [record.offset for record in fetched.take(10)] == [0, 1, 2]
    with pytest.raises(CorruptRecordError):
        fetched.take(10)
