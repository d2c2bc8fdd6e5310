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
from wood_monitor.messages import Alert, Position, Verdict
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
    """Where a past pair is in Kafka, so that it can be shown again. `at` is when it was counted."""

    id: str
    at: float
    reason: str | None
    frame: Position
    report: Position | None
    time: float | None = None  # The frame's own.
    by_view: bool = False
    image_digest: str | None = None

    @classmethod
    def of(cls, verdict: Verdict, now: float) -> Self:
        assert verdict.frame is not None
        return cls(
            id=verdict.id,
            at=now,
            reason=verdict.reason,
            frame=verdict.frame,
            report=verdict.report,
            time=verdict.time.timestamp() if verdict.time else None,
            by_view=verdict.view in ("learning", "ready"),
            image_digest=verdict.image_digest,
        )

    @property
    def incident_time(self) -> float:
        """Its time on the clock that its source's incidents go by."""
        return self.time if self.by_view and self.time is not None else self.at

    def is_during(self, incident: Alert) -> bool:
        end = incident.resolved_at.timestamp() if incident.resolved_at else math.inf
        return incident.started_at.timestamp() <= self.incident_time <= end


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
        self._state_lifetime = timedelta(days=settings.state_ttl_days)

    def note_model(self, writes: Pipeline, version: str, now: float) -> None:
        """Queue the writes that make this the latest of the `models`."""
        writes.zadd(self._keys.models, {version: now})
        writes.zremrangebyrank(self._keys.models, 0, -KEPT_MODELS - 1)
        writes.expire(self._keys.models, self._state_lifetime)

    def note_latest(self, writes: Pipeline, frames: Sequence[EmbeddedVerdict], now: float) -> None:
        """Queue the write that keeps the last of one source's frames, whatever its verdict."""
        verdict = max(reversed(frames), key=lambda each: each.frame_time).verdict
        writes.set(self._keys.latest_frame(verdict.source), _stored(verdict, now), ex=self._state_lifetime)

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


def _stored(verdict: Verdict, now: float) -> bytes:
    return Example.of(verdict, now).model_dump_json(exclude_defaults=True).encode()
