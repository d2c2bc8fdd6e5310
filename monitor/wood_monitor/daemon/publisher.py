"""Sends what waits in the state topic, on a thread and with a producer of its own, so that no verdict waits for it.

An alert goes to its topic, and then to Redis for the console and the receivers.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from functools import cache, partial

import redis
import structlog

from wood_monitor import metrics
from wood_monitor.alerts.diagnoser import Diagnoser
from wood_monitor.alerts.history import open_incidents, read_sources, recovering_incidents, troubled_sources
from wood_monitor.alerts.incident_pictures import IncidentPictures
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.alerts.samples import Example
from wood_monitor.commands.explain import PICTURE_SIDE
from wood_monitor.commands.pairs import PairFinder
from wood_monitor.daemon.mirror import Mirror
from wood_monitor.daemon.redis_thread import RedisThread
from wood_monitor.data.image_store import ImageStore
from wood_monitor.errors import UnreadableError
from wood_monitor.kafka.history import History
from wood_monitor.kafka.interface import InternalRecord, KafkaError, Producer
from wood_monitor.kafka.state_log import Unsent
from wood_monitor.messages import ALERT_REASONS, Alert
from wood_monitor.model.inputs.images import as_jpeg, preview
from wood_monitor.redis_client import reconnect
from wood_monitor.settings import Settings
from wood_monitor.sources.source import Source

log = structlog.get_logger(__name__)

POLL_S, RETRY_S, REVIEW_INTERVAL_S = 0.1, 2, 5
REDIS_PATIENCE_S, CLOSE_TIMEOUT_S = 3, 5
AT_ONCE = 200


class Publisher:
    """What it cannot publish stays in the state topic, and `failures` says why, by the kind of message."""

    def __init__(
        self, client: redis.Redis, thread: RedisThread, mirror: Mirror, producer: Producer, settings: Settings
    ) -> None:
        self.failures: dict[str, str] = {}
        self.takes_letters = False  # From a failure of their topic until it takes some again.
        self._client, self._redis, self._mirror, self._producer = client, thread, mirror, producer
        self._outbox, self._diagnoser = Outbox(client, settings), Diagnoser(client, settings)
        self._settings, self._pictures = settings, IncidentPictures(client, settings)
        self._store = ImageStore(settings)
        self._alerts: dict[str, Unsent] = {}
        self._letters: dict[str, Unsent] = {}
        self._tombstones: list[InternalRecord] = []
        self._due: dict[str, float] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="publisher", daemon=True)
        self._thread.start()

    @property
    def waiting_letters(self) -> int:
        return len(self._letters)

    def add(self, committed: Iterable[Unsent]) -> None:
        for each in committed:
            (self._alerts if isinstance(each.message, Alert) else self._letters)[each.id] = each

    def disown(self) -> None:
        """Leave what waits to the next owner of its partition."""
        self._alerts, self._letters = {}, {}

    def close(self) -> None:
        """Publish what is waiting, for a few seconds at most."""
        self._closed.set()
        self._thread.join(CLOSE_TIMEOUT_S)

    def _run(self) -> None:
        is_closed = False
        while not is_closed:
            is_closed = self._closed.wait(POLL_S)
            self._attempt("alerts", self._publish_alerts)
            self._attempt("published alerts", self._hand_on)
            self._attempt("dead letters", self._publish_letters)
            self._attempt("incidents", self._review_open_incidents, REVIEW_INTERVAL_S)

    def _attempt(self, name: str, task: Callable[[], None], interval_s: float = 0) -> None:
        if time.monotonic() < self._due.get(name, 0):
            return
        try:
            task()
            self.failures.pop(name, None)
        except redis.RedisError:  # The stream's own thread reports that.
            reconnect(self._client)
            interval_s = RETRY_S
        except Exception as error:  # Whatever it is, the other tasks and later tries must go on.
            self.failures[name], interval_s = f"The {name} cannot be published ({type(error).__name__})", RETRY_S
            log.error("publishing_failed", what=name, error=str(error))
        self._due[name] = time.monotonic() + interval_s

    def _oldest_alerts(self, is_published: bool) -> list[Unsent]:
        return [each for each in list(self._alerts.values()) if each.is_published == is_published][:AT_ONCE]

    def _publish_alerts(self) -> None:
        if not (waiting := self._oldest_alerts(is_published=False)):
            return
        alerts = [each.message for each in waiting if isinstance(each.message, Alert)]
        self._mirror.flush()  # A diagnosis needs the latest frames. With no Redis, the alerts go without one.
        alerts = self._redis.ask(lambda: self._diagnoser.diagnosed(alerts), REDIS_PATIENCE_S) or alerts
        published = [
            each.model_copy(update={"message": alert, "is_published": True})
            for each, alert in zip(waiting, alerts, strict=True)
        ]
        self._producer.commit([*alerts, *(each.record() for each in published)])
        self.add(each for each in published if each.id in self._alerts)
        for alert in alerts:
            metrics.ALERTS.labels(alert.state).inc()
            metrics.SILENCED_ALERTS.labels(alert.state).inc(alert.silenced)
            fields = alert.model_dump(include={"incident_id", "source", "reason", "silenced"})
            log.warning(f"incident_{alert.state}", **fields)

    def _hand_on(self) -> None:
        if waiting := self._oldest_alerts(is_published=True):
            alerts = [each.message for each in waiting if isinstance(each.message, Alert)]
            self._note_pictures(alerts)
            self._outbox.add(alerts)
            self._forget(waiting)
            self._tombstones += [each.tombstone() for each in waiting]
        if self._tombstones:  # Apart, or a failure of Kafka would have the receivers told again and again.
            self._producer.commit(self._tombstones)
            self._tombstones = []

    def _note_pictures(self, alerts: Sequence[Alert]) -> None:
        """Redis gets copies only for messages to people, and for the cameras that we capture ourselves."""
        settings = self._settings
        names = {each.source for each in alerts if settings.notify or each.source in settings.cameras}
        sources = read_sources(self._client, settings, names)

        def copy(source: Source, example: Example) -> bytes | None:
            with suppress(UnreadableError, KafkaError):  # An alert with no picture is better than none.
                ((frame, _),) = finder().find([example])
                return as_jpeg(preview(finder().image(frame, example), PICTURE_SIDE, source.scale))
            return None

        with ExitStack() as parts:
            finder = cache(lambda: PairFinder(parts.enter_context(closing(History(settings))), self._store, settings))
            for alert in alerts:
                source = sources.get(alert.source)
                self._pictures.note(alert, partial(copy, source) if source else lambda _: None)

    def _publish_letters(self) -> None:
        if waiting := list(self._letters.values())[:AT_ONCE]:
            self._producer.commit([*(each.message for each in waiting), *(each.tombstone() for each in waiting)])
            self._forget(waiting)
            self.takes_letters = False

    def _forget(self, sent: Sequence[Unsent]) -> None:
        for each in sent:
            self._alerts.pop(each.id, None)
            self._letters.pop(each.id, None)

    def _review_open_incidents(self) -> None:
        sources, now = troubled_sources(self._client, self._settings), datetime.now(UTC)
        incidents = open_incidents(self._client, self._settings, sources)
        counts = Counter(alert.reason for alert in incidents)
        metrics.SILENCED_OPEN_INCIDENTS.set(sum(len(each.open_incidents) for each in sources if each.silence_at(now)))
        for reason in ALERT_REASONS:
            metrics.OPEN_INCIDENTS.labels(reason).set(counts[reason])
        self._diagnoser.retry(incidents, recovering_incidents(sources), now)
