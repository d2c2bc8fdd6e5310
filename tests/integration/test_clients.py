"""Our use of kafka-python, against the real broker."""

from contextlib import closing, suppress
from unittest.mock import Mock

import pytest
from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaConnectionError, KafkaError, KafkaTimeoutError, PolicyViolationError
from kafka.net.compat import KafkaNetClient

from harness import eventually
from samples import write_manifest
from wood_monitor.errors import WoodError
from wood_monitor.kafka.clients import ensure_topics
from wood_monitor.kafka.consumers import WholeTopicConsumer
from wood_monitor.kafka.producer import TransactionalProducer
from wood_monitor.messages import Verdict
from wood_monitor.settings import load_settings


def verdict(name):
    return Verdict(id=name, source="cam", status="unpaired", model_version="v")


def test_a_send_that_times_out_fails_its_whole_transaction(line, monkeypatch):
    settings = load_settings(kafka=line.stack.kafka_address, prefix=line.prefix)
    with closing(TransactionalProducer(settings)) as transactional:
        producer, expired = transactional.connect(), Mock(get=Mock(side_effect=KafkaTimeoutError))
        send = producer.send
        monkeypatch.setattr(producer, "send", lambda *record: expired if record[2] == b"lost" else send(*record))
        with pytest.raises(KafkaTimeoutError):
            transactional.commit([verdict("beside it"), verdict("lost")])
        transactional.commit([verdict("next")])
    assert list(line.verdicts(1)) == ["next"]


def test_a_commit_goes_on_after_its_coordinator_was_away(line, monkeypatch):
    await_ready, failures = KafkaNetClient.await_ready, []

    def fail_on_cue(client, *arguments, **options):
        if failures:
            raise failures.pop()
        return await_ready(client, *arguments, **options)

    monkeypatch.setattr(KafkaNetClient, "await_ready", fail_on_cue)
    with closing(TransactionalProducer(load_settings(kafka=line.stack.kafka_address, prefix=line.prefix))) as producer:
        producer.connect()
        failures.append(KafkaConnectionError())
        producer.commit([verdict("kept")])
    assert (failures, list(line.verdicts(1))) == ([], ["kept"])


def test_a_commit_that_is_never_answered_fails_in_time(line, monkeypatch):
    with closing(TransactionalProducer(load_settings(kafka=line.stack.kafka_address, prefix=line.prefix))) as producer:
        producer.connect()
        with monkeypatch.context() as patch:
            patch.setattr(producer._requests, "timeout_ms", 500)
            patch.setattr("kafka.producer.transaction_manager.EndTxnHandler.handle_response", lambda *_: None)
            with pytest.raises(KafkaTimeoutError, match="coordinator"):
                producer.commit([verdict("unanswered")])
        producer.commit([verdict("next")])
    assert list(line.verdicts(2)) == ["unanswered", "next"]


def test_send_names_what_it_cannot_send_and_sends_the_rest(line, command, tmp_path):
    line.limit_size("frames", 100_000)
    manifest = write_manifest(tmp_path, [(bytes(size), "gear") for size in [10, 200_000, 11 * 2**20] + [10] * 20])
    (tmp_path / "0.jpg").unlink()
    result = command("wood-monitor", "send", manifest, *line.flags)
    assert result.status == 1
    assert all(part in result.err for part in ("not sending line 1", "send p1:", "send p2:", "sent 20 of 23"))
    assert line.record_count("frames") == 20


def test_send_takes_frames_alone_from_a_source_that_has_no_notes(line, command, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOD_NOTES", "false")
    assert command("wood-monitor", "send", write_manifest(tmp_path, [(b"pixels", None)]), *line.flags).status == 0
    assert (line.record_count("frames"), line.record_count("reports")) == (1, 0)


def test_a_cluster_that_caps_message_sizes_gets_topics_within_its_cap(stack, prefix, monkeypatch):
    create, asked = KafkaAdminClient.create_topics, []

    def under_a_policy(admin, topics):
        asked.extend(int(each["configs"]["max.message.bytes"]) // 2**20 for each in topics.values())
        if asked[-1] > 8:
            raise PolicyViolationError
        return create(admin, topics)

    monkeypatch.setattr(KafkaAdminClient, "create_topics", under_a_policy)
    ensure_topics(load_settings(kafka=stack.kafka_address, prefix=prefix), ["frames"])
    assert asked == [10, 8]


def test_one_poll_brings_a_bounded_number_of_bytes_however_well_they_compress(line):
    with KafkaProducer(bootstrap_servers=line.stack.kafka_address, compression_type="zstd") as producer:
        for _ in range(100):
            producer.send(f"{line.prefix}.reports", bytes(10**6), b"key")
    settings, sizes = load_settings(kafka=line.stack.kafka_address, prefix=line.prefix), []
    with closing(WholeTopicConsumer(settings, "reports")) as reports:
        reports.start_from(reports.describe().partitions, 0)
        eventually(lambda: sizes.append(len(reports.poll(1, 2000))) or sum(sizes) == 100)
    assert max(sizes) == 34


def test_two_processes_with_one_replica_id_end_with_an_error_that_says_so(line):
    settings = load_settings(kafka=line.stack.kafka_address, prefix=line.prefix, replica_id="twin")

    def take_turns(ours, theirs):
        for _ in range(5):
            ours.connect()
            theirs._producer = None
            theirs.connect().close()
            with suppress(KafkaError):
                ours.commit([verdict("fenced")])

    with pytest.raises(WoodError, match="another process uses it"):
        take_turns(TransactionalProducer(settings), TransactionalProducer(settings))
