"""Seeded mutations of good input, for our own parsers. Each must read its input or refuse it by name."""

import base64
import io
import json
import random
import re
import struct
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import pyarrow
import pyarrow.parquet
from kafka.record.default_records import DefaultRecordBatchBuilder

from scores import observation
from videos import recording
from wood_monitor.data.manifest import read_manifest
from wood_monitor.data.times import parse_times
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.kafka.batches import StreamedBatch
from wood_monitor.kafka.observation_log import ENTRY, Scored, record_of, records_of_marks
from wood_monitor.messages import Position
from wood_monitor.settings import Settings
from wood_monitor.settings.files import FileSettings
from wood_monitor.sources.fleet import Sources
from wood_monitor.sources.observation import Rejection
from wood_monitor.stream.join_state import JoinState
from wood_monitor.stream.records import Record

SETTINGS = Settings.model_construct()
ROW = {"id": "a-1", "source": "cam", "text": "größe 3", "time": "2026-01-01T00:00:00Z", "image": "a.jpg"}
VALUES = [json.dumps(ROW | {"image": base64.b64encode(b"pixels").decode()}).encode(), b'{"image_uri":"/a"}', b"a note"]
TOKENS = [
    *(
        b"\x00",
        b"\xff\xfe",
        b"\xef\xbb\xbf",
        b"\xed\xa0\x80",
        b"\r",
        b"\n",
        b'"',
        b",",
        b";",
        b"\t",
        b"\\",
        b"{",
        b"[" * 2000,
    ),
    *(
        b"null",
        b"NaN",
        b"1e999",
        b"-0",
        b"9" * 5000,
        b"\\ud800",
        b"\\u0000",
        b"[]",
        b"{}",
        b"true",
        b"../",
        b"0001-01-01",
    ),
]
TIME_CELLS = [
    *("2026-03-01T12:00:00+01:00", "3/1/26 9:05 PM", "01.03.2026 12:00", "Sun, 01 Mar 2026 12:00 GMT", "46082,5"),
    *("1:30", "9:05 am", "20260301_120000", "1772366400000", ""),
]
TIMES = [-(2**63) / 1000, -62135596800, -0.001, 0, 0.001, 1e9, 2e9, 2e9 + 31, (2**63 - 1) / 1000]


def fuzz(target, seed):
    """Raises whatever the target should not have."""
    TARGETS[target](random.Random(f"{target} {seed}"))


def _mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([0, 1, 1, 2, 5])):
        start = rng.randint(0, len(data))
        end = start + rng.choice([0, 1, 1, 4, 12, len(data)])
        quoted = [index for index, byte in enumerate(data) if byte == ord('"')]
        if len(quoted) > 1 and rng.random() < 0.3:  # A whole string, so that JSON stays JSON.
            first = rng.randrange(len(quoted) - 1)
            start, end = quoted[first], quoted[first + 1] + 1
        data[start:end] = rng.choice([b"", rng.randbytes(rng.randint(1, 4)), rng.choice(TOKENS), data[start:end] * 3])
    return bytes(data)


def _records(rng):
    def record(offset):
        key, name = (rng.choice([None, _mutated(rng, b"key")]) for _ in range(2))
        value = rng.choice([None, *(_mutated(rng, each) for each in VALUES)])
        headers = {rng.choice(["id", "source"]): name}
        return Record(Position(topic="t", partition=0, offset=offset), rng.choice(TIMES), key, value, headers)

    state = JoinState({0: None}, [0], SETTINGS)
    for letter in state.add_reports(map(record, range(4)), 2e9):
        letter.model_dump_json()
    state.add_frames(map(record, range(4)), 2e9)
    state.join.report_watermarks[0].advance_to(3e9)
    pairs = state.take_pairs(2e9)
    assert sorted(pair.frame.position.offset for pair in pairs) == [0, 1, 2, 3]
    for marks in records_of_marks(state.marks(2e9), 1, 1):
        ENTRY.validate_json(marks.value)
    sources, frames = Sources(SETTINGS), [pair.frame for pair in pairs]
    for frame, opened in zip(frames, state.finish([each.position for each in frames])[0], strict=True):
        rejection = frame.problem and Rejection(frame.problem.cause, frame.problem.detail)
        seen = observation(None, id=frame.id, source=frame.source, time=opened.stamp, rejection=rejection)
        scored = ENTRY.validate_json(record_of(Scored(turn=opened.turn, frame=seen), 1).value)
        sources.step(scored.frame, arrival=scored.turn.arrival).verdict.model_dump_json()
    for source in sources.values():
        source.pack()
    "".join(pair.text or "" for pair in pairs).encode()


def _batches(rng):
    builder = DefaultRecordBatchBuilder(2, rng.randrange(5), 0, -1, -1, -1, 2**20)
    for offset in range(3):
        builder.append(offset, 1000, b"key", VALUES[0] * 5, [("source", b"cam")])
    data, size = builder.build(), StreamedBatch.HEADER_STRUCT.size
    body = _mutated(rng, data[size:])
    records = list(StreamedBatch(data[:8] + struct.pack(">i", size - 12 + len(body)) + data[12:size] + body))
    assert [record.offset for record in records] == [0, 1, 2]


def _manifests(rng):
    parquet = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([ROW]), parquet)
    suffix, data = rng.choice(
        [
            (".jsonl", (json.dumps(ROW) + "\n").encode() * 3),
            (".csv", "\n".join([",".join(ROW), *[",".join(f'"{each}"' for each in ROW.values())] * 3]).encode()),
            (".parquet", parquet.getvalue()),
        ]
    )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"pairs{suffix}")).write_bytes(_mutated(rng, data))
        try:
            rows = read_manifest(path)
        except WoodError:
            return
        for row in rows:
            f"{row.id}{row.text}{row.source}".encode()
            try:
                row.read_image()
            except UnreadableError as problem:
                problem.detail.encode()


def _times(rng):
    texts = [_mutated(rng, rng.choice(TIME_CELLS).encode()).decode(errors="replace") for _ in range(2)]
    settings = FileSettings(date_order=rng.choice([None, "year_first"]), bare_times=rng.choice([None, "excel"]))
    assert all(
        each is None or isinstance(each, ValueError) or 0 <= each < 1e10 for each in parse_times(texts, settings)
    )
    with tempfile.TemporaryDirectory() as folder, suppress(WoodError):
        name = re.sub(r"[/\0]", "-", texts[0])[:60]
        Path(folder, f"dock_{name}.jpg").touch()
        Path(folder, "notes.csv").write_text(f"start\tend\ttext\n{texts[1]}\t{rng.choice(TIME_CELLS)}\tgear\n")
        read_manifest(Path(folder), settings=settings)


def _videos(rng):
    suffix, data = rng.choice(_recordings())
    with tempfile.TemporaryDirectory() as folder, suppress(WoodError):
        (path := Path(folder, f"dock.{suffix}")).write_bytes(_mutated(rng, data))
        times = [row.time for row in read_manifest(path, fps=5) if row.time is not None]
        assert times == sorted(set(times))


@cache
def _recordings():
    kinds = (
        ("mp4", "mp4", "libx264"),
        ("ts", "mpegts", "libx264"),
        ("mkv", "matroska", "libx265"),
        ("avi", "avi", "mjpeg"),
    )
    return [(suffix, recording(form, 6, codec=codec)) for suffix, form, codec in kinds]


TARGETS = {"times": _times, "videos": _videos, "records": _records, "batches": _batches, "manifests": _manifests}
