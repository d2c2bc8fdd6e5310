"""No record and no side channel stops the verdicts, and what does is announced."""

import signal
import socket
import time
from contextlib import closing

import confluent_kafka
import pytest
from kafka.admin import ConfigResource

from harness import eventually
from proxy import Proxy
from receiver import Receiver
from samples import belt_pairs
from storm import DIES_OF_ONE_IMAGE, FATAL_IMAGE, FATAL_STATUS

((IMAGE, TEXT),) = belt_pairs(1, seed=0)
# A failure is then announced after 3 s, and a stall fails the probe after 9 s.
IMPATIENT = {"stall_timeout_s": 24}


@pytest.fixture
def receiver():
    with closing(Receiver()) as receiver:
        yield receiver


@pytest.fixture
def redis_proxy(stack):
    with closing(Proxy(int(stack.redis_url.rpartition(":")[2]))) as proxy:
        yield proxy


def test_odd_headers_timestamps_and_batches_on_either_topic_stop_nothing(line):
    options = {"compression.type": "zstd", "message.max.bytes": 10**9}
    producer = confluent_kafka.Producer({"bootstrap.servers": line.stack.kafka_address, **options})
    odd = {
        "before year 1": {"timestamp": -(10**14), "partition": 0},
        "Go's zero time": {"timestamp": -62135596800000, "partition": 1},
        "one": {"timestamp": 1},
        "Latin-1": {"headers": [(b"gr\xf6\xdfe", b"1")]},
        "many headers": {"headers": [("a", None)] * 5000},
        "k" * 10**5: {"headers": [("id", b"long key")]},
    }
    daemon = line.start()
    line.pairs("usual", [(IMAGE, TEXT)])
    line.verdicts(1)
    for key, record in odd.items():
        headers = [("source", key[:9].encode()), *record.pop("headers", [])]
        for role, value in (("reports", TEXT), ("frames", IMAGE)):
            producer.produce(f"{line.prefix}.{role}", value, key, headers=headers, **record)
    for role in ("frames", "reports"):
        producer.produce(f"{line.prefix}.{role}", bytes(70 * 2**20), "huge")
    assert producer.flush(60) == 0

    verdicts = line.verdicts(len(odd) + 2)
    assert {name: each["reason"] for name, each in verdicts.items() if each["score"] is None} == {
        "huge": "record_too_large"
    }
    assert [letter["cause"] for letter in line.read("dead-letters", 2)] == ["record_too_large"] * 2
    time.sleep(2)
    assert (line.read("alerts"), daemon.stop()) == ([], 0)


def test_a_frame_that_kills_the_process_is_set_aside_and_its_neighbours_are_scored(line):
    ids = line.pairs("frame", [(IMAGE, TEXT)] * 3 + [(FATAL_IMAGE, TEXT)] + [(IMAGE, TEXT)] * 3, partition=0)
    for _ in range(3):
        assert line.start(DIES_OF_ONE_IMAGE, session_timeout_s=1).child.process.wait(60) == FATAL_STATUS
    daemon = line.start(DIES_OF_ONE_IMAGE, session_timeout_s=1)
    assert [line.verdicts(7)[name]["score"] is not None for name in ids] == [True] * 3 + [False] + [True] * 3
    assert [(each["cause"], each["position"]["offset"]) for each in line.read("dead-letters", 1)] == [("crashed", 3)]
    assert len(daemon.events("frame_set_aside")) == 1


@pytest.mark.parametrize("trouble", ["frozen", "slow", "full"])
def test_verdicts_and_alerts_go_on_while_redis_is_in_trouble(site, redis_proxy, client, receiver, fleet, trouble):
    line, url = site.line, f"redis://127.0.0.1:{redis_proxy.port}"
    daemon = line.start(redis=url, webhook_url=receiver.url, **IMPATIENT)
    site.judge(1, a="normal")
    try:
        redis_proxy.delay_s = 1.5 * (trouble == "slow")
        client.config_set("maxmemory", int(trouble == "full"))
        if trouble == "frozen":
            line.stack.redis.process.send_signal(signal.SIGSTOP)
        eventually(lambda: receiver.problems("redis"), 30)
        assert {each["status"] for each in site.judge(10, a="covered")["a"]} == {"ood"}
        incident_id, cause = site.incidents("firing", 1)["a"]
        assert (cause, daemon.get("/healthz")[0], daemon.events("awaiting_producers")) == ("covered", 200, [])
    finally:
        line.stack.redis.process.send_signal(signal.SIGCONT)
        redis_proxy.delay_s = 0
        client.config_set("maxmemory", 0)
    eventually(lambda: [(each["incident_id"], each["frames"]) for each in fleet()["incidents"]] == [(incident_id, 10)])
    eventually(lambda: incident_id in (each["labels"]["incident_id"] for each in receiver.alerts))


def test_a_replica_that_has_run_before_starts_without_redis(line):
    line.pairs("first", [(IMAGE, TEXT)])
    daemon = line.start()
    line.verdicts(1)
    daemon.stop()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        line.start(redis=f"redis://127.0.0.1:{closed.getsockname()[1]}")
        line.pairs("second", [(IMAGE, TEXT)])
        assert line.verdicts(2)["second-0"]["score"] is not None


@pytest.mark.parametrize("trouble", ["gone", "refusing"])
def test_verdicts_go_on_without_the_side_topics_which_later_get_all_that_they_are_owed(line, receiver, trouble):
    side = ("alerts", "dead-letters")
    for daemon in [line.start(webhook_url=receiver.url, **IMPATIENT) for _ in range(2)]:
        daemon.wait_until_ready()
    for role in side:
        line.delete(role) if trouble == "gone" else line.limit_size(role, 100)
    line.pairs("bad", [(b"not a picture", TEXT)] * 60)
    line.pairs("later", belt_pairs(20, seed=0), "another")
    line.verdicts(80, alone=True)
    eventually(lambda: receiver.problems("alerts") and receiver.problems("dead_letters"))
    for role in side:
        line.create(role) if trouble == "gone" else line.limit_size(role, 10**6)
    assert line.read("alerts", 1)[0]["reason"] == "rejected"
    assert len({str(each) for each in line.read("dead-letters", 60)}) == 60
    for kind in ("alerts", "dead_letters"):
        eventually(
            lambda kind=kind: receiver.problems(kind).count("resolved") == receiver.problems(kind).count("firing")
        )


def test_a_stall_reaches_the_probe_the_log_the_metric_status_and_the_webhook(line, receiver, command):
    line.limit_size("verdicts", 100)
    line.pairs("held", [(IMAGE, TEXT)])
    daemon = line.start(webhook_url=receiver.url, replica_id="first", **IMPATIENT)
    eventually(lambda: daemon.get("/healthz")[0] == 503, 40)
    assert 'wood_problem{kind="stalled"} 1.0' in daemon.get("/metrics")[1]
    assert {event["kind"] for event in daemon.events("problem_started")} - {"behind"} == {"stalled"}
    status = command("wood-monitor", "status", "--redis", line.stack.redis_url, "--prefix", line.prefix)
    assert "No frame is being judged" in status.out
    assert "No frame is being judged" in daemon.get("/")[1]
    line.limit_size("verdicts", 10**6)
    line.verdicts(1)
    eventually(lambda: receiver.problems("stalled") == ["firing", "resolved"])
    assert daemon.get("/healthz")[0] == 200


def test_more_traffic_than_can_be_scored_is_announced_everywhere_and_no_source_is_ok(
    site, receiver, monitor, fleet, tmp_path, monkeypatch
):
    prelude = f"""
import os, time
from wood_monitor.daemon.worker import Worker
score = Worker._score
Worker._score = lambda *arguments: time.sleep(os.path.exists({str(slow := tmp_path / "slow")!r})) or score(*arguments)
"""
    line, daemon = site.line, site.line.start(prelude, webhook_url=receiver.url, stall_timeout_s=60)
    daemon.wait_until_ready()
    for name in "ab":
        line.pairs(name, [site.cameras[name].shoot("normal")], name)
    eventually(lambda: [each["state"] for each in fleet()["sources"].values()] == ["ok", "ok"])
    slow.touch()
    line.pairs("flood", [site.cameras["a"].shoot("normal") for _ in range(500)], "a")

    eventually(lambda: receiver.problems("behind") and fleet()["problems"])
    assert [event["kind"] for event in daemon.events("problem_started")] == ["behind"]
    assert 'wood_problem{kind="behind"} 1.0' in daemon.get("/metrics")[1]
    monkeypatch.setenv("COLUMNS", "300")
    (code, probed), page, printed = daemon.get("/healthz"), daemon.get("/")[1], monitor("status").out
    assert (code, ["behind their frames" in each for each in (probed, page, printed)]) == (200, [True] * 3)
    assert [each["state"] for each in fleet()["sources"].values()] == ["unknown", "unknown"]

    slow.unlink()
    line.verdicts(502)
    eventually(lambda: receiver.problems("behind") == ["firing", "resolved"] and not fleet()["problems"])
    assert [each["state"] for each in fleet()["sources"].values()] == ["ok", "ok"]
    assert daemon.get("/healthz") == (200, "OK\n")
    assert 'wood_problem{kind="behind"} 0.0' in daemon.get("/metrics")[1]


def test_frames_that_wait_while_replica_after_replica_is_killed_are_announced(line, receiver):
    line.limit_size("verdicts", 100)
    line.pairs("held", [(IMAGE, TEXT)])
    deadline = time.monotonic() + 90
    while not receiver.problems("behind") and time.monotonic() < deadline:
        daemon = line.start(webhook_url=receiver.url, stall_timeout_s=120, session_timeout_s=4, replica_id="only")
        eventually(lambda daemon=daemon: daemon.events("ready"))
        time.sleep(6)  # Half of what its own clock needs.
        daemon.kill()
    assert receiver.problems("behind")[0] == "firing"


def test_a_frame_that_rightly_waits_long_for_its_report_is_no_stall(line):
    daemons = [line.start(stall_timeout_s=60).wait_until_ready() for _ in range(2)]
    line.pairs("first", belt_pairs(10, seed=0))
    line.verdicts(10)
    line.frame("patient", IMAGE)
    time.sleep(12)
    line.report("patient", TEXT)
    assert line.verdicts(11)["patient"]["report"]
    assert [daemon.events("problem_started") for daemon in daemons] == [[], []]


def test_a_replica_that_is_stopped_while_stalled_ends_its_problem(line, receiver):
    line.limit_size("verdicts", 100)
    line.pairs("held", [(IMAGE, TEXT)])
    daemon = line.start(webhook_url=receiver.url, **IMPATIENT)
    eventually(lambda: receiver.problems("stalled"))
    assert (daemon.stop(), receiver.problems("stalled")) == (0, ["firing", "resolved"])


def test_a_producers_open_transaction_holds_up_the_other_partitions_only_for_the_order_wait(line):
    options = {"transactional.id": line.prefix, "transaction.timeout.ms": 600_000}
    producer = confluent_kafka.Producer({"bootstrap.servers": line.stack.kafka_address, **options})
    daemon = line.start(order_wait_s=6, **IMPATIENT).wait_until_ready()
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(f"{line.prefix}.frames", b"{}", "slow", partition=0)
    producer.flush()
    line.pairs("behind it", [(IMAGE, TEXT)], partition=0)
    time.sleep(3)  # So that the next frames are clearly later than the point at which that partition stands.
    ids = line.pairs("beside it", belt_pairs(5, seed=0), partition=1)
    eventually(lambda: len(line.read("verdicts")) == 5, 6 + 10)  # And some seconds for a busy machine.
    assert list(line.verdicts(5)) == ids
    (stall,) = eventually(lambda: [each for each in daemon.events("problem_started") if each["kind"] == "stalled"])
    assert "in partition 0," in stall["summary"]

    producer.commit_transaction()
    assert line.verdicts(7)["behind it-0"]["score"] is not None
    eventually(lambda: "stalled" in (each["kind"] for each in daemon.events("problem_ended")))


def test_a_client_that_is_stuck_for_a_cause_that_nobody_foresaw_is_replaced(line):
    prelude = """
import time, kafka
poll, stuck = kafka.KafkaConsumer.poll, []
def stuck_poll(self, **options):
    if self.config["group_id"] and not stuck:
        stuck.append(self)
    return time.sleep(0.05) or {} if self in stuck else poll(self, **options)
kafka.KafkaConsumer.poll = stuck_poll
"""
    line.pairs("waiting", [(IMAGE, TEXT)])
    daemon = line.start(prelude, **IMPATIENT)
    line.verdicts(1)
    assert len(daemon.events("reconnecting")) == 1


def test_frames_that_retention_removed_raise_an_alert_with_their_count(line):
    line.pairs("judged", [(IMAGE, TEXT)] * 2, partition=0)
    daemon = line.start()
    line.verdicts(2)
    daemon.stop()
    line.pairs("expired", [(IMAGE, TEXT)] * 7, partition=0)
    line.expire("frames")
    daemon = line.start()
    (alert,) = line.read("alerts", 1)
    assert (alert["reason"], alert["frames"], alert["source"]) == ("lost", 7, f"{line.prefix}.frames")
    assert "wood_lost_frames_total 7.0" in daemon.get("/metrics")[1]


def test_observations_are_kept_through_any_stop_and_their_removal_raises_an_alert(line):
    line.pairs("judged", [(IMAGE, TEXT)] * 2)
    daemon, topic = line.start(), f"{line.prefix}.observations"
    line.verdicts(2)
    (configs,) = line.admin.describe_configs([ConfigResource("topic", topic)])["topic"].values()
    assert (configs["retention.ms"]["value"], configs["retention.bytes"]["value"]) == ("-1", str(2**30))
    daemon.stop()
    line.producer.send(topic, b"unread", partition=0).get()
    line.expire("observations")
    line.start()
    (alert,) = line.read("alerts", 1)
    assert (alert["reason"], alert["frames"], alert["diagnosis"]["cause"]) == ("lost", 0, "retention")
    line.pairs("later", [(IMAGE, TEXT)] * 2)
    line.verdicts(4)


def test_a_topic_that_is_recreated_under_a_paused_replica_is_judged_from_its_start(line):
    line.pairs("old", [(IMAGE, TEXT)] * 35, partition=0)
    daemon = line.start()
    line.verdicts(35)
    daemon.child.process.send_signal(signal.SIGSTOP)
    line.recreate("frames")
    line.pairs("new", belt_pairs(100, seed=0), partition=0)
    daemon.child.process.send_signal(signal.SIGCONT)
    line.verdicts(135)
    assert line.read("alerts", 1)[0]["diagnosis"]["cause"] == "topic_recreated"


@pytest.mark.parametrize("increases", [2, pytest.param(20, marks=pytest.mark.long)])
def test_partitions_may_be_added_to_both_topics_under_traffic(line, increases):
    daemon = line.start().wait_until_ready()
    for number in range(1, increases + 1):
        line.add_partitions("frames", 3 + number)
        line.add_partitions("reports", 2 + number)
        line.reconnect()
        line.report(f"{number}", "superseded", partition=0)
        line.report(f"{number}", TEXT, partition=1 + number)
        for partition in (0, 2 + number):
            line.frame(f"{number}", IMAGE, partition=partition)
        reports = [each["report"] for each in line.read("verdicts", 2 * number)[2 * number - 2 :]]
        assert [each["partition"] for each in reports] == [1 + number] * 2
    assert daemon.events("reconnecting") == []


@pytest.mark.long
def test_a_hundred_starts_all_reach_a_verdict(line):
    for number in range(100):
        daemon = line.start()
        line.pairs(str(number), [(IMAGE, TEXT)])
        line.verdicts(number + 1)
        assert (daemon.events("reconnecting"), daemon.stop()) == ([], 0)


def test_a_listed_broker_that_never_answers_does_not_stop_a_start(line):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        line.pairs("sent", [(IMAGE, TEXT)])
        line.start(kafka=f"127.0.0.1:{mute.getsockname()[1]},{line.stack.kafka_address}", connect_timeout_s=4)
        line.verdicts(1)
