"""A few of each source's latest pairs in Redis: their positions in Kafka and their embeddings, but no pixel or text."""

import math
import struct
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, Self

import numpy as np
import redis
from pydantic import BaseModel
from redis.client import Pipeline

from wood_monitor import packed_embeddings
from wood_monitor.alerts.diagnosis import RecentEmbeddings
from wood_monitor.messages import TITLES, Alert, Position, Verdict
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings

KEPT_FLAGGED, KEPT_NORMAL, KEPT_EMBEDDINGS = 500, 64, 48
KEPT_MODELS = 8
# So that the normal examples of a busy source span more than a moment.
NORMAL_FROM_A_BATCH = 4
LIFETIME = timedelta(days=7)
# Time, partition and offset, big-endian so that frames of one millisecond sort in their partition's order.
STAMP = struct.Struct(">dIQ")


class Example(BaseModel):
    """Where a past pair is in Kafka, so that it can be shown again. `at` is when it was judged."""

    id: str
    at: float
    reason: str | None
    frame: Position
    report: Position | None
    time: float | None = None  # The frame's own.
    cause: str | None = None
    image_digest: str | None = None
    copy_name: str | None = None  # If Redis has a copy of its picture, for an incident.

    @classmethod
    def of(cls, verdict: Verdict, now: float) -> Self:
        assert verdict.frame is not None
        return cls(
            id=verdict.id,
            at=now,
            reason=verdict.reason,
            cause=verdict.diagnosis.cause if verdict.diagnosis else None,
            frame=verdict.frame,
            report=verdict.report,
            time=verdict.time.timestamp() if verdict.time else None,
            image_digest=verdict.image_digest,
        )

    @property
    def title(self) -> str:
        return TITLES.get(self.cause or self.reason or "", "")

    @property
    def incident_time(self) -> float:
        return self.at if self.time is None else self.time

    def is_during(self, incident: Alert) -> bool:
        end = incident.resolved_at.timestamp() if incident.resolved_at else math.inf
        return incident.started_at.timestamp() <= self.incident_time <= end


class JudgedFrame(NamedTuple):
    """A verdict, its pair's packed embeddings, whether its source was free of suspicion, and when it was given."""

    verdict: Verdict
    embedding: bytes
    is_calm: bool
    at: float


class Examples:
    """Keeps each source's latest flagged pairs, normal pairs and embeddings, for explanations and diagnoses.

    It is shared by all replicas. Embeddings belong to one model's version. Every method may raise redis.RedisError.
    """

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._keys = client, Keys(settings)
        self._state_lifetime = timedelta(days=settings.state_ttl_days)

    def note_model(self, writes: Pipeline, version: str, now: float) -> None:
        """Queue the writes that make this the latest of the `models`."""
        writes.zadd(self._keys.models, {version: now})
        writes.zremrangebyrank(self._keys.models, 0, -KEPT_MODELS - 1)
        writes.expire(self._keys.models, self._state_lifetime)

    def add(self, writes: Pipeline, frames: Sequence[JudgedFrame]) -> None:
        """Queue the writes that keep the latest of one source's frames, under one model.

        A pair is not kept as normal while its source is under suspicion, since even those that pass may be faulty.
        """
        source, version = frames[0].verdict.source, frames[0].verdict.model_version
        writes.set(self._keys.latest_frame(source), _stored(frames[-1]), ex=self._state_lifetime)
        if not (pairs := [each for each in frames if each.verdict.score is not None]):
            return
        if flagged := [pair for pair in pairs if pair.verdict.status == "ood"][-KEPT_FLAGGED:]:
            self._push(writes, self._keys.flagged_examples(source), list(map(_stored, flagged)), KEPT_FLAGGED)
        if passed := [pair for pair in pairs if pair.is_calm and pair.verdict.status == "ok"][-NORMAL_FROM_A_BATCH:]:
            entries = [pair.embedding + _stored(pair) for pair in passed]
            self._push(writes, self._keys.normal_examples(version, source), entries, KEPT_NORMAL)
        recent = self._keys.recent_embeddings(version, source)
        # A frame from the future would never be pushed out.
        times = [(pair, min(_time_of(pair), pair.at)) for pair in pairs[-KEPT_EMBEDDINGS:]]
        writes.zadd(recent, {_stamp(pair.verdict.frame, time) + pair.embedding: time for pair, time in times})
        writes.zremrangebyrank(recent, 0, -KEPT_EMBEDDINGS - 1)
        writes.expire(recent, timedelta(days=1))

    def forget_normal(self, source: str, since: float) -> None:
        """Drop the normal pairs that were judged from that time on."""
        for version in self.models():
            name = self._keys.normal_examples(version, source)
            self._client.ltrim(name, sum(example.at >= since for example, _ in self.normal(source, version)), -1)

    def models(self) -> list[str]:
        """The versions that have lately given verdicts, the latest first."""
        versions: Any = self._client.zrevrange(self._keys.models, 0, -1)
        return [version.decode() for version in versions]

    def latest(self, sources: Sequence[str]) -> list[Example | None]:
        """Each source's last frame."""
        entries: Any = self._client.mget(map(self._keys.latest_frame, sources)) if sources else []
        return [entry and Example.model_validate_json(entry) for entry in entries]

    def normal_under_any_model(self, source: str) -> Iterator[Example]:
        """The source's normal pairs, the latest first."""
        return (example for version in self.models() for example, _ in self.normal(source, version))

    def flagged(self, source: str, most: int = KEPT_FLAGGED) -> list[Example]:
        """The source's last `ood` pairs, the latest first."""
        entries: Any = self._client.lrange(self._keys.flagged_examples(source), 0, most - 1)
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


def _time_of(frame: JudgedFrame) -> float:
    return frame.verdict.time.timestamp() if frame.verdict.time else frame.at


def _stored(frame: JudgedFrame) -> bytes:
    return Example.of(frame.verdict, frame.at).model_dump_json(exclude_defaults=True).encode()
