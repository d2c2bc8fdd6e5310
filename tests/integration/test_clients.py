"""Our use of kafka-python, against the real broker."""

from contextlib import closing
from unittest.mock import Mock

import pytest
from kafka.errors import KafkaTimeoutError

from samples import write_manifest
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
