"""The daemon's main job, on real Kafka and Redis."""

import base64
import json
import subprocess
import sys
import time

import pytest
from kafka import KafkaProducer

from harness import eventually
from samples import belt_pairs, write_manifest, yard_pairs
from wood_monitor.local.children import free_port

((IMAGE, TEXT),) = belt_pairs(1, seed=0)


def test_sent_pairs_get_the_verdicts_that_score_gives(line, command, tmp_path):
    pairs = yard_pairs(20, seed=6) + belt_pairs(30, seed=6)  # The yards come first, so the source has no fixed view.
    manifest = write_manifest(tmp_path, pairs)
    assert command("wood-monitor", "score", manifest, "--model", line.model, "--out", tmp_path / "v.jsonl").status == 0
    assert command("wood-monitor", "send", manifest, *line.flags).status == 0
    line.forks = False  # So that one test has the interpreter's own start and exit.
    daemon = line.start(log_level="debug")
    streamed = line.verdicts(50)

    for expected in map(json.loads, (tmp_path / "v.jsonl").read_text().splitlines()):
        verdict = streamed[expected["id"]]
        assert verdict["factors"] == pytest.approx(expected.pop("factors"), abs=0.01)
        assert verdict["region"] == expected.pop("region")
        assert (verdict["diagnosis"], verdict["checked"]) == (expected.pop("diagnosis"), expected.pop("checked"))
        del expected["frame"], expected["report"], expected["time"], expected["view"]
        assert {name: verdict[name] for name in expected} == pytest.approx(expected, abs=0.01)
        assert verdict["frame"]["topic"] == f"{line.prefix}.frames"
        assert verdict["report"]["topic"] == f"{line.prefix}.reports"

    tailed = command("wood-monitor", "tail", *line.flags, "--only", "verdicts", "--from-start", "--no-follow", "--json")
    assert list(map(json.loads, tailed.out.splitlines())) == list(streamed.values())
    assert len(command("wood-monitor", "tail", *line.flags, "--count", 3).out.splitlines()) == 3

    ok_count = sum(verdict["status"] == "ok" for verdict in streamed.values())
    assert f'wood_verdicts_total{{reason="",status="ok"}} {ok_count}.0' in daemon.get("/metrics")[1]
    assert daemon.get("/healthz")[0] == 200
    assert daemon.stop() == 0
    assert daemon.events()[-1]["event"] == "stopped"
    assert not [text for _, text in pairs if text in daemon.child.log.read_text()]


def test_every_kind_of_frame_gets_its_one_verdict(line):
    line.start(join_window_s=5).wait_until_ready()
    good = line.pairs("good", belt_pairs(29, seed=7))
    line.pairs("bad", [(b"", TEXT), (IMAGE[:2000], TEXT), (b"<html></html>", TEXT)])
    line.pairs("latin", [(IMAGE, b"Gr\xf6\xdfe")])
    line.frame("late", IMAGE, "second")
    line.frame("alone", IMAGE)
    line.frame("inline", json.dumps({"image": base64.b64encode(IMAGE).decode(), "text": TEXT}).encode(), "third")
    time.sleep(1.5)
    line.report("late", TEXT)

    verdicts = line.verdicts(36)
    assert {verdicts[name]["status"] for name in good} <= {"ok", "ood"}
    assert verdicts["late"]["score"] == pytest.approx(verdicts["inline"]["score"], abs=0.01)
    assert {name: (v["status"], v["reason"]) for name, v in verdicts.items() if v["score"] is None} == {
        "bad-0": ("rejected", "empty_image"),
        "bad-1": ("rejected", "damaged_image"),
        "bad-2": ("rejected", "not_an_image"),
        "latin-0": ("rejected", "unreadable_report"),
        "alone": ("unpaired", None),
    }
    assert {letter["cause"]: letter["position"] for letter in line.read("dead-letters", 4)} == {
        "empty_image": verdicts["bad-0"]["frame"],
        "damaged_image": verdicts["bad-1"]["frame"],
        "not_an_image": verdicts["bad-2"]["frame"],
        "not_utf8": verdicts["latin-0"]["report"],
    }


def test_an_old_backlog_pairs_under_a_tight_memory_budget(line):
    hours_ago = round(1000 * (time.time() - 5 * 3600))
    for number in range(90):
        stamp = hours_ago + 20_000 * number
        line.frame(f"n{number}", IMAGE, timestamp_ms=stamp)
        if number % 30:
            line.report(f"n{number}", TEXT, timestamp_ms=stamp + 1000)
    line.start(max_waiting_bytes=1)
    assert {name for name, verdict in line.verdicts(90).items() if verdict["score"] is None} == {"n0", "n30", "n60"}


def test_a_report_in_a_slow_upstream_transaction_is_awaited_and_an_aborted_one_ignored(line):
    line.start(join_window_s=1).wait_until_ready()
    with KafkaProducer(bootstrap_servers=line.stack.kafka_address, transactional_id=line.prefix) as upstream:
        upstream.init_transactions()
        for name, end in {"slow": upstream.commit_transaction, "aborted": upstream.abort_transaction}.items():
            upstream.begin_transaction()
            upstream.send(f"{line.prefix}.reports", TEXT.encode(), name.encode()).get()
            line.frame(name, IMAGE)
            time.sleep(4)
            end()
    verdicts = line.verdicts(2)
    assert verdicts["slow"]["score"] is not None
    assert verdicts["aborted"]["status"] == "unpaired"


@pytest.mark.parametrize(
    "hanging", ["wood_monitor.daemon.worker.Worker._score", "kafka.KafkaProducer.commit_transaction"]
)
def test_a_hung_batch_or_commit_fails_the_probe_and_ends_the_process(line, hanging):
    prelude = f"import time, unittest.mock\nunittest.mock.patch('{hanging}', lambda *_: time.sleep(999)).start()"
    daemon = line.start(prelude, stall_timeout_s=6).wait_until_ready()
    line.pairs("stuck", [(IMAGE, TEXT)])
    eventually(lambda: daemon.get("/healthz")[0] == 503)
    assert daemon.child.process.wait(60) == 3
    assert daemon.events()[-1]["event"] == "hung"


def test_numpy_starts_no_threads_beside_the_encoders(line):
    prelude = """
import threadpoolctl
from wood_monitor.daemon.loop import Loop, log
threadpoolctl.threadpool_limits(2, "blas")
def tell(*_):
    pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    log.info("blas", threads=max(pool["num_threads"] for pool in pools))
Loop.run = tell
"""
    daemon = line.start(prelude)
    assert daemon.child.process.wait(60) == 0
    assert [event["threads"] for event in daemon.events("blas")] == [1]


def test_a_batch_slower_than_the_groups_timeouts_loses_no_partition(line):
    prelude = """
import time, kafka
from wood_monitor.daemon.worker import Worker
kafka.KafkaConsumer.DEFAULT_CONFIG["max_poll_interval_ms"] = 4000
score = Worker._score
Worker._score = lambda *arguments: time.sleep(6) or score(*arguments)
"""
    ids = line.pairs("slow", belt_pairs(8, seed=0))
    daemon = line.start(prelude, session_timeout_s=4)
    assert sorted(line.verdicts(8)) == ids
    assert len(daemon.events("ready")) == 1


def test_a_refused_verdict_is_logged_and_no_offset_passes_it(line):
    line.limit_size("verdicts", 100)
    ids = line.pairs("held", belt_pairs(5, seed=0))
    daemon = line.start()
    assert "MessageSizeTooLarge" in eventually(lambda: daemon.events("kafka_failed"))[0]["error"]
    assert line.read("verdicts") == []
    line.limit_size("verdicts", 1_000_000)
    assert sorted(line.verdicts(5)) == ids


def test_a_topic_that_takes_only_a_few_verdicts_at_once_gets_them_all(line):
    line.limit_size("verdicts", 2000)
    ids = line.pairs("small", belt_pairs(40, seed=0))
    daemon = line.start()
    assert sorted(line.verdicts(40)) == sorted(ids)
    assert daemon.events("kafka_failed") == []


@pytest.mark.long
def test_pairs_that_producers_held_through_a_broker_outage_still_pair(line):
    line.start().wait_until_ready()
    line.pairs("before", [(IMAGE, TEXT)] * 20)
    line.verdicts(20)
    line.frame("frame first", IMAGE)
    line.report("report first", TEXT)
    during_outage = round(1000 * time.time())
    line.stack.children.stop(line.stack.kafka)
    time.sleep(27)
    line.stack.start_kafka()
    line.reconnect()
    line.pairs("from a quicker producer", [(IMAGE, TEXT)] * 80)
    time.sleep(1)
    line.report("frame first", TEXT, timestamp_ms=during_outage)
    line.frame("report first", IMAGE, timestamp_ms=during_outage)
    assert None not in {verdict["score"] for verdict in line.verdicts(102).values()}


def test_off_loopback_and_without_a_token_it_serves_only_probes_and_metrics_and_says_so(line):
    daemon = line.start(http_host="0.0.0.0", http_token="").wait_until_ready()
    assert [daemon.get(path)[0] for path in ("/", "/incidents", "/healthz", "/metrics")] == [403, 403, 200, 200]
    assert len(daemon.events("console_closed")) == 1


def test_a_replica_that_starts_just_after_an_outage_waits_for_the_producers_too(line):
    long_ago = round(1000 * (time.time() - 60))
    line.frame("frame first", IMAGE, timestamp_ms=long_ago)
    line.report("report first", TEXT, timestamp_ms=long_ago)
    line.stack.children.stop(line.stack.kafka)
    line.stack.start_kafka()
    line.reconnect()
    line.start().wait_until_ready()
    time.sleep(3)
    line.report("frame first", TEXT, timestamp_ms=long_ago)
    line.frame("report first", IMAGE, timestamp_ms=long_ago)
    assert None not in {verdict["score"] for verdict in line.verdicts(2).values()}


@pytest.mark.parametrize(
    ("flag", "address", "message"),
    [
        ("--kafka", "127.0.0.1:{}", "error: cannot reach Kafka at 127.0.0.1:"),
        ("--redis", "redis://:hunter2@127.0.0.1:{}", "error: cannot reach Redis"),
        ("--redis", "127.0.0.1:{}", "error: bad setting: redis"),
    ],
)
def test_an_unreachable_server_is_one_line_and_a_failure(line, monkeypatch, flag, address, message):
    monkeypatch.setenv("WOOD_CONNECT_TIMEOUT_S", "2")
    arguments = ["run", "--model", line.model, *line.flags, flag, address.format(free_port())]
    result = subprocess.run([sys.executable, "-m", "wood_monitor", *arguments], capture_output=True, text=True)
    (only_line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert only_line.startswith(message)
    assert "hunter2" not in only_line
