"""Kafka clients with the options that all of ours need, and the topics that they use."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import (
    AuthorizationError,
    InvalidConfigurationError,
    KafkaError,
    KafkaTimeoutError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    UnknownError,
)

from wood_monitor.errors import WoodError
from wood_monitor.kafka import patches
from wood_monitor.kafka.interface import SchemaRegistryDownError
from wood_monitor.kafka.security import kafka_security
from wood_monitor.settings import Settings

CLOSE_TIMEOUT_S = 5
REQUEST_TIMEOUT_MS = 10_000
LEAST_CONNECT_TIMEOUT_S = 2
USUAL_REPLICAS = 3
# Confluent Cloud and MSK Serverless allow no more.
HOSTED_MESSAGE_BYTES = 8 * 2**20
# Only a full segment is compacted, and a new owner reads all that is not.
STATE_CONFIGS = {"cleanup.policy": "compact", "segment.bytes": str(4 * 2**20)}
# By size alone, so that what waits in it outlasts any stop of the monitor.
OBSERVATIONS_CONFIGS = {"retention.ms": "-1", "retention.bytes": str(2**30), "segment.bytes": str(2**27)}

Client = TypeVar("Client")

_unanswering: set[str] = set()  # Brokers to try last.


def new_consumer(settings: Settings, **options: Any) -> patches.PatchedConsumer:
    """Make a consumer that, unless `options` differ, reads only committed records and never auto-commits."""
    defaults = {
        "isolation_level": "read_committed",
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "allow_auto_create_topics": False,
        "fetch_max_wait_ms": 100,
        "metadata_max_age_ms": 10_000,
        "metrics_enabled": False,
        "request_timeout_ms": REQUEST_TIMEOUT_MS,
    }
    return _connect(patches.PatchedConsumer, settings, **defaults | options)


def new_producer(settings: Settings, **options: Any) -> KafkaProducer:
    """Make a producer that creates no topics, has short timeouts, and keeps one request in flight."""
    return _connect(
        KafkaProducer,
        settings,
        allow_auto_create_topics=False,
        max_request_size=settings.max_message_bytes,
        max_block_ms=2 * REQUEST_TIMEOUT_MS,
        request_timeout_ms=REQUEST_TIMEOUT_MS,
        delivery_timeout_ms=2 * REQUEST_TIMEOUT_MS,
        # Back-to-back transactions are routinely told to retry, and would sleep 100 ms each time.
        retry_backoff_ms=10,
        # Splitting a batch that the topic finds too large reuses sequence numbers, which later batches must not hold.
        max_in_flight_requests_per_connection=1,
        metrics_enabled=False,
        **options,
    )


def new_frame_producer(settings: Settings) -> KafkaProducer:
    """Create the input topics if need be, and make a producer for them."""
    ensure_topics(settings, ("frames", "reports"))
    # An idempotent producer fails for good once the broker has refused one record for its size. With small batches, a
    # partition would take one frame for each round trip, which a slow disk or a distant broker makes too few.
    return new_producer(settings, enable_idempotence=False, batch_size=2**19)


def new_admin(settings: Settings) -> KafkaAdminClient:
    """Make an admin client with the brokers and credentials of the settings."""
    admin: KafkaAdminClient = _connect(KafkaAdminClient, settings, request_timeout_ms=REQUEST_TIMEOUT_MS)
    patches.find_live_broker(admin)
    return admin


def flush(producer: KafkaProducer, timeout_s: float | None = None) -> None:
    """Send without lingering. Only each record's own future tells whether it arrived."""
    with suppress(UnknownError):  # kafka-python raises it when a batch is split meanwhile.
        producer.flush(timeout_s)


def raise_if_fatal(error: KafkaError) -> None:
    """Raise WoodError for a failure that starting again cannot mend."""
    if isinstance(error, AuthorizationError):
        raise WoodError(f"Kafka refused access: {error}") from error


def close_consumer(consumer: KafkaConsumer) -> None:
    """Close it without committing, and wait no longer than CLOSE_TIMEOUT_S."""
    consumer.close(autocommit=False, timeout_ms=1000 * CLOSE_TIMEOUT_S)


def close_producer(producer: KafkaProducer, timeout_s: float = CLOSE_TIMEOUT_S) -> None:
    """Close it, by force if its pending records are not sent in time."""
    try:
        producer.close(timeout=timeout_s)
    except KafkaTimeoutError:
        patches.force_close(producer)


def ensure_topics(settings: Settings, roles: Iterable[str]) -> None:
    """Create the topics with these roles where they are missing. Existing ones are left as they are."""
    configs = {"max.message.bytes": str(settings.max_message_bytes)}
    _ensure(settings, {settings.topics[role] for role in roles}, settings.new_topic_partitions, configs)


def ensure_daemon_topics(settings: Settings) -> None:
    """Create the daemon's topics. Only its very first start fails for lack of the alerts or dead-letters topic."""
    ensure_topics(settings, ("frames", "reports", "verdicts"))
    with explained(settings), closing(new_admin(settings)) as admin:
        # Each of their partitions goes with a frame partition, and the second must have as many as the first.
        own = ("observations", "frames", OBSERVATIONS_CONFIGS), ("state", "observations", STATE_CONFIGS)
        for role, like, configs in own:
            (model,) = admin.describe_topics([settings.topics[like]])
            _ensure(settings, {settings.topics[role]}, len(model["partitions"]), configs)
    try:
        ensure_topics(settings, ("alerts", "dead-letters"))
    except WoodError as error:
        if isinstance(error.__cause__, KafkaTimeoutError) or not has_run_before(settings):
            raise


def has_run_before(settings: Settings) -> bool:
    """Whether the monitor's group has committed offsets."""
    with explained(settings), closing(new_admin(settings)) as admin:
        return bool(admin.list_group_offsets(settings.group)[settings.group])


def check_not_hidden(settings: Settings, topic: str) -> None:
    """Raise WoodError if Kafka refuses this user access to the topic.

    To a consumer, a topic that it may not see looks like one that does not exist.
    """
    with explained(settings), closing(new_admin(settings)) as admin:
        if admin.describe_topics([topic])[0]["error_code"] == TopicAuthorizationFailedError.errno:
            raise WoodError(f"Kafka refused access to {topic}; grant Read on it, even if it does not exist yet")


def ensure_labels_topic(settings: Settings) -> None:
    """Create the labels topic if it is missing, compacted and with one partition."""
    _ensure(settings, {settings.labels}, 1, {"cleanup.policy": "compact"})


def ensure_labelled_pairs_topic(settings: Settings) -> None:
    """Likewise, and with room for a frame."""
    configs = {"cleanup.policy": "compact", "max.message.bytes": str(settings.max_message_bytes)}
    _ensure(settings, {settings.labelled_pairs}, 1, configs)


def _ensure(settings: Settings, topics: set[str], partitions: int, configs: dict[str, str]) -> None:
    with explained(settings), closing(new_admin(settings)) as admin:
        missing = sorted(topics - set(admin.list_topics()))
        for topic in missing:
            replicas = settings.new_topic_replicas or min(USUAL_REPLICAS, len(admin.describe_cluster()["brokers"]))
            with suppress(TopicAlreadyExistsError):  # Another replica got there first.
                _create(admin, topic, {"num_partitions": partitions, "replication_factor": replicas}, configs)
        admin.wait_for_topics(missing)


def _create(admin: KafkaAdminClient, topic: str, shape: dict[str, int], configs: dict[str, str]) -> None:
    try:
        admin.create_topics({topic: {**shape, "configs": configs}})
    except (PolicyViolationError, InvalidConfigurationError):
        hosted = {name: value for name, value in configs.items() if not name.startswith(("segment.", "retention."))}
        if int(configs.get("max.message.bytes", 0)) > HOSTED_MESSAGE_BYTES:
            hosted["max.message.bytes"] = str(HOSTED_MESSAGE_BYTES)
        if hosted == configs:
            raise
        _create(admin, topic, shape, hosted)


@contextmanager
def explained(settings: Settings) -> Iterator[None]:
    """Turn a Kafka failure that we cannot recover from into a message for the user."""
    failures = patches.BootstrapFailures()
    failures.LOGGER.addHandler(failures)
    try:
        yield
    except KafkaTimeoutError as error:
        cause = f" ({failures.last})" if failures.last else ""
        advice = " and kafka_security_protocol, or start `wood-monitor watch` or `stack`"
        if settings.kafka_security_protocol != "plaintext":  # A refusal often arrives as a bare disconnection.
            credential = {
                "oauthbearer": "that the brokers accept the token's issuer, audience, scope and kafka_oauth_extensions",
                "aws_msk_iam": "that the port is MSK's for IAM, and the AWS identity may kafka-cluster:Connect",
            }.get(settings.kafka_sasl_mechanism, "kafka_password" if settings.kafka_password else "kafka_cert_file")
            advice = f", kafka_security_protocol and {credential}"
        raise WoodError(f"cannot reach Kafka at {settings.kafka}{cause}; check --kafka{advice}") from error
    except SchemaRegistryDownError as error:
        raise WoodError(f"{error.args[0]}; check schema_registry_url and schema_registry_login") from error
    except KafkaError as error:
        raise WoodError(f"Kafka at {settings.kafka} failed: {error}") from error
    finally:
        failures.LOGGER.removeHandler(failures)


def _connect(kind: Callable[..., Client], settings: Settings, **options: Any) -> Client:
    """Try the brokers in turn. Given them all, kafka-python would spend its whole timeout on one that never answers."""
    addresses = sorted(settings.kafka.replace(" ", "").split(","), key=_unanswering.__contains__)
    share_s = max(settings.connect_timeout_s / len(addresses), min(settings.connect_timeout_s, LEAST_CONNECT_TIMEOUT_S))
    options |= {"client_id": settings.group, "reconnect_backoff_max_ms": 2000, **kafka_security(settings)}
    for address in addresses:
        try:
            client: Any = kind(bootstrap_servers=address, bootstrap_timeout_ms=round(1000 * share_s), **options)
        except KafkaTimeoutError as error:
            _unanswering.add(address)
            failure = error
        else:
            _unanswering.discard(address)
            return client  # type: ignore[no-any-return]
    raise failure
