"""Does the stream's work in Redis on a thread of its own, so that verdicts wait for Redis only while it is quick."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import redis
import structlog

from wood_monitor import metrics
from wood_monitor.redis_client import describe, reconnect

log = structlog.get_logger(__name__)

Result = TypeVar("Result")

RETRY_S = 3
# A failure counts as lasting until the next try has had time to fail too.
FAILURE_LASTS_S = 12
PING_INTERVAL_S = 0.25
# Redis is slow if the best of its last replies took this long, or if one reply takes the second time.
SLOW_REPLY_S, STUCK_REPLY_S, REMEMBERED_REPLIES = 0.05, 0.75, 4
# If it is quicker than that but still distant, verdicts wait for it only this share of the time.
DISTANT_REPLY_S, WAITING_SHARE, WAITING_BURST_S = 0.008, 0.08, 2
CLOSE_TIMEOUT_S = 5


class _Job(NamedTuple):
    done: Future[Any]
    is_owed: bool


class RedisThread:
    """Runs jobs in order. A job that is already waiting is not added again, so each must do all that is pending."""

    def __init__(self, client: redis.Redis) -> None:
        self._client = client
        self._jobs: dict[Callable[[], Any], _Job] = {}
        self._changed = threading.Condition()
        self._is_working = self._is_behind = self._is_closed = False
        self._failed_at, self._error = 0.0, ""
        self._reply_times = deque([0.0], REMEMBERED_REPLIES)
        self._pinged_at: float | None = None
        self._waiting_repaid_at = 0.0
        for name, target in (("redis", self._work), ("redis ping", self._ping)):
            threading.Thread(target=target, name=name, daemon=True).start()

    @property
    def failure(self) -> str | None:
        """What is wrong with Redis, if anything."""
        if self._error and time.monotonic() - self._failed_at < FAILURE_LASTS_S:
            return f"Redis fails ({self._error}), so incidents wait"
        return "Redis is slow, so thresholds and incidents lag" if self._is_slow() else None

    def owe(self, job: Callable[[], object]) -> None:
        """Have a job done, however long Redis keeps failing. It returns at once."""
        self._add(job, is_owed=True)

    def flush(self, job: Callable[[], object]) -> None:
        """Owe a job, and wait for it as long as Redis is quick."""
        is_quick = self._is_quick()
        done = self._add(job, is_owed=True)
        if is_quick:
            self._wait(done)

    def ask(self, job: Callable[[], Result]) -> Result | None:
        """Return a job's result, once the earlier jobs are done. It is None unless Redis is quick."""
        if not self._is_quick():
            return None
        done = self._add(job, is_owed=False)
        if self._wait(done):
            result: Result | None = done.result()
            return result
        with self._changed:
            self._jobs.pop(job, None)
        return None

    def close(self) -> None:
        """Give what is owed a few seconds."""
        with self._changed:
            if not self._changed.wait_for(lambda: not self._jobs and not self._is_working, CLOSE_TIMEOUT_S):
                log.warning("redis_work_dropped")
            self._is_closed = True
            self._changed.notify_all()

    def _add(self, job: Callable[[], object], is_owed: bool) -> Future[Any]:
        with self._changed:
            self._changed.notify_all()
            return self._jobs.setdefault(job, _Job(Future(), is_owed)).done

    def _wait(self, done: Future[Any]) -> bool:
        started = time.monotonic()
        while not (is_done := bool(wait([done], PING_INTERVAL_S / 2).done)) and self._is_quick():
            pass
        if min(self._reply_times.copy()) > DISTANT_REPLY_S:
            self._waiting_repaid_at = (
                max(self._waiting_repaid_at, started) + (time.monotonic() - started) / WAITING_SHARE
            )
        return is_done

    def _has_waited_enough(self) -> bool:
        return (self._waiting_repaid_at - time.monotonic()) * WAITING_SHARE > WAITING_BURST_S

    def _is_slow(self) -> bool:
        pinged_at = self._pinged_at
        is_stuck = pinged_at is not None and time.monotonic() - pinged_at > STUCK_REPLY_S
        return is_stuck or min(self._reply_times.copy()) > SLOW_REPLY_S

    def _is_quick(self) -> bool:
        """Once it is not, it must first work off what is owed."""
        if self._is_slow() or self._is_resting() or self._has_waited_enough():
            self._is_behind = True
        elif not self._jobs and not self._is_working:
            self._is_behind = False
        return not self._is_behind

    def _is_resting(self) -> bool:
        return bool(self._error) and time.monotonic() - self._failed_at < RETRY_S

    def _work(self) -> None:
        while True:
            with self._changed:
                self._is_working = False
                self._changed.notify_all()
                while not self._is_closed and (not self._jobs or self._is_resting()):
                    self._changed.wait(PING_INTERVAL_S)
                if self._is_closed:
                    return
                self._is_working, job = True, next(iter(self._jobs))
                done, is_owed = self._jobs.pop(job)
            done.set_result(self._attempt(job, is_owed))

    def _attempt(self, job: Callable[[], object], is_owed: bool) -> object:
        try:
            return job()
        except redis.RedisError as error:
            self._failed_at, self._error = time.monotonic(), type(error).__name__
            metrics.REDIS_FAILURES.inc()
            log.warning("redis_failed", error=describe(error))
            reconnect(self._client)
            if is_owed:
                self.owe(job)
        except Exception as error:  # Such as state that cannot be read. Verdicts go on without it.
            self._failed_at, self._error = time.monotonic(), type(error).__name__
            log.exception("redis_job_failed")
        return None

    def _ping(self) -> None:
        while not self._is_closed:
            self._pinged_at = started = time.monotonic()
            with suppress(redis.RedisError):  # The next job reports it.
                self._client.ping()
            self._reply_times.append(reply_s := time.monotonic() - started)
            if reply_s > STUCK_REPLY_S:  # Earlier replies no longer speak for it.
                self._reply_times = deque([reply_s], REMEMBERED_REPLIES)
            self._pinged_at = None
            time.sleep(PING_INTERVAL_S)
