"""What only a cluster of several brokers shows."""

import json
import signal
import time
from contextlib import closing

import pytest
from kafka import KafkaAdminClient

from chaos import WINDOW_S, Traffic
from checker import check
from cluster import local_cluster
from harness import eventually
from samples import belt_pairs, write_manifest
from wood_monitor.kafka.clients import new_admin
from wood_monitor.settings import load_settings

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(3) as servers:
        yield servers


def replication(command, line):
    result = command("wood-monitor", "doctor", *line.flags, "--redis", line.stack.redis_url, "--json")
    return {each["result"] for each in json.loads(result.out) if each["check"] == "replication"}


def test_the_topics_that_we_create_are_replicated(cluster, command, tmp_path):
    flags = "--kafka", cluster.kafka_address, "--prefix", "made"
    assert command("wood-monitor", "send", write_manifest(tmp_path, belt_pairs(1, seed=0)), *flags).status == 0
    with closing(KafkaAdminClient(bootstrap_servers=cluster.kafka_address.split(","))) as admin:
        (topic,) = admin.describe_topics(["made.frames"])
    assert [len(each["replica_nodes"]) for each in topic["partitions"]] == [3, 3, 3]


def test_a_broker_of_the_cluster_that_never_answers_stops_no_start(cluster, line_on):
    settings = load_settings(prefix=line_on(cluster, replicas=3).prefix, **cluster.through_proxies)
    cluster.proxies[1].is_black_hole = True
    try:
        for _ in range(8):  # The client picks a broker at random.
            with closing(new_admin(settings)) as admin:
                assert settings.topics["frames"] in admin.list_topics()
    finally:
        cluster.proxies[1].is_black_hole = False


def test_a_partition_without_a_leader_is_announced_and_waited_for(cluster, line_on, command):
    line = line_on(cluster)
    daemon = line.start(stall_timeout_s=100).wait_until_ready()
    assert replication(command, line) == {"warning"}
    (frames,) = line.admin.describe_topics([f"{line.prefix}.frames"])
    node = frames["partitions"][0]["leader_id"]
    cluster.children.stop(cluster.brokers[node])
    try:
        eventually(lambda: daemon.child.check_running() or daemon.events("problem_started"))
        assert "failed" in replication(command, line)
    finally:
        cluster.start_broker(node)
    line.reconnect()
    line.pairs("after", belt_pairs(9, seed=0))
    assert None not in {each["score"] for each in line.verdicts(9).values()}


def test_a_frozen_broker_unpairs_no_frame_of_a_producer_on_its_defaults(cluster, line_on):
    line = line_on(cluster, replicas=3)
    line.start().wait_until_ready()
    (reports,) = line.admin.describe_topics([f"{line.prefix}.reports"])
    process, traffic = cluster.brokers[reports["partitions"][0]["leader_id"]].process, Traffic(line, rate=20, seed=0)
    traffic.faulty, traffic.options = False, {}
    traffic.start()
    time.sleep(6)
    process.send_signal(signal.SIGSTOP)
    time.sleep(70)
    process.send_signal(signal.SIGCONT)
    traffic.running = False
    traffic.join()
    line.read("verdicts", traffic.frames)
    _, wrong = check(cluster.kafka_address, line.prefix, WINDOW_S)
    assert [wrong[name] for name in ("lost", "doubled", "falsely unpaired")] == [0, 0, 0]
