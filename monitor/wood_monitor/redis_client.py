"""The connection to Redis, and the names of the monitor's keys."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis
from pydantic import SecretStr
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from wood_monitor.errors import WoodError
from wood_monitor.settings import Settings

TIMEOUT_S = 2


class Keys:
    """The name of every key of one monitor. docs/formats.md says what each holds."""

    def __init__(self, settings: Settings) -> None:
        self.start = start = f"{settings.prefix}:v1:"
        self.sources = f"{start}sources"
        self.troubled_sources = f"{start}troubled"
        self.firing_alerts = f"{start}firing"
        self.resolved_alerts = f"{start}past"
        self.replicas = f"{start}replicas"
        self.attempts = f"{start}attempts"
        self.hints = f"{start}hints"
        self.templates = f"{start}templates"
        self.models = f"{start}models"
        self.write_test = f"{start}doctor"

    def source(self, source: str) -> str:
        return f"{self.start}state:{source}"

    def write_counter(self, writer: str) -> str:
        return f"{self.start}writes:{writer}"

    def trend(self, hour: int, source: str) -> str:
        return f"{self.start}trend:{hour}:{source}"

    def flagged_examples(self, source: str) -> str:
        return f"{self.start}flagged:{source}"

    def latest_frame(self, source: str) -> str:
        return f"{self.start}latest:{source}"

    def incident_pictures(self, incident_id: str) -> str:
        return f"{self.start}pictures:{incident_id}"

    def kept_picture(self, name: str) -> str:
        return f"{self.start}picture:{name}"

    def unsent_alerts(self, route: str) -> str:
        return f"{self.start}{route}"

    def journal(self, source: str) -> str:
        return f"{self.start}journal:{source}"

    def normal_examples(self, model_version: str, source: str) -> str:
        return f"{self.start}normal:{model_version}:{source}"

    def recent_embeddings(self, model_version: str, source: str) -> str:
        return f"{self.start}trail:{model_version}:{source}"


class RedisUnreachableError(WoodError):
    """Redis does not answer, which unlike a refusal may pass."""


def new_client(settings: Settings) -> redis.Redis:
    """Make a client without connecting. No message repeats the URL, which may hold a password."""
    options: dict[str, Any] = {
        "socket_timeout": TIMEOUT_S,
        "socket_connect_timeout": TIMEOUT_S,
        # Once, for a connection that a restart closed. After a timeout, the server would run both copies.
        "retry": Retry(NoBackoff(), 1, (redis.ConnectionError,)),
    }
    url, password = settings.redis.get_secret_value(), _revealed(settings.redis_password)
    try:
        if not settings.redis_sentinels:
            return redis.Redis.from_url(url, password=password, **options)
        own = {"password": password} | redis.connection.parse_url(url)
    except (ValueError, TypeError):
        raise WoodError("bad setting: redis: should be a URL such as redis://HOST:PORT/0") from None
    tls = {name: value for name, value in own.items() if name.startswith("ssl")} | {"ssl": url.startswith("rediss:")}
    addresses = [each.strip().rpartition(":") for each in settings.redis_sentinels.split(",")]
    login = {"username": settings.redis_sentinel_username, "password": _revealed(settings.redis_sentinel_password)}
    sentinels = redis.Sentinel(
        [(host, int(port)) for host, _, port in addresses],
        sentinel_kwargs={**login, **options, **tls},
    )
    own = {name: value for name, value in own.items() if name not in ("host", "port", "connection_class")}
    options |= own | tls
    client: redis.Redis = sentinels.master_for(settings.redis_sentinel_service, **options)
    return client


def connect(settings: Settings) -> redis.Redis:
    """Return a client whose server has answered and can be used, or raise WoodError."""
    client = new_client(settings)
    try:
        client.ping()
        if _is_sharded(client, Keys(settings)):
            raise WoodError(
                "Redis Cluster is not supported, nor any sharding; use one server, with Sentinel if it must fail over"
            )
    except (ValueError, TypeError):
        raise WoodError("bad setting: redis: should be a URL such as redis://HOST:PORT/0") from None
    except redis.RedisError as error:
        kind = WoodError if isinstance(error, redis.AuthenticationError) else RedisUnreachableError
        advice = "redis_sentinels" if settings.redis_sentinels else "--redis, or start `wood-monitor watch` or `stack`"
        raise kind(f"cannot reach Redis ({describe(error)}); check {advice}") from error
    return client


def _is_sharded(client: redis.Redis, keys: Keys) -> bool:
    """Some hosts look like one server, and refuse only a transaction whose keys are on different shards."""
    with suppress(redis.ResponseError):  # Some forbid INFO.
        cluster: Any = client.info("cluster")
        if cluster.get("cluster_enabled"):
            return True
    try:
        (reads := client.pipeline()).exists(keys.sources)
        reads.exists(keys.hints)
        reads.execute()
    except redis.ResponseError as error:
        return "slot" in str(error).lower()
    return False


def describe(error: redis.RedisError) -> str:
    """The error in a few words. A failed transaction's own message quotes its command, and Sentinel's its options."""
    if isinstance(error, MasterNotFoundError):
        return "no Sentinel names a primary"
    return str(error).rpartition("caused error: ")[2]


def reconnect(client: redis.Redis) -> None:
    """Drop the idle connections. After a failover they would stay with the old primary, which takes no writes."""
    client.connection_pool.disconnect(inuse_connections=False)


def _revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None


@contextmanager
def connected(settings: Settings) -> Iterator[redis.Redis]:
    """Connect for a command, which cannot carry on without Redis: any Redis failure becomes a WoodError."""
    try:
        with connect(settings) as client:
            yield client
    except redis.RedisError as error:
        raise WoodError(f"Redis failed ({error}), so that may not have been done; try again") from error
