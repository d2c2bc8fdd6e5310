"""Runs each feed on a thread of its own, so that no camera waits for another."""

import signal
import time
from collections.abc import Collection, Sequence
from threading import Event, Thread

import structlog

from wood_monitor.capture.feeds import Feed
from wood_monitor.capture.live import LiveCamera, offline
from wood_monitor.capture.outlet import Outlet
from wood_monitor.capture.playback import play_file
from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.kafka.observation_log import send_commands
from wood_monitor.logs import configure_logs
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

STOP_PATIENCE_S, REPORT_INTERVAL_S = 2, 7


def run_capture(feeds: Sequence[Feed], settings: Settings, fast: bool) -> None:
    """Send frames until every feed has ended, or until SIGTERM or SIGINT. Raises WoodError if any feed failed."""
    with clients.explained(settings):
        producer = clients.new_frame_producer(settings)
    configure_logs(settings.log_level)
    stop, failures = Event(), dict[str, str]()
    outlets = {feed.source: Outlet(producer, feed.source, settings) for feed in feeds}
    cameras = {
        feed.source: LiveCamera(feed, outlets[feed.source], settings, stop) for feed in feeds if not feed.is_file
    }
    Thread(target=_report_outages, args=(cameras.values(), failures, settings, stop), daemon=True).start()

    def serve(feed: Feed) -> None:
        try:
            if feed.is_file:
                play_file(feed, outlets[feed.source], settings, stop, fast)
            else:
                cameras[feed.source].run()
        except Exception as error:
            # Any other error's text might quote the URL.
            failures[feed.source] = str(error) if isinstance(error, WoodError) else type(error).__name__
            log.error("capture_failed", source=feed.source, cause=failures[feed.source])

    # As daemons, since FFmpeg cannot be interrupted while it waits for a camera.
    _run_until_stopped([Thread(target=serve, args=(feed,), daemon=True) for feed in feeds], stop)
    clients.close_producer(producer)
    for source, outlet in outlets.items():
        outlet.count_confirmed()
        log.info("capture_ended", source=source, frames=outlet.sent)
    if failures:
        raise WoodError("; ".join(f"{source}: {cause}" for source, cause in failures.items()))


def _report_outages(cameras: Collection[LiveCamera], failures: dict[str, str], settings: Settings, stop: Event) -> None:
    """Again and again, since the monitor may not have started yet, or its schedule may have ignored the last word."""
    logged = ""
    while not stop.wait(REPORT_INTERVAL_S):
        outages = [outage for camera in cameras if (outage := camera.outage())]
        outages += [offline(source, cause, time.time()) for source, cause in failures.copy().items()]
        try:
            if outages:
                send_commands(settings, outages)
        except WoodError as error:
            if str(error) != logged:
                log.warning("outage_not_reported", cause=(logged := str(error)))


def _run_until_stopped(threads: Sequence[Thread], stop: Event) -> None:
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop_signal, lambda *_: stop.set())
    for thread in threads:
        thread.start()
    while not stop.is_set() and any(thread.is_alive() for thread in threads):
        time.sleep(0.1)
    deadline = time.monotonic() + STOP_PATIENCE_S
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
