"""Further processes of one replica, since one interpreter cannot keep a fast GPU busy.

A helper is a whole daemon with no HTTP port: it has its own partitions, and its own copy of the model.
"""

import copy
import multiprocessing
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

import structlog
from prometheus_client import REGISTRY, Metric

from wood_monitor.daemon.health import Progress
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

REPORT_INTERVAL_S, RESTART_PAUSE_S, OVERLOADED_S = 1, 5, 30


class FirstProcess(NamedTuple):
    """A helper's number, and its line to the process that started it."""

    number: int
    connection: Connection


class HelperStatus(NamedTuple):
    """What a helper tells the first process every second."""

    is_healthy: bool = True
    is_overloaded: bool = False
    metrics: Iterable[Metric] = ()


Run = Callable[[Settings, FirstProcess], None]


def start_reporting(first: FirstProcess, progress: Progress, is_overloaded: Callable[[], bool]) -> None:
    """Report from a thread of the helper, and stop the helper once the first process is gone."""

    def report() -> None:
        with suppress(OSError):
            while True:
                first.connection.send(HelperStatus(progress.is_healthy(), is_overloaded(), list(REGISTRY.collect())))
                time.sleep(REPORT_INTERVAL_S)
        progress.request_stop()

    threading.Thread(target=report, name="reports", daemon=True).start()


class _Helper:
    def __init__(self, run: Run, settings: Settings, number: int) -> None:
        replica_id = settings.replica_id and f"{settings.replica_id}.helper-{number}"
        own = settings.model_copy(update={"http_port": 0, "console_url": settings.console, "replica_id": replica_id})
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self._reports, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=run, args=[own, FirstProcess(number, sender)])
        with sender:
            self.process.start()
        self.report: HelperStatus | None = None  # Until it has loaded its model.
        self.ended_at: float | None = None
        log.info("helper_started", helper=number, pid=self.process.pid)

    def listen(self) -> None:
        with suppress(EOFError, OSError):
            while self._reports.poll():
                self.report = self._reports.recv()


class Helpers:
    """Starts the helpers, and starts any again that ends.

    With `processes: auto` it adds one whenever a process has been overloaded for a while, and the machine `has_room`
    for that many processes.
    """

    def __init__(
        self, run: Run, settings: Settings, is_overloaded: Callable[[], bool], has_room: Callable[[int], bool]
    ) -> None:
        self._run, self._settings, self._is_overloaded, self._has_room = run, settings, is_overloaded, has_room
        self._helpers: dict[int, _Helper] = {}
        self._coping_at, self._was_full = time.monotonic(), False
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, is_stopping: Callable[[], bool]) -> None:
        self._thread = threading.Thread(target=self._watch, args=[is_stopping], name="helpers", daemon=True)
        self._thread.start()

    def are_healthy(self) -> bool:
        """One that is starting or has ended holds no partition for long, and so does not count."""
        return all(report.is_healthy for report in self._reports().values())

    def collect(self) -> Iterable[Metric]:
        """This process's metrics, and the helpers' with the label `helper`."""
        families: dict[str, Metric] = {family.name: family for family in REGISTRY.collect()}
        for number, report in self._reports().items():
            for family in report.metrics:
                added = [each._replace(labels={**each.labels, "helper": str(number)}) for each in family.samples]
                merged = copy.copy(families.get(family.name, family))
                merged.samples = [*merged.samples, *added] if family.name in families else added
                families[family.name] = merged
        return families.values()

    def close(self) -> None:
        """Stop the helpers, and wait for them."""
        self._closed.set()
        if self._thread:
            self._thread.join()

    def _reports(self) -> dict[int, HelperStatus]:
        return {number: report for number, each in self._helpers.copy().items() if (report := each.report)}

    def _watch(self, is_stopping: Callable[[], bool]) -> None:
        while not self._closed.is_set() and not is_stopping():
            try:
                self._tend(time.monotonic())
            except OSError as error:  # Such as a limit on processes. The others work on.
                log.error("helper_not_started", error=str(error))
                self._closed.wait(RESTART_PAUSE_S)
            self._closed.wait(REPORT_INTERVAL_S / 4)
        for helper in self._helpers.values():
            helper.process.terminate()
        for helper in self._helpers.values():
            helper.process.join()

    def _tend(self, now: float) -> None:
        for number, helper in self._helpers.copy().items():
            if helper.process.is_alive():
                helper.listen()
            elif helper.ended_at is None:
                helper.report, helper.ended_at = None, now
                log.error("helper_ended", helper=number, status=helper.process.exitcode)
            elif now - helper.ended_at >= RESTART_PAUSE_S:
                self._helpers[number] = _Helper(self._run, self._settings, number)
        if self._needs_another(now):
            number = len(self._helpers) + 1
            self._helpers[number] = _Helper(self._run, self._settings, number)

    def _needs_another(self, now: float) -> bool:
        running, reports = len(self._helpers) + 1, self._reports().values()
        if self._settings.processes != "auto":
            return running < self._settings.processes
        is_overloaded = self._is_overloaded() or any(report.is_overloaded for report in reports)
        if not is_overloaded or len(reports) < len(self._helpers):
            self._coping_at = now
        if now - self._coping_at < OVERLOADED_S:
            return False
        if not (has_room := self._has_room(running + 1)) and not self._was_full:
            log.warning("no_room_for_a_helper", processes=running, remedy="add a replica, or on a GPU cores and memory")
        self._was_full = not has_room
        return has_room
