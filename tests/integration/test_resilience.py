"""No record and no side channel stops the verdicts, and what does is announced."""

import json
import signal
import socket
import time
from contextlib import closing

import confluent_kafka
import pytest

from harness import eventually
from proxy import Proxy
from receiver import Receiver
from samples import belt_pairs, yard_pairs
from storm import DIES_OF_ONE_IMAGE, FATAL_IMAGE, FATAL_STATUS

((IMAGE, TEXT),) = belt_pairs(1, seed=0)
# A failure is then announced after 3 s, and a stall fails the probe after 9 s.
IMPATIENT = {"stall_timeout_s": 24}
RULE = {"alert_limit": 5, "alert_slack": 0.4}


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
    daemon = line.start(silent_after_s=3000)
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


@pytest.mark.parametrize("trouble", ["slow", "full"])
def test_verdicts_go_on_while_redis_is_in_trouble_and_its_incident_comes_afterwards(
    line, redis_proxy, client, receiver, trouble
):
    url = f"redis://127.0.0.1:{redis_proxy.port}"
    # A pause of half the window passes for an outage, and a busy machine makes short ones.
    daemon = line.start(redis=url, webhook_url=receiver.url, join_window_s=16, **RULE, **IMPATIENT).wait_until_ready()
    try:
        redis_proxy.delay_s = 1.5 * (trouble == "slow")
        client.config_set("maxmemory", int(trouble == "full"))
        eventually(lambda: receiver.problems("redis"), 30)
        line.pairs("foreign", yard_pairs(200, seed=0))
        assert "last_known" in {each["calibration"] for each in line.verdicts(200).values()}
        assert (daemon.get("/healthz")[0], daemon.events("awaiting_producers")) == (200, [])
    finally:
        redis_proxy.delay_s = 0
        client.config_set("maxmemory", 0)
    assert line.read("alerts", 1)[0]["state"] == "firing"
    eventually(lambda: json.loads(client.get(f"{line.prefix}:v1:source:cam"))["suspicion"]["frames"] == 200)


def test_a_replica_that_has_run_before_starts_without_redis(line):
    line.pairs("first", [(IMAGE, TEXT)])
    daemon = line.start()
    line.verdicts(1)
    daemon.stop()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        line.start(redis=f"redis://127.0.0.1:{closed.getsockname()[1]}")
        line.pairs("second", [(IMAGE, TEXT)])
        assert line.verdicts(2)["second-0"]["calibration"] == "last_known"


@pytest.mark.parametrize("trouble", ["gone", "refusing"])
def test_verdicts_go_on_without_the_side_topics_which_later_get_all_that_they_are_owed(line, receiver, trouble):
    side = ("alerts", "dead-letters")
    for daemon in [line.start(webhook_url=receiver.url, **RULE, **IMPATIENT) for _ in range(2)]:
        daemon.wait_until_ready()
    for role in side:
        line.delete(role) if trouble == "gone" else line.limit_size(role, 100)
    line.pairs("bad", [(b"not a picture", TEXT)] * 12)
    line.pairs("later", belt_pairs(20, seed=0), "another")
    line.verdicts(32, alone=True)
    eventually(lambda: receiver.problems("alerts") and receiver.problems("dead_letters"))
    for role in side:
        line.create(role) if trouble == "gone" else line.limit_size(role, 10**6)
    assert (line.read("alerts", 1)[0]["reason"], len({str(each) for each in line.read("dead-letters", 12)})) == (
        "rejected",
        12,
    )
    for kind in ("alerts", "dead_letters"):
        eventually(
            lambda kind=kind: receiver.problems(kind).count("resolved") == receiver.problems(kind).count("firing")
        )


def test_what_this_release_cannot_read_in_redis_stops_neither_verdicts_nor_alerts(line, client):
    client.rpush(f"{line.prefix}:v1:outbox", json.dumps({"type": "alert", "reason": "from a later release"}))
    client.set(f"{line.prefix}:v1:source:cam", "{damaged")
    line.start(**RULE)
    line.pairs("foreign", yard_pairs(20, seed=0))
    assert (len(line.verdicts(20)), line.read("alerts", 1)[0]["source"]) == (20, "cam")


def test_a_stall_reaches_the_probe_the_log_the_metric_status_and_the_webhook(line, receiver, command):
    line.limit_size("verdicts", 100)
    line.pairs("held", [(IMAGE, TEXT)])
    daemon = line.start(webhook_url=receiver.url, replica_id="first", **IMPATIENT)
    eventually(lambda: daemon.get("/healthz")[0] == 503, 40)
    assert 'wood_problem{kind="stalled"} 1.0' in daemon.get("/metrics")[1]
    assert [event["kind"] for event in daemon.events("problem_started")] == ["stalled"]
    status = command("wood-monitor", "status", "--redis", line.stack.redis_url, "--prefix", line.prefix)
    assert "No frame is being judged" in status.out
    assert "No frame is being judged" in daemon.get("/")[1]
    line.limit_size("verdicts", 10**6)
    line.verdicts(1)
    eventually(lambda: receiver.problems("stalled") == ["firing", "resolved"])
    assert daemon.get("/healthz")[0] == 200


def test_frames_that_wait_while_replica_after_replica_is_killed_are_announced(line, receiver):
    line.limit_size("verdicts", 100)
    line.pairs("held", [(IMAGE, TEXT)])
    deadline = time.monotonic() + 90
    while not receiver.problems("stalled") and time.monotonic() < deadline:
        daemon = line.start(webhook_url=receiver.url, stall_timeout_s=120)
        eventually(lambda daemon=daemon: daemon.events("started"))
        time.sleep(6)  # Half of what its own clock needs.
        daemon.kill()
    assert ", by any replica" in receiver.alerts[0]["annotations"]["summary"]


def test_a_frame_that_rightly_waits_long_for_its_report_is_no_stall(line):
    daemons = [line.start(join_window_s=600, stall_timeout_s=60).wait_until_ready() for _ in range(2)]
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


def test_a_producers_open_transaction_is_no_stall(line):
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": line.stack.kafka_address, "transactional.id": line.prefix}
    )
    daemon = line.start(stall_timeout_s=60).wait_until_ready()
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(f"{line.prefix}.frames", b"{}", "slow")
    producer.flush()
    time.sleep(9)
    producer.commit_transaction()
    assert (list(line.verdicts(1)), daemon.events("problem_started")) == (["slow"], [])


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
    line.expire_frames()
    daemon = line.start()
    (alert,) = line.read("alerts", 1)
    assert (alert["reason"], alert["frames"], alert["source"]) == ("lost", 7, f"{line.prefix}.frames")
    assert "wood_lost_frames_total 7.0" in daemon.get("/metrics")[1]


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
    daemon = line.start(join_window_s=20).wait_until_ready()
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
