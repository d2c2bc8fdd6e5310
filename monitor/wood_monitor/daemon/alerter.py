"""Raises the incidents that no batch shows: silent sources, lost frames, and those that Redis has forgotten."""

import threading
from collections import deque
from collections.abc import Collection, Mapping
from datetime import UTC, datetime

import redis
import structlog

from wood_monitor import metrics
from wood_monitor.alerts.losses import Losses
from wood_monitor.alerts.recovery import IncidentRecovery
from wood_monitor.daemon.redis_thread import RedisThread
from wood_monitor.daemon.source_tracker import SourceTracker
from wood_monitor.kafka.interface import TopicInfo
from wood_monitor.settings import Settings
from wood_monitor.sources.liveness import Liveness
from wood_monitor.stream.join_state import Loss

log = structlog.get_logger(__name__)


class Alerter:
    """It keeps what it is told until Redis has it, and waits for that only while Redis is quick."""

    def __init__(self, client: redis.Redis, thread: RedisThread, settings: Settings, sources: SourceTracker) -> None:
        self._thread, self._sources = thread, sources
        self._liveness, self._losses = Liveness(client, settings, self._version()), Losses(client, settings)
        self._recovery = IncidentRecovery(client, settings, sources.states, self._liveness)
        self._lock = threading.Lock()
        self._last_seen: dict[str, float] = {}
        self._watermarks: dict[int, float] = {}
        self._unannounced: deque[Loss] = deque()
        self._topic, self._known_topic_id = TopicInfo("", frozenset()), ""

    def note_last_seen(self, last_seen: Mapping[str, float], watermarks: Mapping[int, float]) -> None:
        """Note which sources are alive. Call it before each commit, after which no replica reads those frames again."""
        with self._lock:
            self._add_last_seen(last_seen)
            self._watermarks = dict(watermarks)
        self._thread.flush(self._store_last_seen)

    def note_losses(self, losses: Collection[Loss]) -> None:
        """Raise an alert for each. Call it before the offsets pass them."""
        for loss in losses:
            log.error("frames_lost", cause=loss.cause, frames=loss.frames)
            metrics.LOST_FRAMES.inc(loss.frames)
        self._unannounced.extend(losses)
        self._thread.flush(self._announce_losses)

    def find_incidents(self, frames_topic: TopicInfo) -> None:
        """Start a look for incidents. It returns at once."""
        self._topic = frames_topic
        self._thread.owe(self._find)

    def _version(self) -> str:
        return self._sources.states.model.version

    def _add_last_seen(self, last_seen: Mapping[str, float]) -> None:
        self._last_seen |= {source: max(time, self._last_seen.get(source, time)) for source, time in last_seen.items()}

    def _store_last_seen(self) -> None:
        with self._lock:
            last_seen, watermarks, self._last_seen = self._last_seen, self._watermarks, {}
        self._liveness.model_version = self._version()
        try:
            self._liveness.note_last_seen(last_seen, watermarks)
        except redis.RedisError:
            with self._lock:  # The watermarks may only follow all that was seen.
                self._add_last_seen(last_seen)
            raise

    def _announce_losses(self) -> None:
        while self._unannounced:
            self._losses.announce(self._unannounced[0], self._version(), datetime.now(UTC))
            self._unannounced.popleft()

    def _find(self) -> None:
        self._recovery.reopen_lost_incidents()
        self._liveness.sweep(self._topic.partitions)
        self._losses.resolve_old(datetime.now(UTC))
        if (topic_id := self._topic.id) != self._known_topic_id:
            # A replica that was running meanwhile has announced it already, with a count.
            if self._losses.is_new_topic(topic_id) and not self._known_topic_id:
                self._unannounced.append(Loss("topic_recreated", topic_id, 0))
                self._thread.owe(self._announce_losses)
            self._known_topic_id = topic_id
