"""Our use of kafka-python, against the real broker."""

import math
from contextlib import closing
from unittest.mock import Mock

import pytest
from kafka import TopicPartition
from kafka.errors import CommitFailedError, KafkaTimeoutError

from harness import eventually
from samples import write_manifest
from wood_monitor.kafka.consumers import GroupConsumer, WholeTopicConsumer
from wood_monitor.kafka.producer import TransactionalProducer
from wood_monitor.messages import Verdict
from wood_monitor.settings import load_settings
from wood_monitor.stream.offsets import Checkpoint


def verdict(name):
    return Verdict(id=name, source="cam", status="unpaired", model_version="v")


def assigned(reader, other_than=None):
    reader.poll(1, 1)
    return reader.assignment is not other_than and reader.assignment


def test_work_from_before_a_rebalance_is_fenced_and_leaves_no_trace(line):
    settings = load_settings(kafka=line.stack.kafka_address, prefix=line.prefix)
    with closing(GroupConsumer(settings)) as reader, closing(TransactionalProducer(settings)) as publisher:
        stale = eventually(lambda: assigned(reader))
        with closing(GroupConsumer(settings)) as newcomer:
            newcomer.poll(1, 1)
        current = eventually(lambda: assigned(reader, other_than=stale))
        with pytest.raises(CommitFailedError):
            publisher.commit([verdict("stale")], {0: Checkpoint(5, "")}, stale)
        publisher.commit([verdict("current")], {1: Checkpoint(7, "")}, current)

    assert list(line.verdicts(1)) == ["current"]
    offsets = line.admin.list_group_offsets(settings.group)[settings.group]
    assert {partition: at.offset for partition, at in offsets.items()} == {
        TopicPartition(settings.topics["frames"], 1): 7
    }


def test_a_send_that_times_out_fails_its_whole_transaction(line, monkeypatch):
    settings = load_settings(kafka=line.stack.kafka_address, prefix=line.prefix)
    with closing(TransactionalProducer(settings)) as publisher:
        producer, expired = publisher.connect(), Mock(get=Mock(side_effect=KafkaTimeoutError))
        send = producer.send
        monkeypatch.setattr(producer, "send", lambda *record: expired if record[2] == b"lost" else send(*record))
        with pytest.raises(KafkaTimeoutError):
            publisher.commit([verdict("beside it"), verdict("lost")])
        publisher.commit([verdict("next")])
    assert list(line.verdicts(1)) == ["next"]


def test_a_partition_that_comes_back_after_a_rebalance_is_read_again(line):
    settings = load_settings(kafka=line.stack.kafka_address, prefix=line.prefix)
    line.frame("uncommitted", b"image", partition=0)
    with closing(GroupConsumer(settings)) as reader:
        assignment = None
        for _ in range(2):
            assignment = eventually(lambda stale=assignment: assigned(reader, other_than=stale))
            reader.rewind_to_committed(assignment)
            reader.read_only([0])
            assert [record.key for record in eventually(lambda: reader.poll(1, 10), 30)] == [b"uncommitted"]
            with closing(GroupConsumer(settings)) as newcomer:
                newcomer.poll(1, 1)


def test_the_wait_for_producers_counts_from_the_brokers_answer(line, monkeypatch):
    settings = load_settings(kafka=line.stack.kafka_address, prefix=line.prefix, join_window_s=12)
    with closing(WholeTopicConsumer(settings, "reports")) as reader:

        def disorder_after_a_look_up(asked, answered):
            monkeypatch.setattr("wood_monitor.kafka.consumers.time", Mock(time=lambda: answered))
            reader.read_to_end(asked)
            return reader.disordered_from()

        look_ups = [(100, 100), (101, 120), (125, 125), (131, 131), (132, 132)]
        assert [disorder_after_a_look_up(*times) for times in look_ups] == [math.inf, 100, 100, 100, math.inf]


def test_send_names_what_it_cannot_send_and_sends_the_rest(line, command, tmp_path):
    line.limit_size("frames", 100_000)
    manifest = write_manifest(tmp_path, [(bytes(size), "gear") for size in [10, 200_000, 11 * 2**20] + [10] * 20])
    (tmp_path / "0.jpg").unlink()
    result = command("wood-monitor", "send", manifest, *line.flags)
    assert result.status == 1
    assert all(part in result.err for part in ("not sending line 1", "send p1:", "send p2:", "sent 20 of 23"))
    assert line.record_count("frames") == 20
