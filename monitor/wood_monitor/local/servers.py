"""A single-node Apache Kafka and a Redis, on loopback, with throw-away data."""

import base64
import os
import socket
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydantic import SecretStr

from wood_monitor import redis_client
from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.kafka.producer import TransactionalProducer
from wood_monitor.local.children import LOOPBACK, Child, Children, free_port
from wood_monitor.local.programs import Programs, provide_programs
from wood_monitor.settings import Settings

START_TIMEOUT_S = 120


class Stack:
    """Starts a Kafka broker and a Redis as child processes, and waits until both are ready."""

    def __init__(
        self, children: Children, programs: Programs, kafka_port: int, redis_port: int, overrides: Mapping[str, object]
    ) -> None:
        self.children = children
        self.kafka_address = f"{LOOPBACK}:{kafka_port}"
        self.redis_url = f"redis://{LOOPBACK}:{redis_port}"
        self._programs = programs
        self._kafka_port = kafka_port
        self._redis_port = redis_port
        self._properties = children.folder / "kafka.properties"
        self._properties.write_text(_kafka_properties(self.kafka_address, children.folder / "kafka", overrides))
        self._format_kafka()
        self.start_redis()
        self.start_kafka()

    def start_redis(self) -> None:
        """Start Redis with no snapshots, and wait until it answers."""
        options = [
            "--bind",
            LOOPBACK,
            "--port",
            str(self._redis_port),
            "--save",
            "",
            "--dir",
            str(self.children.folder),
        ]
        self.redis = self.children.start("Redis", [self._programs.redis, *options])
        _wait_for_port(self.redis, self._redis_port)
        redis_client.connect(self._client_settings()).close()

    def start_kafka(self) -> None:
        """Start the broker, and wait until it can run transactions."""
        self.kafka = self.children.start("Kafka", [*self._java(), "kafka.Kafka", self._properties])
        _wait_for_port(self.kafka, self._kafka_port)
        # The port opens before the broker can run transactions, whose topic is made on first use.
        settings = self._client_settings()
        with clients.explained(settings):
            clients.close_producer(TransactionalProducer(settings).connect())

    def check_running(self) -> None:
        """Raise WoodError if either server has stopped."""
        self.kafka.check_running()
        self.redis.check_running()

    def wait_for_failure(self) -> None:
        """Block until a server stops, and then raise WoodError."""
        while True:
            self.check_running()
            time.sleep(0.5)

    def _client_settings(self) -> Settings:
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
    kafka_port: int | None = None, redis_port: int | None = None, kafka_properties: Mapping[str, object] | None = None
) -> Iterator[Stack]:
    """Run Kafka and Redis for the length of the `with` block, and then delete their data.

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
    with Children() as children:
        yield Stack(children, programs, kafka_port or free_port(), redis_port or free_port(), kafka_properties or {})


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
