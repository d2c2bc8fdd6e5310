"""Moves alerts and deferred dead letters from Redis to Kafka, on a thread and with a producer of its own."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import redis
import structlog

from wood_monitor import metrics
from wood_monitor.alerts.diagnoser import Diagnoser
from wood_monitor.alerts.incident_pictures import IncidentPictures
from wood_monitor.alerts.incidents import open_incidents
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.alerts.silences import Silences
from wood_monitor.daemon.dead_letters import DeferredLetters
from wood_monitor.kafka.producer import TransactionalProducer
from wood_monitor.messages import ALERT_REASONS, Alert
from wood_monitor.redis_client import reconnect
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

POLL_S, RETRY_S, REVIEW_INTERVAL_S = 0.2, 2, 5
CLOSE_TIMEOUT_S = 5


class Publisher:
    """What it cannot publish stays in Redis, and `failures` says why, by the kind of message."""

    def __init__(
        self, client: redis.Redis, settings: Settings, letters: DeferredLetters, model_version: Callable[[], str]
    ) -> None:
        self.failures: dict[str, str] = {}
        self._client, self._settings, self._letters, self._model_version = client, settings, letters, model_version
        self._producer = TransactionalProducer(settings, suffix="-alerts")
        self._outbox, self._diagnoser = Outbox(client, settings), Diagnoser(client, settings)
        self._pictures = IncidentPictures(client, settings)
        self._due: dict[str, float] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="publisher", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Publish what is waiting, for a few seconds at most."""
        self._closed.set()
        self._thread.join(CLOSE_TIMEOUT_S)

    def _run(self) -> None:
        is_closed = False
        while not is_closed:
            is_closed = self._closed.wait(POLL_S)
            self._attempt("alerts", lambda: self._outbox.deliver_to_kafka(self._commit, self._diagnoser.diagnosed))
            self._attempt("dead letters", lambda: self._letters.deliver(self._producer.commit))
            self._attempt("incidents", self._review_open_incidents, REVIEW_INTERVAL_S)
        self._producer.close()

    def _attempt(self, name: str, task: Callable[[], bool | None], interval_s: float = 0) -> None:
        """A task returns False if it was another replica's turn, which shows nothing about an earlier failure."""
        if time.monotonic() < self._due.get(name, 0):
            return
        try:
            if task() is not False:
                self.failures.pop(name, None)
        except redis.RedisError:  # The stream's own thread reports that.
            reconnect(self._client)
            interval_s = RETRY_S
        except Exception as error:  # Whatever it is, the other tasks and later tries must go on.
            self.failures[name], interval_s = f"The {name} cannot be published ({type(error).__name__})", RETRY_S
            log.error("publishing_failed", what=name, error=str(error))
        self._due[name] = time.monotonic() + interval_s

    def _review_open_incidents(self) -> None:
        incidents = open_incidents(self._client, self._settings)
        counts = Counter(alert.reason for alert in incidents)
        silenced = Silences(self._client, self._settings).among([alert.source for alert in incidents])
        metrics.SILENCED_OPEN_INCIDENTS.set(sum(alert.source in silenced for alert in incidents))
        for reason in ALERT_REASONS:
            metrics.OPEN_INCIDENTS.labels(reason).set(counts[reason])
        self._diagnoser.retry(incidents, self._model_version(), datetime.now(UTC))

    def _commit(self, alerts: list[Alert]) -> None:
        self._producer.commit(alerts)
        with suppress(redis.RedisError):  # It must not have the alerts published twice.
            for alert in alerts:
                self._pictures.note(alert)
        for alert in alerts:
            metrics.ALERTS.labels(alert.state).inc()
            metrics.SILENCED_ALERTS.labels(alert.state).inc(alert.silenced)
            log.warning(
                f"incident_{alert.state}", **alert.model_dump(include={"incident_id", "source", "reason", "silenced"})
            )
