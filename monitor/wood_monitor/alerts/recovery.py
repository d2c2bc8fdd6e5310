"""Notices that Redis has lost data, and reads the open incidents back from the alerts topic."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta

import redis
import structlog

from wood_monitor.alerts.losses import Losses
from wood_monitor.errors import WoodError
from wood_monitor.kafka.alert_log import incidents_in
from wood_monitor.kafka.consumers import WholeTopicConsumer
from wood_monitor.kafka.interface import KafkaError
from wood_monitor.messages import Alert
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings
from wood_monitor.sources.liveness import Liveness
from wood_monitor.sources.store import SourceStates
from wood_monitor.stream.records import Record

log = structlog.get_logger(__name__)

RETRY_S = 10


class IncidentRecovery:
    """Gives Redis back the open incidents that it has lost, so that each still gets its `resolved` alert."""

    def __init__(self, client: redis.Redis, settings: Settings, states: SourceStates, liveness: Liveness) -> None:
        self._client = client
        self._settings = settings
        self._states = states
        self._liveness = liveness
        self._key = Keys(settings).continuity
        self._losses = Losses(client, settings)
        self._ticks = 0
        self._found: queue.SimpleQueue[list[Alert]] | None = None

    def reopen_lost_incidents(self) -> None:
        """Start a search of the alerts topic if Redis has lost data, or reopen what a finished search found.

        Call it regularly. It never waits for Kafka, and may raise redis.RedisError.
        """
        if not self._is_whole() and self._found is None:
            self._found = queue.SimpleQueue()
            # On a thread, since a topic that also holds the verdicts takes long to read.
            threading.Thread(target=self._search, args=[self._found], name="recovery", daemon=True).start()
        elif self._found and not self._found.empty():
            alerts, self._found = self._found.get(), None
            for alert in sorted(alerts, key=lambda alert: alert.fired_at, reverse=True):
                keeper = {"silent": self._liveness.reopen, "lost": self._losses.reopen}
                keeper.get(alert.reason, self._states.reopen)(alert, datetime.now(UTC))
            self._client.hset(self._key, "whole", "1")
            log.info("incidents_recalled", count=len(alerts))

    def _is_whole(self) -> bool:
        """A counter that fails to rise shows an emptied Redis, and one restored from an older snapshot too."""
        calls = self._client.pipeline()
        calls.hincrby(self._key, "ticks")
        calls.hexists(self._key, "whole")
        calls.expire(self._key, timedelta(days=self._settings.state_ttl_days))
        ticks, is_whole, _ = calls.execute()
        if ticks <= self._ticks:
            log.warning("redis_lost_data")
            self._liveness.forget_live_sources()
            self._client.hdel(self._key, "whole")
            is_whole, self._found = False, None
        self._ticks = ticks
        return bool(is_whole)

    def _search(self, found: queue.SimpleQueue[list[Alert]]) -> None:
        while found is self._found:
            try:
                return found.put(read_open_incidents(self._settings))
            except (KafkaError, WoodError) as error:
                log.warning("recall_failed", error=str(error))
                time.sleep(RETRY_S)
        return None


def read_open_incidents(settings: Settings) -> list[Alert]:
    """Read the whole alerts topic, and return the firing alerts that no resolved one matches."""
    with closing(WholeTopicConsumer(settings, "alerts")) as consumer:
        return [alert for alert in incidents_in(_to_the_end(consumer), settings) if alert.state == "firing"]


def _to_the_end(consumer: WholeTopicConsumer) -> Iterator[Record]:
    """Unlike `History`, this waits for open transactions, one of which may resolve an incident."""
    consumer.start_from(consumer.describe().partitions, 0)
    ends = consumer.end_offsets().offsets
    while any(at < ends.get(partition, 0) for partition, at in consumer.positions().items()):
        yield from consumer.poll(0.2, 2000)
