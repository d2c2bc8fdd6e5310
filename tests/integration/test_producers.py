"""Input as other people's producers write it."""

import json
import time

import confluent_kafka
import pytest

from samples import belt_pairs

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
    line.start(join_window_s=3 * 3600)
    line.read("verdicts", 5)
    line.report("slow", TEXT, partition=0)
    reports = {v["frame"]["offset"]: v["report"] and v["report"]["offset"] for v in line.read("verdicts", 6)}
    assert reports == {0: 0, 1: 1, 2: 0, 3: 2, 4: None, 5: 3}


def test_a_frame_by_uri_scores_as_its_bytes_do(line, tmp_path):
    (tmp_path / "a.jpg").write_bytes(IMAGE)
    line.start(image_roots=tmp_path, batch_size=4)
    uris = [f"file://{tmp_path}/a.jpg"] * 20 + ["absent.jpg", "../a.jpg"]
    ids = line.pairs("uri", [(json.dumps({"image_uri": uri}).encode(), TEXT) for uri in uris])
    line.pairs("bytes", [(IMAGE, TEXT)])
    verdicts = line.verdicts(23)
    assert [verdicts[name]["score"] for name in ids[:20]] == pytest.approx(
        [verdicts["bytes-0"]["score"]] * 20, abs=0.01
    )
    assert [verdicts[name]["reason"] for name in ids[20:]] == ["missing_image", "image_not_allowed"]
