"""Builds the daemon's parts, runs it, and closes them."""

import atexit
import gc
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TypeVar

import redis
import structlog

from wood_monitor import redis_client
from wood_monitor.alerts.alertmanager import Alertmanager, webhook_mistake
from wood_monitor.alerts.delivery import Courier, Receiver
from wood_monitor.alerts.incident_pictures import IncidentPictures
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.alerts.replicas import Replicas
from wood_monitor.alerts.webhook import Webhook
from wood_monitor.daemon.crash_guard import CrashGuard
from wood_monitor.daemon.health import Check, Health, Progress, lack_of_room
from wood_monitor.daemon.helpers import FirstProcess, Helpers, start_reporting
from wood_monitor.daemon.loop import Loop
from wood_monitor.daemon.mirror import Mirror
from wood_monitor.daemon.owner import Stores
from wood_monitor.daemon.publisher import Publisher
from wood_monitor.daemon.reader import PairReader
from wood_monitor.daemon.redis_thread import RedisThread
from wood_monitor.daemon.worker import Worker
from wood_monitor.data.image_store import ImageStore
from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.kafka.consumers import GroupConsumer, WholeTopicConsumer
from wood_monitor.kafka.producer import TransactionalProducer
from wood_monitor.logs import configure_logs
from wood_monitor.model.registry import serving_folder
from wood_monitor.settings import Settings, unknown_variables
from wood_monitor.sources.inspection import Inspector, ServingModels, numpy_on_one_thread

log = structlog.get_logger(__name__)

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# A batch's many small objects then die before they are walked. Full collections come as often as by Python's default.
GC_THRESHOLDS = (10_000, 2, 2)

Part = TypeVar("Part")


class NoModel:
    """In place of a ModelWatcher. It needs no torch."""

    def __init__(self, settings: Settings) -> None:
        self.serving = ServingModels(Inspector(None, settings))
        self.start_watching = self.close = lambda: None


def run_daemon(settings: Settings, first: FirstProcess | None = None) -> None:
    """Connect to Kafka and Redis, load the model, and run the loop until SIGTERM or SIGINT. A helper has a `first`."""
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, lambda *_: sys.exit(0))  # There is nothing to finish yet.
    # The cheap checks come before torch's slow import, so that a mistake is reported at once.
    if settings.model:
        serving_folder(settings.model_folder())
    store = ImageStore(settings)
    clients.ensure_daemon_topics(settings)
    client = _connect_to_redis(settings)
    receivers = _receivers(settings, client)
    if not first:
        configure_logs(settings.log_level)

    if settings.model:
        from wood_monitor.daemon.model_watcher import ModelWatcher

    models = ModelWatcher(settings) if settings.model else NoModel(settings)
    gc.collect()
    gc.freeze()  # Or each full collection would stop every thread to walk all of torch and transformers.
    atexit.register(gc.unfreeze)  # Triton's bindings print a warning for whatever is never collected.
    gc.set_threshold(*GC_THRESHOLDS)
    progress = Progress(settings)
    with numpy_on_one_thread(), clients.explained(settings), ExitStack() as parts:

        def owned(part: Part) -> Part:
            parts.callback(part.close)  # type: ignore[attr-defined]
            return part

        def has_room(processes: int) -> bool:
            if not (scorer := models.serving.current.scorer):
                return False
            from wood_monitor.daemon.capacity import has_room_for

            return has_room_for(processes, scorer.hardware.device)

        helpers = owned(Helpers(_run_helper, settings, lambda: loop.is_overloaded, has_room))
        owned(models)
        owned(client)
        reader = PairReader(owned(GroupConsumer(settings)), owned(WholeTopicConsumer(settings, "reports")), settings)
        thread = RedisThread(client)
        mirror, producer = Mirror(client, thread, settings), owned(TransactionalProducer(settings, suffix="-alerts"))
        owned(thread)
        publisher = owned(Publisher(client, thread, mirror, producer, settings))
        observations, state = (owned(WholeTopicConsumer(settings, role)) for role in ("observations", "state"))
        stores = Stores(observations, state, mirror, publisher)
        worker = owned(
            Worker(lambda: models.serving, store, settings, mirror.hint, CrashGuard(client, thread, settings))
        )
        loop = Loop(settings, reader, worker, owned(TransactionalProducer(settings)), stores, progress)
        if settings.http_port:
            from wood_monitor.console.routes import console_routes
            from wood_monitor.console.server import serving

            routes = console_routes(settings, client, store, lambda: models.serving.current.scorer)
            probes = {"/healthz": lambda: progress.is_healthy() and helpers.are_healthy(), "/readyz": loop.is_ready}
            parts.enter_context(serving(settings, routes, probes, helpers, progress.behind))
        if unknown := unknown_variables():
            log.warning("unknown_variables", names=unknown)
        for stop_signal in STOP_SIGNALS:
            signal.signal(stop_signal, lambda *_: progress.request_stop())
        _log_start(models.serving.current)
        models.start_watching()
        _start_announcing(
            parts, settings, client, thread, progress, publisher, receivers, lambda: models.serving.current.problem
        )
        if first:
            start_reporting(first, progress, lambda: loop.is_overloaded)
        else:
            helpers.start(lambda: progress.is_stopping)
        loop.run()
    log.info("stopped")


def _run_helper(settings: Settings, first: FirstProcess) -> None:
    configure_logs(settings.log_level, helper=first.number)
    try:
        run_daemon(settings, first)
    except (WoodError, OSError) as error:
        log.error("helper_failed", error=str(error))
        sys.exit(1)


def _receivers(settings: Settings, client: redis.Redis) -> list[Receiver]:
    receivers: list[Receiver] = [Webhook(settings)] if settings.webhook_url else []
    if settings.notify:
        from wood_monitor.alerts.people import people_of  # Apprise is slow to import.

        receivers += people_of(settings, IncidentPictures(client, settings).copies)
    return receivers


def _start_announcing(
    parts: ExitStack,
    settings: Settings,
    client: redis.Redis,
    thread: RedisThread,
    progress: Progress,
    publisher: Publisher,
    receivers: Sequence[Receiver],
    model_problem: Check,
) -> None:
    """Start the threads that watch the replica's health, and that tell the receivers."""
    health = Health(settings, progress, Replicas(client, settings), thread)
    couriers = [Courier(Outbox(client, settings), receiver) for receiver in receivers]
    health.listeners += [each.tell for each in couriers]
    if mistake := webhook_mistake(settings):
        log.warning("webhook_misdirected", advice=mistake)
    senders: list[Courier | Alertmanager] = [
        *couriers,
        *([Alertmanager(client, settings, health.problems)] if settings.alertmanager_url else []),
    ]
    for sender in senders:
        parts.callback(sender.close)

    def failures(kind: str) -> str | None:
        return "; ".join(each.failure for each in senders if each.kind == kind and each.failure) or None

    parts.callback(health.close)  # So that it closes first, and the receivers are told.
    health.start(
        {
            "redis": lambda: thread.failure,
            "alerts": lambda: publisher.failures.get("alerts"),
            "dead_letters": lambda: publisher.failures.get("dead letters"),
            "webhook": lambda: failures("webhook"),
            "notify": lambda: failures("notify"),
            "notes": model_problem,
            "disk": lambda: lack_of_room(settings.data) if settings.data else None,
        }
    )


def _connect_to_redis(settings: Settings) -> redis.Redis:
    """At the very first start, a Redis that does not answer is likely a wrong setting. Later it is an outage."""
    try:
        return redis_client.connect(settings)
    except redis_client.RedisUnreachableError:
        if not clients.has_run_before(settings):
            raise
        return redis_client.new_client(settings)


# No name in `run_daemon` may hold the first model, or its memory would outlast a swap.
def _log_start(model: Inspector) -> None:
    log.info(
        "started",
        model_version=model.version,
        hardware=str(model.scorer.hardware) if model.scorer else "cpu, with no model: only pictures are checked",
        batch_size=model.batch_size,
        threshold=model.reference.threshold,
    )
