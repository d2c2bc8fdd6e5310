"""The connection to Redis, and the names of the monitor's keys."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import redis
import structlog
from redis.backoff import NoBackoff
from redis.retry import Retry

from wood_monitor import metrics
from wood_monitor.errors import WoodError
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

FORMAT_VERSION, VIEW_FORMAT_VERSION = 1, 1
TIMEOUT_S, RETRY_S = 2, 5

Result = TypeVar("Result")


class Keys:
    """The name of every key of one monitor. docs/formats.md says what each holds."""

    def __init__(self, settings: Settings) -> None:
        self._start = start = f"{settings.prefix}:v{FORMAT_VERSION}:"
        self.sources = f"{start}sources"
        self.troubled_sources = f"{start}troubled"
        self.last_seen = f"{start}heard"
        self.silent_sources = f"{start}silent"
        self.watermarks = f"{start}clocks"
        self.continuity = f"{start}continuity"
        self.alerts_for_kafka = f"{start}outbox"
        self.alerts_for_webhook = f"{start}webhook"
        self.silenced_alerts = f"{start}held"
        self.firing_alerts = f"{start}firing"
        self.resolved_alerts = f"{start}past"
        self.write_test = f"{start}doctor"

    def record(self, source: str) -> str:
        return f"{self._start}source:{source}"

    def threshold(self, model_version: str, source: str) -> str:
        return f"{self._start}drift:{model_version}:{source}"

    def view(self, source: str) -> str:
        return f"{self._start}view:{VIEW_FORMAT_VERSION}:{source}"

    def silence(self, source: str) -> str:
        return f"{self._start}silence:{source}"

    def trend(self, hour: int, source: str) -> str:
        return f"{self._start}trend:{hour}:{source}"

    def flagged_examples(self, source: str) -> str:
        return f"{self._start}flagged:{source}"

    def normal_examples(self, model_version: str, source: str) -> str:
        return f"{self._start}normal:{model_version}:{source}"

    def recent_embeddings(self, model_version: str, source: str) -> str:
        return f"{self._start}trail:{model_version}:{source}"

    @staticmethod
    def lease(queue: str) -> str:
        """The key of the lock that a replica holds while it delivers the alerts in `queue`."""
        return f"{queue}:lease"

    @staticmethod
    def for_later_reasons(alerts: str) -> str:
        """The twin of a key that holds alerts, for those whose reason the first release does not know."""
        return f"{alerts}:later"


class CircuitBreaker:
    """Leaves a failed Redis alone for a while, so that its timeouts do not slow every batch."""

    def __init__(self) -> None:
        self._retry_at = 0.0

    def attempt(self, call: Callable[[], Result]) -> Result | None:
        """Return the call's result, or None if Redis fails now or has just failed."""
        if time.monotonic() < self._retry_at:
            return None
        try:
            return call()
        except redis.RedisError as error:
            self._retry_at = time.monotonic() + RETRY_S
            metrics.REDIS_FAILURES.inc()
            log.warning("redis_failed", error=str(error))
            return None


def connect(settings: Settings) -> redis.Redis:
    """Return a client that has answered a ping, or raise WoodError. No message repeats the URL or its password."""
    try:
        client = redis.Redis.from_url(
            settings.redis.get_secret_value(),
            password=settings.redis_password.get_secret_value() if settings.redis_password else None,
            socket_timeout=TIMEOUT_S,
            socket_connect_timeout=TIMEOUT_S,
            retry=Retry(NoBackoff(), 1),  # Once, for a connection that a restart closed.
        )
        client.ping()
    except (ValueError, TypeError):
        raise WoodError("bad setting: redis: should be a URL such as redis://HOST:PORT/0") from None
    except redis.RedisError as error:
        raise WoodError(
            f"cannot reach Redis ({error}); check --redis, or start a local one with `wood-monitor stack`"
        ) from error
    return client


@contextmanager
def connected(settings: Settings) -> Iterator[redis.Redis]:
    """Connect for a command, which cannot carry on without Redis: any Redis failure becomes a WoodError."""
    try:
        with connect(settings) as client:
            yield client
    except redis.RedisError as error:
        raise WoodError(f"Redis failed ({error}), so that may not have been done; try again") from error
