"""Redis with a replica, with Sentinel, and as a Cluster."""

import os
import signal
from contextlib import closing

import pytest
import redis

from harness import eventually
from proxy import Proxy
from wood_monitor import redis_client
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.errors import WoodError
from wood_monitor.local.children import Children, free_port
from wood_monitor.local.programs import provide_programs
from wood_monitor.settings import load_settings


@pytest.fixture
def start_redis():
    with Children() as children:

        def start(*lines, flags=()):
            port = free_port()
            (children.folder / f"{port}.conf").write_text(
                "\n".join([f"port {port}", "bind 127.0.0.1", f"dir {children.folder}", *lines, ""])
            )
            child = children.start(str(port), [provide_programs().redis, children.folder / f"{port}.conf", *flags])
            client = redis.Redis("127.0.0.1", port)
            eventually(lambda: child.check_running() or "ing mode=" in child.log.read_text())
            return port, client

        yield start


@pytest.mark.parametrize("way", ["one name", "sentinel"])
def test_an_incident_reaches_status_after_a_failover_that_leaves_connections_open(site, command, start_redis, way):
    line = site.line
    first, primary = start_redis('save ""', "repl-diskless-sync-delay 0")
    second, standby = start_redis('save ""', f"replicaof 127.0.0.1 {first}")
    eventually(lambda: standby.info("replication")["master_link_status"] == "up")
    with closing(Proxy(first)) as name:
        settings = {"redis": f"redis://127.0.0.1:{name.port}"}
        if way == "sentinel":
            port, sentinel = start_redis(f"sentinel monitor wood 127.0.0.1 {first} 1", flags=["--sentinel"])
            eventually(
                lambda: [each for each in sentinel.sentinel_slaves("wood") if each["master-link-status"] == "ok"]
            )
            settings = {"redis_sentinels": f"127.0.0.1:{port}", "redis_sentinel_service": "wood"}
        line.start(**settings)
        site.judge(3, b="normal")
        eventually(lambda: standby.exists(f"{line.prefix}:v1:state:b"))
        if way == "sentinel":
            sentinel.sentinel_failover("wood")
            eventually(lambda: sentinel.sentinel_get_master_addr_by_name("wood", return_responses=True)[1] == second)
        else:
            standby.replicaof("NO", "ONE")
        primary.replicaof("127.0.0.1", second)
        name.target = second
        site.judge(10, a="covered")
        incident_id, _ = site.incidents("firing", 1)["a"]
        flags = "--redis", f"redis://127.0.0.1:{second}", "--prefix", line.prefix, "--json"
        eventually(lambda: incident_id in command("wood-monitor", "status", *flags).out)


def test_a_cluster_is_refused_by_name_and_a_replica_fails_the_doctor(line, start_redis, command):
    cluster, _ = start_redis("cluster-enabled yes", f"cluster-port {free_port()}")
    result = command("wood-monitor", "status", "--redis", f"redis://127.0.0.1:{cluster}")
    assert (result.status, "Redis Cluster is not supported" in result.err) == (1, True)
    replica, _ = start_redis(f"replicaof 127.0.0.1 {line.stack.redis_url.rpartition(':')[2]}")
    result = command("wood-monitor", "doctor", *line.flags, "--redis", f"redis://127.0.0.1:{replica}", "--json")
    assert (result.status, "read only replica" in result.out) == (1, True)


def test_a_write_that_times_out_is_made_once_and_a_lease_that_it_took_is_still_ours(start_redis, monkeypatch):
    port, plain = start_redis()
    monkeypatch.setattr(redis_client, "TIMEOUT_S", 0.3)
    client = redis_client.connect(settings := load_settings(redis=f"redis://127.0.0.1:{port}"))
    outbox, pid = Outbox(client, settings), plain.info()["process_id"]
    plain.rpush(redis_client.Keys(settings).unsent_alerts("webhook"), "an alert")

    def while_paused(call):
        client.ping()
        os.kill(pid, signal.SIGSTOP)
        with pytest.raises(redis.TimeoutError):
            call()
        os.kill(pid, signal.SIGCONT)

    while_paused(lambda: client.incr("count"))
    assert eventually(lambda: plain.get("count")) == b"1"
    monkeypatch.setattr(outbox, "owed", lambda _: 1)
    while_paused(lambda: outbox.deliver("webhook", print, 1))
    eventually(lambda: plain.keys("*:lease"))
    assert (Outbox(client, settings).deliver("webhook", print, 1), outbox.deliver("webhook", print, 1)) == (False, True)


def test_a_cluster_that_hides_what_it_is_is_refused_too(start_redis):
    port, plain = start_redis("cluster-enabled yes", f"cluster-port {free_port()}")
    plain.execute_command("CLUSTER ADDSLOTS", *range(2**14))
    eventually(lambda: b"cluster_state:ok" in plain.execute_command("CLUSTER", "INFO"))
    plain.execute_command("ACL SETUSER default -info")
    with pytest.raises(WoodError, match="nor any sharding"):
        redis_client.connect(load_settings(redis=f"redis://127.0.0.1:{port}"))


def test_sentinels_may_ask_for_a_user(start_redis):
    primary, _ = start_redis()
    users = "user default off", "user watcher on >secret +@all"
    port, _ = start_redis(f"sentinel monitor mymaster 127.0.0.1 {primary} 1", *users, flags=["--sentinel"])
    login = {"redis_sentinel_username": "watcher", "redis_sentinel_password": "secret"}
    assert redis_client.connect(load_settings(redis_sentinels=f"127.0.0.1:{port}", **login)).ping()
