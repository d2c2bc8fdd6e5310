"""How a replica watches itself. The loop keeps a `Progress`, and one thread turns that into problems."""

import os
import shutil
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import redis
import structlog

from wood_monitor import metrics
from wood_monitor.alerts.replicas import Heartbeat, Replicas
from wood_monitor.daemon.redis_thread import RedisThread
from wood_monitor.messages import Problem, ProblemKind
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

CHECK_INTERVAL_S, HEARTBEAT_INTERVAL_S = 0.5, 5
STOP_TIMEOUT_S, HUNG_EXIT_STATUS = 25, 3
LEAST_FREE_SHARE, AMPLE_BYTES = 0.05, 10**10
HANGS = "a batch or a commit has not returned"
# For what share of `patience_s` a failure must last. These two have lasted already when they are found.
PATIENCE_SHARES: dict[ProblemKind, float] = {"stalled": 0, "behind": 0.1}

Check = Callable[[], str | None]


def lack_of_room(folder: Path) -> str | None:
    """Say so if the folder's disk is nearly full."""
    try:
        total, _, free = shutil.disk_usage(folder)
    except OSError as error:
        return f"The data folder cannot be read ({error.strerror})"
    is_short = free < min(LEAST_FREE_SHARE * total, AMPLE_BYTES)
    return f"The disk of {folder} is nearly full, with {free / 1e9:.1f} GB free" if is_short else None


class Progress:
    """How far the loop has come. Any thread may ask."""

    def __init__(self, settings: Settings) -> None:
        self.stop_requested_at: float | None = None
        self._settings, self._cause = settings, HANGS
        self._last_progress = self._last_turn = time.monotonic()
        self.stuck_partitions: Collection[int] = ()
        self.lag_s = 0.0  # How long after their frames the verdicts come.
        self._behind: str | None = None

    @property
    def is_stopping(self) -> bool:
        return self.stop_requested_at is not None

    def request_stop(self) -> None:
        """Ask the loop to stop, and start the deadline for it. It takes no lock, so a signal handler may call it."""
        self.stop_requested_at = self.stop_requested_at or time.monotonic()

    def note_progress(self) -> None:
        """Note that frames were committed, or that none is owed."""
        self._last_progress = self._last_turn = time.monotonic()
        self._cause = HANGS

    def note_stall(self, cause: str) -> None:
        """Note that the loop is turning, but that verdicts are owed and none comes."""
        self._last_turn, self._cause = time.monotonic(), cause

    def stalled_s(self) -> float:
        return time.monotonic() - self._last_progress

    def stall(self) -> str | None:
        """What has stopped, if that has lasted long enough to announce."""
        if self.stalled_s() > self._settings.patience_s:
            return f"No frame is being judged: {self._cause}"
        stuck = ", ".join(map(str, sorted(self.stuck_partitions)))
        return f"No frame is being judged in partition {stuck}, by any replica" if stuck else None

    def behind(self) -> str | None:
        """How late verdicts are, if that is much. It names no partition, since all wait for the slowest."""
        limit_s = self._settings.patience_s / (2 if self._behind else 1)  # Or it would come and go at the limit.
        if self.lag_s > limit_s:
            self._behind = f"Verdicts are {self.lag_s:,.0f} s behind their frames"
        elif self.stalled_s() < 2 * CHECK_INTERVAL_S:  # Nothing catches up in a stall, whatever each new start finds.
            self._behind = None
        return self._behind

    def is_healthy(self) -> bool:
        """Whether there was progress within half the timeout, so that a probe sees a hang before the process ends."""
        return self.stalled_s() < self._settings.stall_timeout_s / 2

    def exit_if_hung(self) -> None:
        """A Kafka commit or a GPU call cannot be interrupted, so only the end of the process ends a hang."""
        now = time.monotonic()
        hung_s = now - self._last_turn
        if hung_s > self._settings.stall_timeout_s or now - (self.stop_requested_at or now) > STOP_TIMEOUT_S:
            stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])
            place = [f"{Path(call.filename).name}:{call.name}" for call in stack[-8:]]
            log.error("hung", stalled_s=round(hung_s), stopping=self.is_stopping, place=place)
            os._exit(HUNG_EXIT_STATUS)


class Health:
    """Announces problems in the log, a metric, Redis, and to whoever gets the alerts.

    It has a thread of its own, so that it also speaks for a loop that hangs. Each check says what is wrong, if
    anything, and that becomes a problem once it has lasted.
    """

    def __init__(self, settings: Settings, progress: Progress, replicas: Replicas, thread: RedisThread) -> None:
        self.listeners: list[Callable[[Problem], None]] = []
        self._name = settings.replica_id or f"{socket.gethostname()}-{os.getpid()}"
        self._patience = timedelta(seconds=settings.patience_s)
        self._progress, self._replicas, self._thread = progress, replicas, thread
        self._failing_since: dict[ProblemKind, datetime] = {}
        self._problems: dict[ProblemKind, Problem] = {}
        self._is_closed = False

    def start(self, checks: Mapping[ProblemKind, Check]) -> None:
        """A former process of this name may have been killed with problems open. They go on, or end, as ours."""
        with suppress(redis.RedisError):
            for beat in self._replicas.running(datetime.now(UTC)):
                for problem in beat.problems if beat.replica == self._name else ():
                    self._problems[problem.kind], self._failing_since[problem.kind] = problem, problem.started_at
                    metrics.PROBLEM.labels(problem.kind).set(1)
        self._progress.note_progress()
        own: dict[ProblemKind, Check] = {"stalled": self._progress.stall, "behind": self._progress.behind}
        threading.Thread(target=self._watch, args=[{**own, **checks}], name="health", daemon=True).start()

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
        wait = self._patience * PATIENCE_SHARES.get(kind, 1)
        since, is_new = self._failing_since.setdefault(kind, now), kind not in self._problems
        if now - since < wait:
            return False
        started_at = since + wait - self._patience if is_new else self._problems[kind].started_at
        self._problems[kind] = Problem(kind=kind, replica=self._name, summary=failure, started_at=started_at)
        if is_new:
            self._announce(self._problems[kind])
        return is_new

    def close(self) -> None:
        """End the open problems, since no later process will know of them. The deadline of a stop still holds."""
        self._is_closed = True
        for problem in self.problems():
            self.note(problem.kind, None, datetime.now(UTC))
        self._thread.owe(self._beat)

    def _watch(self, checks: Mapping[ProblemKind, Check]) -> None:
        beat_at = 0.0
        while True:
            self._progress.exit_if_hung()
            changes = [self.note(kind, checks[kind](), datetime.now(UTC)) for kind in checks if not self._is_closed]
            if any(changes) or time.monotonic() >= beat_at:
                beat_at = time.monotonic() + HEARTBEAT_INTERVAL_S
                self._thread.owe(self._beat)
            time.sleep(CHECK_INTERVAL_S)

    def _beat(self) -> None:
        if self._is_closed:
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
