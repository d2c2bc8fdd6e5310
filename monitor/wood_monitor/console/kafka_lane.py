"""Reads Kafka for the console on a thread of its own, so that a hung broker holds up no page for long."""

import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.kafka.history import History
from wood_monitor.kafka.interface import KafkaError
from wood_monitor.settings import Settings

Result = TypeVar("Result")

IDLE_S = 60


class KafkaSlowError(WoodError):
    """The answer did not come in time."""


class KafkaLane:
    """Does one job at a time, however many are looking. It keeps its consumer for as long as jobs come and succeed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._jobs: queue.SimpleQueue[tuple[Callable[[History], Any], Future[Any]]] = queue.SimpleQueue()
        self._history: History | None = None
        self._busy_since = math.inf
        threading.Thread(target=self._work, name="console", daemon=True).start()

    def run(self, job: Callable[[History], Result], patience_s: float) -> Result:
        """Raises KafkaSlowError after `patience_s`, or at once if an earlier job has already taken that long."""
        result = Future[Result]()
        if time.monotonic() - self._busy_since < patience_s:
            self._jobs.put((job, result))
            if wait([result], patience_s).done:
                return result.result()
        result.cancel()
        raise KafkaSlowError("Kafka, or the store of images, does not answer in time")

    def _work(self) -> None:
        while True:
            try:
                job, result = self._jobs.get(timeout=IDLE_S)
            except queue.Empty:
                self._disconnect()
                continue
            if result.set_running_or_notify_cancel():
                self._busy_since = time.monotonic()
                self._attempt(job, result)
                self._busy_since = math.inf

    def _attempt(self, job: Callable[[History], Any], result: Future[Any]) -> None:
        try:
            with clients.explained(self._settings):
                self._history = self._history or History(self._settings)
                result.set_result(job(self._history))
        except Exception as error:
            result.set_exception(error)
            if isinstance(error, WoodError):
                self._disconnect()

    def _disconnect(self) -> None:
        history, self._history = self._history, None
        if history:
            with suppress(KafkaError):
                history.close()
