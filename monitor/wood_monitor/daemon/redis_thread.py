"""Does the stream's work in Redis on a thread of its own, so that no verdict waits for Redis."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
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
SLOW_JOB_S, CLOSE_TIMEOUT_S = 1, 5


class _Job(NamedTuple):
    done: Future[Any]
    is_owed: bool


class RedisThread:
    """Runs jobs in order. A job that is already waiting is not added again, so each must do all that is pending."""

    def __init__(self, client: redis.Redis) -> None:
        self._client = client
        self._jobs: dict[Callable[[], Any], _Job] = {}
        self._changed = threading.Condition()
        self._is_working = self._is_slow = False
        self._failed_at, self._error = -math.inf, ""
        threading.Thread(target=self._work, name="redis", daemon=True).start()

    @property
    def failure(self) -> str | None:
        """What is wrong with Redis, if anything."""
        if time.monotonic() - self._failed_at < FAILURE_LASTS_S:
            return f"Redis fails ({self._error}), so the console and the webhook wait"
        return "Redis is slow, so the console and the webhook lag" if self._is_slow else None

    def owe(self, job: Callable[[], object]) -> None:
        """Have a job done, however long Redis keeps failing. It returns at once."""
        self._add(job, is_owed=True)

    def ask(self, job: Callable[[], Result], timeout_s: float) -> Result | None:
        """Return a job's result, once the earlier jobs are done. It is None if Redis is failing or takes too long."""
        if self._is_slow or time.monotonic() - self._failed_at < RETRY_S:
            return None
        done = self._add(job, is_owed=False)
        result: Result | None = done.result() if wait([done], timeout_s).done else None
        return result

    def close(self) -> None:
        """Give what is owed a few seconds."""
        with self._changed:
            if not self._changed.wait_for(lambda: not self._jobs and not self._is_working, CLOSE_TIMEOUT_S):
                log.warning("redis_work_dropped")

    def _add(self, job: Callable[[], object], is_owed: bool) -> Future[Any]:
        with self._changed:
            self._changed.notify_all()
            return self._jobs.setdefault(job, _Job(Future(), is_owed)).done

    def _work(self) -> None:
        while True:
            with self._changed:
                self._is_working = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._jobs)
                self._is_working, job = True, next(iter(self._jobs))
                done, is_owed = self._jobs.pop(job)
            started = time.monotonic()
            done.set_result(self._attempt(job, is_owed))
            self._is_slow = time.monotonic() - started > SLOW_JOB_S
            time.sleep(RETRY_S * (self._failed_at >= started))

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
        except Exception:  # Such as an entry that cannot be read. The other jobs go on.
            log.exception("redis_job_failed")
        return None
