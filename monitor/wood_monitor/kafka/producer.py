"""Writing all that the daemon publishes, each time in one transaction."""

import time
import uuid
from collections import deque
from collections.abc import Sequence
from typing import Any

from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError, KafkaTimeoutError, ProducerFencedError

from wood_monitor.errors import WoodError
from wood_monitor.kafka import patches
from wood_monitor.kafka.clients import REQUEST_TIMEOUT_MS, close_producer, flush, new_producer
from wood_monitor.kafka.interface import DeadLettersError, InternalRecord, Offsets
from wood_monitor.messages import Alert, DeadLetter, Message, Verdict
from wood_monitor.settings import Settings

MONITOR_HEADER = "monitor"
# So that a transaction's messages leave together when it flushes, and not in many small requests.
LINGER_MS, BATCH_BYTES = 100, 2**16
TOPIC_TIMEOUT_S = 2
TRANSACTION_TIMEOUT_MS = 3 * REQUEST_TIMEOUT_MS
MAX_FENCINGS, FENCING_PERIOD_S = 3, 60


class TransactionalProducer:
    """The `Producer` of the interface, on kafka-python. A replica's second one needs a `suffix` for its id."""

    def __init__(self, settings: Settings, suffix: str = "") -> None:
        self._settings = settings
        self._topics = settings.topics
        self._transactional_id = self._first_id = f"{settings.group}-{settings.replica_id or uuid.uuid4().hex}{suffix}"
        self._producer: KafkaProducer | None = None
        self._fenced_at = deque[float](maxlen=MAX_FENCINGS)

    def connect(self) -> KafkaProducer:
        """Return the producer, making one if need be. A new one settles any transaction that the last left open."""
        if self._producer is None:
            producer = new_producer(
                self._settings,
                transactional_id=self._transactional_id,
                transaction_timeout_ms=TRANSACTION_TIMEOUT_MS,
                linger_ms=LINGER_MS,
                batch_size=BATCH_BYTES,
            )
            patches.keep_requests_for_absent_brokers(producer)
            try:
                producer.init_transactions()
            except KafkaError as error:
                close_producer(producer, 0)
                if isinstance(error, KafkaTimeoutError):
                    self._change_id()
                raise
            patches.limit_wait_for_topics(producer, TOPIC_TIMEOUT_S)
            self._requests = patches.RequestWatch(producer, TRANSACTION_TIMEOUT_MS)
            self._producer = producer
        return self._producer

    def commit(self, messages: Sequence[Message | InternalRecord], offsets: Offsets | None = None) -> None:
        """Publish the messages and move the offsets together, or raise KafkaError."""
        producer = self.connect()
        try:
            producer.begin_transaction()
            self._send_dead_letters(producer, [each for each in messages if isinstance(each, DeadLetter)])
            sends = [self._send(producer, each) for each in messages if not isinstance(each, DeadLetter)]
            flush(producer)
            # kafka-python would commit even after a send has timed out.
            for send in sends:
                send.get()
            by_partition = {
                TopicPartition(self._topics[role], partition): OffsetAndMetadata(*checkpoint)
                for role, checkpoints in (offsets.checkpoints.items() if offsets else ())
                for partition, checkpoint in checkpoints.items()
            }
            if offsets and by_partition:
                producer.send_offsets_to_transaction(by_partition, offsets.assignment.membership)
            producer.commit_transaction()
        except KafkaError as error:
            self._discard()  # It would carry this transaction's offsets into the next.
            self._check_fencing(error)
            if isinstance(error, DeadLettersError):
                self._change_id()
            # After one send has failed, the next raises a plain error that only wraps the cause.
            raise next((each for each in error.args if isinstance(each, KafkaError)), error) from None
        if self._requests.has_resent:
            self._discard()

    def close(self) -> None:
        if self._producer is not None:
            close_producer(self._producer)

    def _discard(self) -> None:
        producer, self._producer = self._producer, None
        close_producer(producer, 0)

    def _change_id(self) -> None:
        """An id stays busy until its last transaction has been ended in every partition, and one may be down."""
        self._transactional_id = f"{self._first_id}-{uuid.uuid4().hex[:8]}"

    def _check_fencing(self, error: KafkaError) -> None:
        """A transaction that times out is fenced once. Two processes with one id fence each other again and again."""
        if isinstance(error, ProducerFencedError) and (replica_id := self._settings.replica_id):
            self._fenced_at.append(now := time.monotonic())
            if len(self._fenced_at) == MAX_FENCINGS and now - self._fenced_at[0] < FENCING_PERIOD_S:
                raise WoodError(f"Kafka fenced replica_id {replica_id}: another process uses it") from error

    def _send_dead_letters(self, producer: KafkaProducer, letters: Sequence[DeadLetter]) -> None:
        """They go first and get little time, so that trouble with their topic is told apart, and soon."""
        try:
            sends = [self._send(producer, letter) for letter in letters]
            if sends:
                flush(producer, TOPIC_TIMEOUT_S)
            for send in sends:
                send.get(TOPIC_TIMEOUT_S)
        except KafkaError as error:
            raise DeadLettersError(str(error)) from error

    def _send(self, producer: KafkaProducer, message: Message | InternalRecord) -> Any:
        if isinstance(message, InternalRecord):
            return producer.send(self._topics[message.role], message.value, message.key, partition=message.partition)
        topic, key = self._destination(message)
        headers = [(MONITOR_HEADER, self._settings.prefix.encode())] if isinstance(message, Alert) else []
        return producer.send(topic, message.model_dump_json().encode(), key.encode(), headers)

    def _destination(self, message: Message) -> tuple[str, str]:
        if isinstance(message, Verdict):
            return self._topics["verdicts"], message.id
        if isinstance(message, Alert):
            return self._topics["alerts"], message.source  # One partition keeps a source's alerts in order.
        return self._topics["dead-letters"], str(message.position)
