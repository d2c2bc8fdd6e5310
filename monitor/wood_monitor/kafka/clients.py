"""Kafka clients with the options that all of ours need, and the topics that they use."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import (
    AuthorizationError,
    KafkaError,
    KafkaTimeoutError,
    ProducerFencedError,
    SaslAuthenticationFailedError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    UnknownError,
)

from wood_monitor.errors import WoodError
from wood_monitor.kafka.security import kafka_security
from wood_monitor.settings import Settings

CLOSE_TIMEOUT_S = 5
REQUEST_TIMEOUT_MS = 10_000


def new_consumer(settings: Settings, **options: Any) -> KafkaConsumer:
    """Make a consumer that, unless `options` differ, reads only committed records and never auto-commits."""
    defaults = {
        "isolation_level": "read_committed",
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "allow_auto_create_topics": False,
        "fetch_max_wait_ms": 100,
        "metadata_max_age_ms": 10_000,
        "metrics_enabled": False,
    }
    return KafkaConsumer(**_connection(settings) | defaults | options)


def new_producer(settings: Settings, **options: Any) -> KafkaProducer:
    """Make a producer that creates no topics, has short timeouts, and keeps one request in flight."""
    return KafkaProducer(
        **_connection(settings),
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


def new_admin(settings: Settings) -> KafkaAdminClient:
    """Make an admin client with the brokers and credentials of the settings."""
    return KafkaAdminClient(**_connection(settings))


def flush(producer: KafkaProducer) -> None:
    """Send without lingering. Only each record's own future tells whether it arrived."""
    with suppress(UnknownError):  # kafka-python raises it when a batch is split meanwhile.
        producer.flush()


def raise_if_fatal(error: KafkaError, settings: Settings) -> None:
    """Raise WoodError for a failure that starting again cannot mend."""
    if isinstance(error, AuthorizationError):
        raise WoodError(f"Kafka refused access: {error}") from error
    if isinstance(error, ProducerFencedError) and settings.replica_id:
        raise WoodError(
            f"Kafka fenced replica_id {settings.replica_id}: another process uses it, or a transaction timed out"
        ) from error


def close_consumer(consumer: KafkaConsumer) -> None:
    """Close it without committing, and wait no longer than CLOSE_TIMEOUT_S."""
    consumer.close(autocommit=False, timeout_ms=1000 * CLOSE_TIMEOUT_S)


def close_producer(producer: KafkaProducer) -> None:
    """Close it, by force if its pending records are not sent within CLOSE_TIMEOUT_S."""
    try:
        producer.close(timeout=CLOSE_TIMEOUT_S)
    except KafkaTimeoutError:
        # With records pending, `close` gives up before it has stopped its thread.
        producer._sender.force_close()


def ensure_topics(settings: Settings, roles: Iterable[str]) -> None:
    """Create the topics with these roles where they are missing. Existing ones are left as they are."""
    configs = {"max.message.bytes": str(settings.max_message_bytes)}
    _ensure(settings, {settings.topics[role] for role in roles}, settings.new_topic_partitions, configs)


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


def _ensure(settings: Settings, topics: set[str], partitions: int, configs: dict[str, str]) -> None:
    with explained(settings), closing(new_admin(settings)) as admin:
        missing = sorted(topics - set(admin.list_topics()))
        for topic in missing:
            with suppress(TopicAlreadyExistsError):  # Another replica got there first.
                admin.create_topics({topic: {"num_partitions": partitions, "configs": configs}})
        admin.wait_for_topics(missing)


class _BootstrapFailures(logging.Handler):
    """kafka-python only logs a refused password or certificate, and then raises a bare timeout."""

    last: Exception | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection") and not isinstance(
            self.last, SaslAuthenticationFailedError
        ):
            causes = [part for part in record.args or () if isinstance(part, Exception)]
            # The final attempt is often cut short by the deadline, and says nothing.
            self.last = next((cause for cause in causes if not isinstance(cause, KafkaTimeoutError)), self.last)


@contextmanager
def explained(settings: Settings) -> Iterator[None]:
    """Turn a Kafka failure that we cannot recover from into a message for the user."""
    failures, logger = _BootstrapFailures(), logging.getLogger("kafka.net.manager")
    logger.addHandler(failures)
    try:
        yield
    except KafkaTimeoutError as error:
        cause = f" ({failures.last})" if failures.last else ""
        advice = " and kafka_security_protocol, or start a local one with `wood-monitor stack`"
        if settings.kafka_security_protocol != "plaintext":  # A refusal often arrives as a bare disconnection.
            credential = {
                "oauthbearer": "that the brokers accept the token's issuer, audience, scope and kafka_oauth_extensions",
                "aws_msk_iam": "that the port is MSK's for IAM, and the AWS identity may kafka-cluster:Connect",
            }.get(settings.kafka_sasl_mechanism, "kafka_password" if settings.kafka_password else "kafka_cert_file")
            advice = f", kafka_security_protocol and {credential}"
        raise WoodError(f"cannot reach Kafka at {settings.kafka}{cause}; check --kafka{advice}") from error
    except KafkaError as error:
        raise WoodError(f"Kafka at {settings.kafka} failed: {error}") from error
    finally:
        logger.removeHandler(failures)


def _connection(settings: Settings) -> dict[str, Any]:
    return {
        "bootstrap_servers": settings.kafka.replace(" ", "").split(","),
        "client_id": settings.group,
        "bootstrap_timeout_ms": round(1000 * settings.connect_timeout_s),
        "reconnect_backoff_max_ms": 2000,
        **kafka_security(settings),
    }
