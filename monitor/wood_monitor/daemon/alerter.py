"""Publishes the alerts that wait in Redis, and looks for the incidents that no batch shows."""

import time
from collections import Counter
from collections.abc import Collection, Mapping
from datetime import UTC, datetime

import redis
import structlog

from wood_monitor import metrics
from wood_monitor.alerts.diagnoser import Diagnoser
from wood_monitor.alerts.incidents import open_incidents
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.alerts.recovery import IncidentRecovery
from wood_monitor.alerts.silences import Silences
from wood_monitor.kafka.interface import Producer
from wood_monitor.messages import ALERT_REASONS, Alert
from wood_monitor.redis_client import CircuitBreaker
from wood_monitor.settings import Settings
from wood_monitor.sources.liveness import Liveness
from wood_monitor.sources.store import SourceStates

log = structlog.get_logger(__name__)

REVIEW_INTERVAL_S = 5


class Alerter:
    """The loop's work on alerts: it publishes the outbox, and finds silent sources, lost incidents and causes.

    While Redis is down, its methods do nothing.
    """

    def __init__(
        self, client: redis.Redis, breaker: CircuitBreaker, settings: Settings, states: SourceStates, producer: Producer
    ) -> None:
        self._client, self._breaker, self._settings = client, breaker, settings
        self._states, self._producer = states, producer
        self._liveness = Liveness(client, settings, states.model.version)
        self._recovery = IncidentRecovery(client, settings, states, self._liveness)
        self._outbox, self._diagnoser = Outbox(client, settings), Diagnoser(client, settings)
        self._last_seen: dict[str, float] = {}
        self._review_at = 0.0

    def note_last_seen(self, last_seen: Mapping[str, float], watermarks: Mapping[int, float]) -> None:
        """Note which sources are alive. Call it before each commit, after which no replica reads those frames again."""

        def store() -> None:
            self._liveness.note_last_seen(self._last_seen, watermarks)
            self._last_seen = {}

        # Kept through an outage of Redis, since the watermarks may only follow all that was seen.
        self._last_seen |= {source: max(time, self._last_seen.get(source, time)) for source, time in last_seen.items()}
        self._liveness.model_version = self._states.model.version
        self._breaker.attempt(store)

    def find_incidents(self, frame_partitions: Collection[int]) -> None:
        """Look for silent sources, for incidents that Redis has lost, and for causes that were not found at first."""

        def find() -> None:
            self._recovery.reopen_lost_incidents()
            self._liveness.sweep(frame_partitions)
            if time.monotonic() >= self._review_at:
                self._review_at = time.monotonic() + REVIEW_INTERVAL_S
                self._review_open_incidents()

        self._breaker.attempt(find)

    def publish(self) -> None:
        """Move the waiting alerts to Kafka, unless another replica is doing so."""
        self._breaker.attempt(lambda: self._outbox.deliver_to_kafka(self._commit, self._diagnoser.diagnosed))

    def _review_open_incidents(self) -> None:
        incidents = open_incidents(self._client, self._settings)
        counts = Counter(alert.reason for alert in incidents)
        silenced = Silences(self._client, self._settings).among([alert.source for alert in incidents])
        metrics.SILENCED_OPEN_INCIDENTS.set(sum(alert.source in silenced for alert in incidents))
        for reason in ALERT_REASONS:
            metrics.OPEN_INCIDENTS.labels(reason).set(counts[reason])
        self._diagnoser.retry(incidents, self._states.model.version, datetime.now(UTC))

    def _commit(self, alerts: list[Alert]) -> None:
        self._producer.commit(alerts)
        for alert in alerts:
            metrics.ALERTS.labels(alert.state).inc()
            metrics.SILENCED_ALERTS.labels(alert.state).inc(alert.silenced)
            log.warning(
                f"incident_{alert.state}", **alert.model_dump(include={"incident_id", "source", "reason", "silenced"})
            )
