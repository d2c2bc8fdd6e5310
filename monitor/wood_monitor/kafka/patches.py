"""Every patch of kafka-python and every use of its private parts, each with the fault that it works round.

They hold for the one version that pyproject.toml pins. Check each of them before changing that.
"""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.cluster import ClusterMetadata
from kafka.consumer.fetcher import Fetcher
from kafka.errors import (
    KafkaConnectionError,
    KafkaError,
    KafkaTimeoutError,
    LeaderNotAvailableError,
    SaslAuthenticationFailedError,
)
from kafka.net.sasl import register_sasl_mechanism
from kafka.net.sasl.msk import AwsMskIamClient, SaslMechanismAwsMskIam
from kafka.producer.transaction_manager import EndTxnHandler, TransactionalRequestResult, TxnOffsetCommitHandler
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatch

from wood_monitor.kafka.batches import StreamedBatch
from wood_monitor.kafka.logins import MskLogin

POLL_BYTES = 32 * 2**20


class PatchedConsumer(KafkaConsumer):  # type: ignore[misc]
    """A consumer with bounded polls, whose look-ups can be trusted."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._fetcher.__class__ = _BoundedFetcher

    def beginning_offsets(self, partitions: Collection[TopicPartition], timeout_ms: float) -> Any:
        with self._needing_leaders(partitions):
            return super().beginning_offsets(partitions, timeout_ms)

    def end_offsets(self, partitions: Collection[TopicPartition], timeout_ms: float) -> Any:
        with self._needing_leaders(partitions):
            return super().end_offsets(partitions, timeout_ms)

    def offsets_for_times(self, timestamps: Mapping[TopicPartition, int], timeout_ms: float) -> Any:
        with self._needing_leaders(timestamps):
            return super().offsets_for_times(timestamps, timeout_ms)

    def fresh_committed(self, partition: TopicPartition, timeout_ms: float) -> Any:
        """Ask twice, because the first answer may be the late one to a request that timed out long ago."""
        self.committed(partition, metadata=True, timeout_ms=timeout_ms)
        return self.committed(partition, metadata=True, timeout_ms=timeout_ms)

    def fresh_metadata(self, topic: str, is_new: bool, timeout_ms: float) -> ClusterMetadata:
        """The public calls answer from a cache, and give neither a topic's id nor whether access was refused."""
        self._cluster.add_topic(topic)
        # Twice at first, because a refresh that is already under way did not ask for this topic.
        for _ in range(2 if is_new else 1):
            self._net.run(self._manager.wait_for, self._manager.call_soon(self._cluster.refresh_metadata), timeout_ms)
        return self._cluster

    def has_ever_lost_a_leader(self, partitions: Collection[TopicPartition]) -> bool:
        """No public call gives a partition's current leader epoch."""
        return any(map(self._cluster.leader_epoch_for_partition, partitions))

    def request_rejoin(self) -> None:
        """Where only new metadata asked for a rebalance, kafka-python would forget to finish it."""
        self._coordinator.request_rejoin()

    @contextmanager
    def _needing_leaders(self, partitions: Collection[TopicPartition]) -> Iterator[None]:
        """kafka-python leaves a partition that has no leader out of its look-ups, as if it were empty."""

        def check() -> None:
            if lacking := [each for each in partitions if self._cluster.leader_for_partition(each) == -1]:
                self._cluster.request_update()
                raise LeaderNotAvailableError(f"partition {lacking[0].partition} of {lacking[0].topic} has no leader")

        check()
        try:
            yield
        except KeyError as missing:
            raise LeaderNotAvailableError(f"{missing} has no leader") from None
        check()


class _BoundedFetcher(Fetcher):  # type: ignore[misc]
    """kafka-python bounds a poll only by its count of records. This also stops at about POLL_BYTES."""

    class PartitionRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
        """One partition's part of a fetch."""

        def take(self, n: int) -> list[Any]:
            self._maybe_raise_next_inline_exception()
            records, limit = [], self.bytes_read + POLL_BYTES
            try:
                for record in self.record_iterator:
                    records.append(record)
                    if len(records) == n or self.bytes_read >= limit:
                        break
            except Exception as error:  # As kafka-python does, since it has moved past the good ones.
                if not records:
                    raise
                self._next_inline_exception = error
            return records

        def _unpack_records(self, partition: Any, records: MemoryRecords, *deserializers: Any) -> Any:
            return super()._unpack_records(partition, _Batches(records._buffer), *deserializers)

    def _append(self, drained: dict[Any, list[Any]], part: Any, max_records: int, update_offsets: bool) -> int:
        """Return how much of the poll's room is used."""
        count: int = super()._append(drained, part, max_records, update_offsets)
        sizes = (
            each.serialized_key_size + each.serialized_value_size + each.serialized_header_size
            for records in drained.values()
            for each in records
        )
        return max_records if sum(sizes) >= POLL_BYTES else count


class _Batches(MemoryRecords):  # type: ignore[misc]
    """kafka-python inflates a batch whole, and stops for good at an odd header name."""

    def next_batch(self) -> Any:
        batch = super().next_batch()
        if isinstance(batch, DefaultRecordBatch) and not batch.is_control_batch:
            batch.__class__ = StreamedBatch
        return batch


class RequestWatch:
    """Gives each request of a producer's transactions a deadline, and notes those that are sent again.

    The first copy may still arrive, and would act on the next transaction. So replace a producer that `has_resent`: a
    new one has a new epoch, under which the broker refuses that copy.
    """

    def __init__(self, producer: KafkaProducer, timeout_ms: int) -> None:
        self.timeout_ms, self.has_resent = timeout_ms, False
        self._enqueue = producer._transaction_manager._enqueue_request
        producer._transaction_manager._enqueue_request = self._watch

    def _watch(self, request: Any) -> None:
        if isinstance(request, EndTxnHandler | TxnOffsetCommitHandler):
            # Not `is_retry`, which is also set on one that found its connection busy and was never sent.
            request.reenqueue = partial(self._resend, request)
        request.result.wait = partial(self._wait_for, request.result)
        self._enqueue(request)

    def _resend(self, request: Any) -> None:
        self.has_resent = True
        type(request).reenqueue(request)

    def _wait_for(self, result: TransactionalRequestResult) -> None:
        """kafka-python would wait for ever, long after the broker has aborted the transaction."""
        if not TransactionalRequestResult.wait(result, self.timeout_ms):
            raise KafkaTimeoutError("the transaction's coordinator did not answer")


def keep_requests_for_absent_brokers(producer: KafkaProducer) -> None:
    """kafka-python drops a request if its wait for the coordinator raises, and retries it if that returns False."""
    client = producer._sender._client
    await_ready = client.await_ready

    def is_ready(node_id: int | str, timeout_ms: float) -> bool:
        try:
            return bool(await_ready(node_id, timeout_ms))
        except KafkaConnectionError:
            return False

    client.await_ready = is_ready


def limit_wait_for_topics(producer: KafkaProducer, timeout_s: float) -> None:
    """kafka-python has one option, set at the start, for all of a producer's waits. This shortens it later."""
    producer.config["max_block_ms"] = 1000 * timeout_s


def force_close(producer: KafkaProducer) -> None:
    """With records pending, kafka-python's `close` gives up before it has stopped its thread."""
    producer._sender.force_close()


def find_live_broker(admin: KafkaAdminClient) -> None:
    """The admin client asks any of the cluster's brokers, even a dead one, and stays with the first that answers."""
    for _ in admin._manager.cluster.brokers()[1:]:
        with suppress(KafkaError):
            admin.describe_topics([])
            break


def broker_version(admin: KafkaAdminClient) -> Any:
    """The version that kafka-python inferred as it connected, which it keeps private."""
    return admin._manager.broker_version


class BootstrapFailures(logging.Handler):
    """kafka-python only logs a refused password or certificate, and then raises a bare timeout."""

    LOGGER = logging.getLogger("kafka.net.manager")
    last: Exception | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection") and not isinstance(
            self.last, SaslAuthenticationFailedError
        ):
            causes = [part for part in record.args or () if isinstance(part, Exception)]
            # The final attempt is often cut short by the deadline, and says nothing.
            self.last = next((cause for cause in causes if not isinstance(cause, KafkaTimeoutError)), self.last)


class _MskMechanism(SaslMechanismAwsMskIam):  # type: ignore[misc]
    """kafka-python's own looks the credentials up anew for each connection, which may mean a call to AWS."""

    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        self._login = config.get("sasl_oauth_token_provider")

    def _build_client(self) -> AwsMskIamClient:
        # The table of mechanisms is the whole process's, and other clients than ours may use it.
        return self._login.signer(self.host) if isinstance(self._login, MskLogin) else super()._build_client()


register_sasl_mechanism("AWS_MSK_IAM", _MskMechanism, overwrite=True)
