"""Announces what keeps this replica from its work: in the log, a metric, Redis, and to whoever gets the alerts."""

import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta

import structlog

from wood_monitor import metrics
from wood_monitor.alerts.replicas import Heartbeat, Replicas
from wood_monitor.daemon.redis_thread import RedisThread
from wood_monitor.messages import Problem, ProblemKind
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

CHECK_INTERVAL_S, HEARTBEAT_INTERVAL_S = 0.5, 5

Check = Callable[[], str | None]


class Health:
    """Watches from a thread of its own, so that it also speaks for a loop that hangs.

    Each check says what is wrong, if anything. That becomes a problem once it has lasted. A stall has already lasted.
    """

    def __init__(self, settings: Settings, replicas: Replicas, thread: RedisThread) -> None:
        self.listeners: list[Callable[[Problem], None]] = []
        self._name = settings.replica_id or f"{socket.gethostname()}-{os.getpid()}"
        self._patience = timedelta(seconds=settings.patience_s)
        self._replicas, self._thread = replicas, thread
        self._failing_since: dict[ProblemKind, datetime] = {}
        self._problems: dict[ProblemKind, Problem] = {}
        self._closed = threading.Event()

    def start(self, checks: Mapping[ProblemKind, Check]) -> None:
        threading.Thread(target=self._watch, args=[checks], name="health", daemon=True).start()

    def problems(self) -> list[Problem]:
        """Those that are open. Any thread may ask."""
        return list(self._problems.copy().values())

    def note(self, kind: ProblemKind, failure: str | None, now: datetime) -> bool:
        """Take in one check's result. Return whether a problem has started or ended with it."""
        if failure is None:
            self._failing_since.pop(kind, None)
            if ended := self._problems.pop(kind, None):
                self._announce(ended.model_copy(update={"resolved_at": now}))
            return ended is not None
        since = self._failing_since.setdefault(kind, now - self._patience if kind == "stalled" else now)
        if kind in self._problems or now - since < self._patience:
            return False
        self._problems[kind] = Problem(kind=kind, replica=self._name, summary=failure, started_at=since)
        self._announce(self._problems[kind])
        return True

    def close(self) -> None:
        """End the open problems, since no later process will know of them."""
        self._closed.set()
        for problem in self.problems():
            self.note(problem.kind, None, datetime.now(UTC))
        self._thread.owe(self._beat)

    def _watch(self, checks: Mapping[ProblemKind, Check]) -> None:
        beat_at = 0.0
        while not self._closed.wait(CHECK_INTERVAL_S):
            changes = [self.note(kind, check(), datetime.now(UTC)) for kind, check in checks.items()]
            if any(changes) or time.monotonic() >= beat_at:
                beat_at = time.monotonic() + HEARTBEAT_INTERVAL_S
                self._thread.owe(self._beat)

    def _beat(self) -> None:
        if self._closed.is_set():
            self._replicas.leave(self._name)
        else:
            self._replicas.beat(Heartbeat(replica=self._name, at=datetime.now(UTC), problems=self.problems()))

    def _announce(self, problem: Problem) -> None:
        metrics.PROBLEM.labels(problem.kind).set(not problem.resolved_at)
        if problem.resolved_at:
            log.info("problem_ended", kind=problem.kind)
        else:
            log.error("problem_started", kind=problem.kind, summary=problem.summary)
        for listener in self.listeners:
            listener(problem)
