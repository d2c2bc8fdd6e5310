"""Input as other people's producers write it."""

import json
import time

import confluent_kafka
import pytest

from harness import eventually
from samples import belt_pairs, yard_pairs
from wood_monitor.kafka.history import open_history
from wood_monitor.kafka.label_log import read_decisions
from wood_monitor.messages import Position
from wood_monitor.settings import load_settings

((IMAGE, TEXT),) = belt_pairs(1, seed=0)
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")


def test_two_clients_with_their_own_partitioners_and_every_codec_all_pair(line):
    line.start()
    for codec in CODECS:
        other = confluent_kafka.Producer({"bootstrap.servers": line.stack.kafka_address, "compression.type": codec})
        for number in range(8):
            other.produce(f"{line.prefix}.frames", IMAGE + bytes(5000), f"{codec}-frame-{number}")
            other.produce(f"{line.prefix}.reports", TEXT + " " * 500, f"{codec}-report-{number}")
        assert other.flush(30) == 0
        for number in range(8):
            line.report(f"{codec}-frame-{number}", TEXT)
            line.frame(f"{codec}-report-{number}", IMAGE)
    scores = [verdict["score"] for verdict in line.verdicts(80).values()]
    assert scores == pytest.approx([scores[0] or 0] * 80, abs=0.01)


def test_a_window_of_hours_with_shared_corrected_and_wrongly_stamped_records(line):
    def stamp(hours):
        return {"timestamp_ms": round(1000 * (time.time() + 3600 * hours)), "partition": 0}

    for role in ("frames", "reports"):  # Brokers before 4.0 took any timestamp.
        line.configure(role, "message.timestamp.after.max.ms", 2**62)
    line.report("lot", "first", **stamp(-9))
    line.frame("lot", IMAGE, **stamp(-8))
    line.report("from the future", TEXT, **stamp(10**5))
    line.frame("from the future", IMAGE, **stamp(10**5))
    line.frame("lot", IMAGE, **stamp(-7))
    line.report("lot", "corrected", **stamp(-6.5))
    line.frame("lot", IMAGE, **stamp(-6))
    line.frame("orphan", IMAGE, **stamp(-5))
    line.frame("slow", IMAGE, **stamp(-2))
    line.start(join_window_s=3 * 3600, order_wait_s=5)
    line.read("verdicts", 5)
    line.report("slow", TEXT, partition=0)
    reports = {v["frame"]["offset"]: v["report"] and v["report"]["offset"] for v in line.read("verdicts", 6)}
    assert reports == {0: 0, 1: 1, 2: 0, 3: 2, 4: None, 5: 3}


def test_a_frame_by_uri_scores_as_its_bytes_do(line, tmp_path):
    (tmp_path / "a.jpg").write_bytes(IMAGE)
    line.start(image_roots=tmp_path)
    uris = [f"file://{tmp_path}/a.jpg"] * 20 + ["absent.jpg", "../a.jpg"]
    ids = line.pairs("uri", [(json.dumps({"image_uri": uri}).encode(), TEXT) for uri in uris])
    line.pairs("bytes", [(IMAGE, TEXT)])
    verdicts = line.verdicts(23)
    assert [verdicts[name]["score"] for name in ids[:20]] == pytest.approx(
        [verdicts["bytes-0"]["score"]] * 20, abs=0.01
    )
    assert [verdicts[name]["reason"] for name in ids[20:]] == ["missing_image", "image_not_allowed"]


def test_a_note_stands_for_days_and_across_a_restart_until_it_is_replaced(line):
    def days_ago(days):
        return {"timestamp_ms": round(1000 * (time.time() - 86_400 * days)), "partition": 0}

    line.report("stale", TEXT, **days_ago(5))
    line.report("cam", "replaced", **days_ago(3))
    line.report("cam", TEXT, **days_ago(2))
    for count in (1, 2):
        daemon = line.start(report_lifetime_s=4 * 86_400, session_timeout_s=4)
        line.frame("cam", IMAGE)
        line.read("verdicts", count)
        daemon.kill()
    line.start(report_lifetime_s=4 * 86_400, join_window_s=3)
    line.report("cam", "the next lot", partition=0)
    line.frame("cam", IMAGE)
    line.frame("stale", IMAGE)
    assert [each["report"] and each["report"]["offset"] for each in line.read("verdicts", 4)] == [2, 2, 3, None]


def test_frames_that_share_a_key_are_told_apart_in_examples_status_label_and_explain(
    line, command, tmp_path, monkeypatch
):
    line.start()
    line.report("lot", (pairs := yard_pairs(70, seed=0))[0][1])
    for image, _ in pairs:
        line.frame("lot", image)
    alert, flags = line.read("alerts", 1)[0], [*line.flags, "--redis", line.stack.redis_url]
    line.read("verdicts", 70)
    positions = [Position(**each) for each in alert["example_frames"]]
    assert (alert["example_ids"], len(set(positions))) == (["lot"] * 5, 5)
    monkeypatch.setenv("COLUMNS", "300")
    eventually(lambda: str(positions[-1]) in command("wood-monitor", "status", *flags).out)
    command("wood-monitor", "label", str(positions[0]), str(positions[2]), "ood", *flags)
    with open_history(settings := load_settings(kafka=line.stack.kafka_address, prefix=line.prefix)) as history:
        assert [each.frame for each in read_decisions(history, settings)] == [positions[0], positions[2]]
    flags += ["--model", line.model, "--out", tmp_path / "why.png", "--json"]
    explained = json.loads(command("wood-monitor", "explain", str(positions[1]), *flags).out)
    assert Position(**explained["verdict"]["frame"]) == positions[1]
