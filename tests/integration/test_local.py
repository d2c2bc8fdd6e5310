"""`stack` and `demo`, as whole processes."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
import redis
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource

from harness import eventually
from samples import belt_pairs, write_manifest
from wood_monitor.kafka import clients
from wood_monitor.local.children import free_port
from wood_monitor.settings import load_settings

MONITOR = [sys.executable, "-m", "wood_monitor"]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_free_port_is_given_out_once_and_a_server_can_take_it():
    ports = [free_port() for _ in range(400)]  # By chance alone, about ten would repeat.
    assert len(set(ports)) == 400
    with socket.create_server(("127.0.0.1", ports[0])) as server:
        assert server.getsockname()[1] == ports[0]


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_the_stack_serves_on_loopback_and_leaves_nothing_behind(tmp_path, stop, status):
    kafka_port, redis_port = free_port(), free_port()
    command = [*MONITOR, "stack", "--temporary", "--kafka-port", str(kafka_port), "--redis-port", str(redis_port)]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}, stdout=subprocess.PIPE) as stack:
        try:
            assert stack.stdout.readline().startswith(b"Ready")
            with KafkaAdminClient(bootstrap_servers=f"127.0.0.1:{kafka_port}") as admin:
                assert len(admin.describe_cluster()["brokers"]) == 1
            assert redis.Redis("127.0.0.1", redis_port).ping()
            children = psutil.Process(stack.pid).children(recursive=True)
            hosts = {connection.laddr.ip for child in children for connection in child.net_connections()}
            assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
            second = subprocess.run(command, capture_output=True, text=True)
            assert (second.returncode, f"cannot listen on port {kafka_port}" in second.stderr) == (1, True)
        finally:
            stack.send_signal(stop)
    assert stack.returncode == status
    assert eventually(lambda: all(map(is_gone, children)) and not any(tmp_path.iterdir()))


def test_the_stack_caps_its_frames_and_keeps_its_folder_to_itself(tmp_path, command):
    port = free_port()
    stack = [*MONITOR, "stack", "--data", tmp_path, "--kafka-port", str(port), "--redis-port", str(free_port())]
    with subprocess.Popen(stack, env=os.environ | {"WOOD_MAX_DISK_GB": "0.5"}, stdout=subprocess.PIPE) as running:
        try:
            assert running.stdout.readline().startswith(b"Ready")
            assert "another `watch` or `stack`" in command("wood-monitor", "stack", "--data", tmp_path).err
            assert "holds other files" in command("wood-monitor", "stack", "--data", tmp_path / "kafka").err
            settings = load_settings(kafka=f"127.0.0.1:{port}")
            clients.ensure_topics(settings, ["frames"])
            with closing(clients.new_producer(settings)) as producer:
                eventually(lambda: "100000000" in str(frames_configs(settings)))
                for _ in range(160):
                    producer.send("wood.frames", bytes(10**6), partition=0).get()
            eventually(lambda: 10**8 <= sum(each.stat().st_size for each in tmp_path.glob("*/*frames-0/*.log")) < 1.2e8)
        finally:
            running.terminate()


def frames_configs(settings):
    with closing(clients.new_admin(settings)) as admin:
        return admin.describe_configs([ConfigResource("topic", "wood.frames")])


def test_the_demo_runs_on_a_users_pairs_and_ignores_their_settings(tmp_path, small_backbone):
    manifest = write_manifest(tmp_path, belt_pairs(200, seed=10))
    command = [*MONITOR, "demo", "--data", manifest, "--backbone", small_backbone]
    environment = os.environ | {"WOOD_PREFIX": "production", "COLUMNS": "120"}
    result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    # A random backbone sees that the scene is strange, but not why. test_real_backbone.py checks the reason.
    assert "ALERT FIRING   camera-1: " in result.stdout
    assert "ALERT RESOLVED camera-1: " in result.stdout
    assert "Each of the 260 frames got one verdict." in result.stdout
