"""A few of each source's latest pairs in Redis: their positions in Kafka and their embeddings, but no pixel or text."""

import struct
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import redis
from pydantic import BaseModel
from redis.client import Pipeline

from wood_monitor import packed_embeddings
from wood_monitor.alerts.diagnosis import RecentEmbeddings
from wood_monitor.messages import Position, Verdict
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings

KEPT_FLAGGED, KEPT_NORMAL, KEPT_EMBEDDINGS = 12, 64, 48
# So that the normal examples of a busy source span more than a moment.
NORMAL_FROM_A_BATCH = 4
LIFETIME = timedelta(days=7)
# Time, partition and offset, big-endian so that frames of one millisecond sort in their partition's order.
STAMP = struct.Struct(">dIQ")


class Example(BaseModel):
    """Where a past pair is in Kafka, so that it can be shown again."""

    id: str
    at: float
    reason: str | None
    frame: Position
    report: Position | None


class EmbeddedVerdict(NamedTuple):
    """A verdict with its frame's time and its pair's packed embeddings."""

    verdict: Verdict
    frame_time: float
    embedding: bytes


class Examples:
    """Keeps each source's latest flagged pairs, normal pairs and embeddings, for explanations and diagnoses.

    It is shared by all replicas. Embeddings belong to one model's version. Every method may raise redis.RedisError.
    """

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._keys = client, Keys(settings)

    def add(self, writes: Pipeline, pairs: Sequence[EmbeddedVerdict], is_calm: bool, now: float) -> None:
        """Queue the writes that keep the latest of one source's pairs.

        None is kept as normal unless the source `is_calm`, since even those that pass may otherwise be faulty.
        """
        source, version = pairs[0].verdict.source, pairs[0].verdict.model_version
        if flagged := [pair.verdict for pair in pairs if pair.verdict.status == "ood"][-KEPT_FLAGGED:]:
            self._push(
                writes, self._keys.flagged_examples(source), [_stored(each, now) for each in flagged], KEPT_FLAGGED
            )
        if is_calm and (passed := [pair for pair in pairs if pair.verdict.status == "ok"][-NORMAL_FROM_A_BATCH:]):
            entries = [pair.embedding + _stored(pair.verdict, now) for pair in passed]
            self._push(writes, self._keys.normal_examples(version, source), entries, KEPT_NORMAL)
        recent = self._keys.recent_embeddings(version, source)
        # A frame from the future would never be pushed out.
        times = [(pair, min(pair.frame_time, now)) for pair in pairs[-KEPT_EMBEDDINGS:]]
        writes.zadd(recent, {_stamp(pair.verdict.frame, time) + pair.embedding: time for pair, time in times})
        writes.zremrangebyrank(recent, 0, -KEPT_EMBEDDINGS - 1)
        writes.expire(recent, timedelta(days=1))

    def flagged(self, source: str) -> list[Example]:
        """The source's last few `ood` pairs, the latest first."""
        entries: Any = self._client.lrange(self._keys.flagged_examples(source), 0, -1)
        return [Example.model_validate_json(entry) for entry in entries]

    def normal(self, source: str, version: str) -> list[tuple[Example, bytes]]:
        """The source's recent normal pairs under that model, each with its packed embeddings."""
        entries: Any = self._client.lrange(self._keys.normal_examples(version, source), 0, -1)
        return [
            (Example.model_validate_json(entry[packed_embeddings.SIZE :]), entry[: packed_embeddings.SIZE])
            for entry in entries
        ]

    def recent_embeddings(self, sources: Sequence[str], version: str) -> dict[str, RecentEmbeddings]:
        reads = self._client.pipeline(transaction=False)
        for source in sources:
            reads.zrange(self._keys.recent_embeddings(version, source), 0, -1)
        return {
            source: RecentEmbeddings(
                np.array([STAMP.unpack_from(entry)[0] for entry in entries]),
                *packed_embeddings.unpack(entry[STAMP.size :] for entry in entries),
            )
            for source, entries in zip(sources, reads.execute(), strict=True)
        }

    def _push(self, writes: Pipeline, name: str, entries: Sequence[bytes], kept: int) -> None:
        writes.lpush(name, *entries)
        writes.ltrim(name, 0, kept - 1)
        writes.expire(name, LIFETIME)


def _stamp(frame: Position | None, time: float) -> bytes:
    assert frame is not None
    return STAMP.pack(time, frame.partition, frame.offset)


def _stored(verdict: Verdict, now: float) -> bytes:
    assert verdict.frame is not None
    example = Example(id=verdict.id, at=now, reason=verdict.reason, frame=verdict.frame, report=verdict.report)
    return example.model_dump_json().encode()
