"""The connection to Redis, and the names of the monitor's keys."""

from collections.abc import Iterator
from contextlib import contextmanager

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from wood_monitor.errors import WoodError
from wood_monitor.settings import Settings

FORMAT_VERSION = 1
TIMEOUT_S = 2


def key(settings: Settings, name: str) -> str:
    return f"{settings.prefix}:v{FORMAT_VERSION}:{name}"


def connect(settings: Settings) -> redis.Redis:
    """The URL may hold a password, so no message repeats it."""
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
    """For a command, which cannot carry on without Redis."""
    try:
        with connect(settings) as client:
            yield client
    except redis.RedisError as error:
        raise WoodError(f"Redis failed ({error}), so that may not have been done; try again") from error
