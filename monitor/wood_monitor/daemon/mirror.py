"""Writes this replica's sources to Redis behind the verdicts, and reads what it needs of other replicas' sources."""

import itertools
import math
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import redis
import structlog
from redis.client import Pipeline

from wood_monitor.alerts.history import forget_sources, note_frames
from wood_monitor.alerts.migration import Recalled, recall
from wood_monitor.alerts.samples import JudgedFrame
from wood_monitor.daemon.redis_thread import RETRY_S, RedisThread
from wood_monitor.redis_client import Keys, describe
from wood_monitor.settings import Settings
from wood_monitor.sources.source import Source
from wood_monitor.views.picture import THUMBNAIL, Map, unit

log = structlog.get_logger(__name__)

MAX_UNWRITTEN_FRAMES = 50_000
SOURCES_AT_ONCE, FRAMES_AT_ONCE = 200, 2000
# Writes take at most this share of the time, and come at least once in the interval.
WRITING_SHARE, INTERVAL_S = 0.05, 1
TEMPLATES_INTERVAL_S, COUNTER_LIFETIME_S = 60, 3600

# What a scorer may leave out for a source: most of the model, or the view's measures.
Hint = Literal["settled", "moving", ""]


class Snapshot(NamedTuple):
    """A source as it was committed, which no thread changes."""

    parts: Mapping[str, bytes]
    template: Map | None
    hint: Hint
    is_troubled: bool

    @classmethod
    def of(cls, source: Source, parts: Mapping[str, bytes], template: Map | None) -> Self | None:
        """None for one that is retired."""
        needs_pictures = source.learned.view.needs_pictures or source.is_rebaseline_due or source.has_picture_trouble
        hint: Hint = "settled" if source.is_settled else "" if needs_pictures else "moving"
        return None if source.is_retired else cls(parts, template, hint, bool(source.open_incidents))


class Mirror:
    """Keeps Redis's copy of the sources and their history up to date, and fills it again when Redis loses data."""

    def __init__(self, client: redis.Redis, thread: RedisThread, settings: Settings) -> None:
        self.templates: Mapping[str, Map] = {}  # Of every replica's fixed views.
        self._client, self._thread, self._settings, self._keys = client, thread, settings, Keys(settings)
        self._lock = threading.Lock()
        self._latest: dict[str, Snapshot | None] = {}
        self._due: set[str] = set()
        self._frames = deque[JudgedFrame](maxlen=MAX_UNWRITTEN_FRAMES)
        self._written: dict[str, Snapshot] = {}
        self._hints: dict[str, str] = {}
        self._counter, self._writes = self._keys.write_counter(uuid.uuid4().hex), 0
        self._written_at = self._templates_at = self._recalled_at = -math.inf
        self._write_s = 0.0
        self._recalled: Recalled | None = None

    def hint(self, source: str) -> str:
        """It may be a second or two out of date. Any thread may ask."""
        own = self._latest.get(source)
        return own.hint if own else self._hints.get(source, "")

    def note(self, snapshots: Mapping[str, Snapshot | None], frames: Sequence[JudgedFrame]) -> None:
        """Take in what was committed, and have it written if that is due. None is for a source that is gone."""
        gone = {name for name, snapshot in snapshots.items() if snapshot is None}
        with self._lock:
            self._latest |= snapshots
            self._due.update(snapshots)
            self._frames.extend(each for each in frames if each.verdict.source not in gone)
        pause_s = min(self._write_s / WRITING_SHARE, INTERVAL_S) if self._due or self._frames else INTERVAL_S
        if time.monotonic() - self._written_at >= pause_s:
            self.flush()

    def flush(self) -> None:
        """Have everything written before any job that is added later. It returns at once."""
        self._thread.owe(self._write)

    def disown(self) -> None:
        """Leave the sources to their next owner."""
        with self._lock:
            self._latest, self._due, self._written, self._recalled = {}, set(), {}, None

    def recall(self, is_ours: Callable[[str], bool], is_first: bool) -> Recalled | None:
        """What Redis has of these sources, or None while it fails. One owner `is_first`, and takes all else too."""
        if time.monotonic() - self._recalled_at < RETRY_S:
            return None
        try:
            self._recalled = recall(self._client, self._settings, is_ours, is_first)
        except redis.RedisError as error:
            self._recalled_at = time.monotonic()
            log.warning("redis_failed", error=describe(error))
        return self._recalled

    def finish_recall(self) -> None:
        """Call it once Kafka has what was recalled."""
        if recalled := self._recalled:
            self._recalled = None
            self._thread.owe(lambda: recalled.clean_up(self._client))

    def _write(self) -> None:
        started = time.monotonic()
        with self._lock:
            due = {name: self._latest[name] for name in itertools.islice(self._due, SOURCES_AT_ONCE)}
            self._due -= due.keys()
            frames = [self._frames.popleft() for _ in range(min(len(self._frames), FRAMES_AT_ONCE))]
        try:
            writes = self._client.pipeline()
            writes.incr(self._counter)
            writes.expire(self._counter, COUNTER_LIFETIME_S)
            note_frames(writes, self._client, self._settings, frames)
            for name, snapshot in due.items():
                if snapshot:
                    self._write_source(writes, name, snapshot)
            forget_sources(writes, self._client, self._settings, [name for name in due if not due[name]])
            count = writes.execute()[0]
        except redis.RedisError:
            with self._lock:
                self._due |= due.keys() & self._latest.keys()
                self._frames.extendleft(reversed(frames))
            raise
        with self._lock:
            self._note_written(due, has_lost_data=count != self._writes + 1)
        self._writes, self._write_s = count, time.monotonic() - started
        if int(started / INTERVAL_S) != int(max(self._written_at, 0) / INTERVAL_S):
            self._read_shared()
        self._written_at = started
        if len(due) == SOURCES_AT_ONCE or len(frames) == FRAMES_AT_ONCE:
            self.flush()

    def _note_written(self, due: Mapping[str, Snapshot | None], has_lost_data: bool) -> None:
        """A counter that fails to rise by one shows an emptied Redis, and one restored from an older snapshot too."""
        for name, snapshot in due.items():
            self._written.pop(name, None)
            if snapshot and name in self._latest:
                self._written[name] = snapshot
        if has_lost_data:
            log.warning("redis_lost_data")
            self._written, self._due = {}, set(self._latest)

    def _write_source(self, writes: Pipeline, name: str, snapshot: Snapshot) -> None:
        keys, before = self._keys, self._written.get(name)
        known = before.parts if before else {}
        if not before:
            writes.delete(keys.source(name))
        if changed := {part: data for part, data in snapshot.parts.items() if known.get(part) != data}:
            writes.hset(keys.source(name), mapping=changed)  # type: ignore[arg-type]
        if gone := known.keys() - snapshot.parts.keys():
            writes.hdel(keys.source(name), *gone)
        if not before or before.is_troubled != snapshot.is_troubled:
            (writes.sadd if snapshot.is_troubled else writes.srem)(keys.troubled_sources, name)
        if not before or before.hint != snapshot.hint:
            writes.hset(keys.hints, name, snapshot.hint)
        if snapshot.template is None and (not before or before.template is not None):
            writes.hdel(keys.templates, name)
        elif snapshot.template is not None and (not before or before.template is not snapshot.template):
            writes.hset(keys.templates, name, snapshot.template.astype("<f2").tobytes())

    def _read_shared(self) -> None:
        hints: Any = self._client.hgetall(self._keys.hints)
        self._hints = {name.decode(): hint.decode() for name, hint in hints.items()}
        is_old = time.monotonic() - self._templates_at > TEMPLATES_INTERVAL_S
        if is_old or self._client.hlen(self._keys.templates) != len(self.templates):
            packed: Any = self._client.hgetall(self._keys.templates)
            self.templates = {
                name.decode(): unit(np.frombuffer(data, "<f2").astype(np.float32).reshape(THUMBNAIL, THUMBNAIL))
                for name, data in packed.items()
            }
            self._templates_at = time.monotonic()
