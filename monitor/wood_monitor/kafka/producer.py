"""Writing verdicts, alerts and dead letters, each time in one transaction."""

import uuid
from collections.abc import Sequence

from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError

from wood_monitor.kafka.clients import REQUEST_TIMEOUT_MS, close_producer, flush, new_producer
from wood_monitor.kafka.interface import Offsets
from wood_monitor.messages import Alert, Message, Verdict
from wood_monitor.settings import Settings

MONITOR_HEADER = "monitor"
# So that a transaction's messages leave together when it flushes, and not in many small requests.
LINGER_MS, BATCH_BYTES = 100, 2**16


class TransactionalProducer:
    """The `Producer` of the interface, on kafka-python."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topics = settings.topics
        self._transactional_id = f"{settings.group}-{settings.replica_id or uuid.uuid4().hex}"
        self._producer: KafkaProducer | None = None

    def connect(self) -> KafkaProducer:
        """Return the producer, making one if need be. A new one settles any transaction that the last left open."""
        if self._producer is None:
            producer = new_producer(
                self._settings,
                transactional_id=self._transactional_id,
                transaction_timeout_ms=3 * REQUEST_TIMEOUT_MS,
                linger_ms=LINGER_MS,
                batch_size=BATCH_BYTES,
            )
            try:
                producer.init_transactions()
            except KafkaError:
                close_producer(producer)
                raise
            self._producer = producer
        return self._producer

    def commit(self, messages: Sequence[Message], offsets: Offsets | None = None) -> None:
        """Publish the messages and move the frame offsets together, or raise KafkaError."""
        producer = self.connect()
        try:
            producer.begin_transaction()
            sends = []
            for message in messages:
                topic, key = self._destination(message)
                headers = [(MONITOR_HEADER, self._settings.prefix.encode())] if isinstance(message, Alert) else []
                sends.append(producer.send(topic, message.model_dump_json().encode(), key.encode(), headers))
            flush(producer)
            # kafka-python would commit even after a send has timed out.
            for send in sends:
                send.get()
            if offsets:
                by_partition = {
                    TopicPartition(self._topics["frames"], partition): OffsetAndMetadata(*checkpoint)
                    for partition, checkpoint in offsets.checkpoints.items()
                }
                producer.send_offsets_to_transaction(by_partition, offsets.assignment.membership)
            producer.commit_transaction()
        except KafkaError:
            # Never reused: it would carry this transaction's offsets into the next.
            self._producer = None
            close_producer(producer)
            raise

    def close(self) -> None:
        if self._producer is not None:
            close_producer(self._producer)

    def _destination(self, message: Message) -> tuple[str, str]:
        if isinstance(message, Verdict):
            return self._topics["verdicts"], message.id
        if isinstance(message, Alert):
            return self._topics["alerts"], message.source  # One partition keeps a source's alerts in order.
        return self._topics["dead-letters"], str(message.position)
