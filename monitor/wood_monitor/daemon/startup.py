"""Builds the daemon's parts, runs it, and closes them."""

import atexit
import gc
import signal
import sys
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

import structlog

from wood_monitor import redis_client
from wood_monitor.alerts.alertmanager import Alertmanager, webhook_mistake
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.alerts.webhook import Webhook
from wood_monitor.daemon.alerter import Alerter
from wood_monitor.daemon.reader import PairReader
from wood_monitor.daemon.watchdog import Watchdog
from wood_monitor.data.image_store import ImageStore
from wood_monitor.kafka import clients
from wood_monitor.kafka.consumers import GroupConsumer, WholeTopicConsumer
from wood_monitor.kafka.producer import TransactionalProducer
from wood_monitor.logs import configure_logs
from wood_monitor.model.registry import serving_folder
from wood_monitor.settings import Settings, unknown_variables

if TYPE_CHECKING:
    from wood_monitor.daemon.model_watcher import LoadedModel

log = structlog.get_logger(__name__)

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def run_daemon(settings: Settings) -> None:
    """Connect to Kafka and Redis, load the model, and run the loop until SIGTERM or SIGINT."""
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, lambda *_: sys.exit(0))  # There is nothing to finish yet.
    # The cheap checks come before torch's slow import, so that a mistake is reported at once.
    serving_folder(settings.model_folder())
    store = ImageStore(settings)
    clients.ensure_topics(settings, settings.topics)
    client = redis_client.connect(settings)

    from wood_monitor.daemon.loop import Loop
    from wood_monitor.daemon.model_watcher import ModelWatcher
    from wood_monitor.daemon.source_tracker import SourceTracker
    from wood_monitor.daemon.worker import Worker

    models = ModelWatcher(settings)
    gc.collect()
    gc.freeze()  # Or each full collection would stop every thread to walk all of torch and transformers.
    atexit.register(gc.unfreeze)  # Triton's bindings print a warning for whatever is never collected.
    watchdog = Watchdog(settings.stall_timeout_s)
    with clients.explained(settings), ExitStack() as parts:
        parts.enter_context(closing(models))
        parts.enter_context(client)
        frames = parts.enter_context(closing(GroupConsumer(settings)))
        reports = parts.enter_context(closing(WholeTopicConsumer(settings, "reports")))
        reader, breaker = PairReader(frames, reports, settings), redis_client.CircuitBreaker()
        sources = SourceTracker(client, breaker, settings, models.serving.current)
        worker = parts.enter_context(closing(Worker(lambda: models.serving, store, settings, sources.may_have_view)))
        producer = parts.enter_context(closing(TransactionalProducer(settings)))
        alerter = Alerter(client, breaker, settings, sources.states, producer)
        loop = Loop(settings, reader, worker, sources, producer, alerter)
        configure_logs(settings.log_level)
        if settings.http_port:
            from wood_monitor.console.routes import Routes
            from wood_monitor.console.server import serving

            routes = Routes(settings, client, store, lambda: models.serving.current.scorer)
            parts.enter_context(
                serving(settings, routes, {"/healthz": watchdog.is_healthy, "/readyz": reader.is_ready})
            )
        if unknown := unknown_variables():
            log.warning("unknown_variables", names=unknown)
        for stop_signal in STOP_SIGNALS:
            signal.signal(stop_signal, lambda *_: watchdog.request_stop())
        _log_start(models.serving.current)
        if url := settings.webhook_url:
            parts.enter_context(closing(Webhook(Outbox(client, settings), url.get_secret_value(), settings)))
        if mistake := webhook_mistake(settings):
            log.warning("webhook_misdirected", advice=mistake)
        if settings.alertmanager_url:
            parts.enter_context(closing(Alertmanager(client, settings, problems=list)))
        models.start_watching()
        watchdog.start()
        loop.run(watchdog)
    log.info("stopped")


# No name in `run_daemon` may hold the first model, or its memory would outlast a swap.
def _log_start(model: "LoadedModel") -> None:
    scorer, reference = model
    log.info(
        "started",
        model_version=scorer.version,
        hardware=str(scorer.hardware),
        batch_size=scorer.batch_size,
        threshold=reference.threshold,
    )
