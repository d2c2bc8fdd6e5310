"""A single-node Apache Kafka and a Redis, on loopback, with data that is kept or thrown away."""

import base64
import os
import socket
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from wood_monitor import redis_client
from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.kafka.producer import TransactionalProducer
from wood_monitor.local.children import LOOPBACK, Child, Children, free_port
from wood_monitor.local.programs import Programs, provide_programs
from wood_monitor.settings import Settings

START_TIMEOUT_S = 120
KEPT_PROPERTIES = {
    # With no other broker to recover from, a power cut would leave the topics at different points in time.
    "log.flush.interval.messages": 1,
    # Only closed segments are deleted or compacted, so these keep the folder near its cap.
    "log.retention.check.interval.ms": 10_000,
    "log.initial.task.delay.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
    "log.index.size.max.bytes": 2**20,
    "offsets.topic.segment.bytes": 2**23,
    "transaction.state.log.segment.bytes": 2**23,
    "metadata.log.segment.bytes": 2**23,
    "metadata.max.retention.bytes": 2**24,
}


class Stack:
    """Starts a Kafka broker and a Redis as child processes, and waits until both are ready."""

    _kept: Path | None = None

    def __init__(
        self,
        children: Children,
        programs: Programs,
        kafka_port: int,
        redis_port: int,
        overrides: Mapping[str, object],
        kept: Path | None,
    ) -> None:
        self.children, self._kept = children, kept
        self.kafka_address = f"{LOOPBACK}:{kafka_port}"
        self.redis_url = f"redis://{LOOPBACK}:{redis_port}"
        self._programs = programs
        self._kafka_port = kafka_port
        self._redis_port = redis_port
        self._properties = children.folder / "kafka.properties"
        logs, overrides = (kept or children.folder) / "kafka", {**(KEPT_PROPERTIES if kept else {}), **overrides}
        self._properties.write_text(_kafka_properties(self.kafka_address, logs, overrides))
        if not (logs / "meta.properties").exists():
            self._format_kafka()
        self.start_redis()
        self.start_kafka()

    def start_redis(self) -> Child:
        """Start Redis, and wait until it answers."""
        (folder := self._kept / "redis" if self._kept else self.children.folder).mkdir(exist_ok=True)
        options = f"--bind {LOOPBACK} --port {self._redis_port} --loglevel warning".split()
        options += ["--save", "", "--appendonly", "yes" if self._kept else "no", "--dir", str(folder)]
        self.redis = self.children.start("Redis", [self._programs.redis, *options])
        _wait_for_port(self.redis, self._redis_port)
        while self._is_loading():
            self.redis.check_running()
            time.sleep(0.1)
        return self.redis

    def start_kafka(self) -> Child:
        """Start the broker, and wait until it can run transactions."""
        self.kafka = self.children.start("Kafka", [*self._java(), "kafka.Kafka", self._properties])
        _wait_for_port(self.kafka, self._kafka_port)
        # The port opens before the broker can run transactions, whose topic is made on first use.
        settings = self.client_settings()
        try:
            with clients.explained(settings):
                clients.close_producer(TransactionalProducer(settings).connect())
        except WoodError as error:
            self.children.stop(self.kafka, force=True)
            raise self.kafka.failure(f"did not become ready at {self.kafka_address}") from error
        return self.kafka

    def check_running(self) -> None:
        """Raise WoodError if either server has stopped."""
        self.kafka.check_running()
        self.redis.check_running()

    def wait_for_failure(self) -> None:
        """Block until a server stops, and then raise WoodError."""
        while True:
            self.check_running()
            time.sleep(0.5)

    def _is_loading(self) -> bool:
        with redis_client.new_client(self.client_settings()) as client:
            state: Any = client.info("persistence")
        return bool(state["loading"])

    def client_settings(self) -> Settings:
        """Built without validation so that no WOOD_* variable is read."""
        return Settings.model_construct(
            kafka=self.kafka_address, redis=SecretStr(self.redis_url), connect_timeout_s=START_TIMEOUT_S
        )

    def _format_kafka(self) -> None:
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        options = ["format", f"--cluster-id={cluster_id}", f"--config={self._properties}"]
        formatter = self.children.start("Kafka's formatter", [*self._java(), "kafka.tools.StorageTool", *options])
        if status := self.children.wait(formatter):
            raise formatter.failure(f"failed with status {status}")

    def _java(self) -> list[str]:
        return [
            self._programs.java,
            "-Xms96m",  # From a larger start, the heap would fill with garbage for hours before it is first collected.
            "-Xmx512m",
            # A quick start and little background work matter more here than peak speed.
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            # These two keep the JVM's own files out of the system's temporary folder.
            "-XX:-UsePerfData",
            f"-Djava.io.tmpdir={self.children.folder}",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            f"--class-path={self._programs.kafka_jars / '*'}",
        ]


@contextmanager
def local_stack(
    kafka_port: int | None = None,
    redis_port: int | None = None,
    kafka_properties: Mapping[str, object] | None = None,
    kept: Path | None = None,
) -> Iterator[Stack]:
    """Run Kafka and Redis for the length of the `with` block. Their data is then deleted, unless it is `kept`.

    Ports that are not given are chosen from the free ones.
    """
    for port in filter(None, (kafka_port, redis_port)):
        try:
            socket.create_server((LOOPBACK, port)).close()
        except OSError as error:
            raise WoodError(
                f"cannot listen on port {port} ({os.strerror(error.errno or 0)}); is a stack running?"
            ) from error
    programs = provide_programs()
    with Children(is_gentle=bool(kept)) as children:
        yield Stack(
            children, programs, kafka_port or free_port(), redis_port or free_port(), kafka_properties or {}, kept
        )


def _wait_for_port(child: Child, port: int) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < deadline:
        child.check_running()
        try:
            socket.create_connection((LOOPBACK, port), timeout=1).close()
            return
        except OSError:
            time.sleep(0.1)
    raise child.failure(f"did not start within {START_TIMEOUT_S} s")


def _kafka_properties(address: str, data: Path, overrides: Mapping[str, object]) -> str:
    controller = f"{LOOPBACK}:{free_port()}"
    properties = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://{address},CONTROLLER://{controller}",
        "advertised.listeners": f"PLAINTEXT://{address}",
        "log.dirs": data,
        "auto.create.topics.enable": "false",
        "message.max.bytes": 10 * 2**20,
        # The internal topics default to three replicas, which one node cannot give.
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "share.coordinator.state.topic.replication.factor": 1,
        "share.coordinator.state.topic.min.isr": 1,
        # Less waiting and less memory than a production cluster wants.
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
        "log.cleaner.dedupe.buffer.size": 16 * 2**20,
    }
    for name, value in overrides.items():  # Listeners are added, since the stack itself needs its own.
        properties[name] = f"{properties[name]},{value}" if name.endswith("listeners") else value
    return "".join(f"{name}={value}\n" for name, value in properties.items())
