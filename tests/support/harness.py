"""A user's view of the daemon: plain Kafka clients on one side, and the real command on the other."""

import base64
import json
import os
import sys
import time
import urllib.error
import urllib.request

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource

from forking import Forked
from wood_monitor.local.children import Child, free_port

PATIENCE_S = float(os.environ.get("TEST_PATIENCE_S", 120))
PARTITIONS = {"frames": 3, "reports": 2, "verdicts": 1, "alerts": 1, "dead-letters": 1}


def eventually(probe, timeout_s=None):
    deadline = time.monotonic() + (timeout_s or PATIENCE_S)
    pause_s = 0.05
    while not (result := probe()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause_s := min(1.1 * pause_s, 0.25))
    return result


class Daemon:
    def __init__(self, line, name, prelude, threads, settings):
        """`prelude` is Python to run first in the daemon's process, to stage a fault."""
        self.port = free_port()
        self.address = f"http://127.0.0.1:{self.port}"
        servers = {"kafka": line.stack.kafka_address, "redis": line.stack.redis_url}
        settings = servers | settings
        variables = {f"WOOD_{key.upper()}": str(value) for key, value in settings.items()}
        flags = [
            *(["--model", line.model] if line.model else []),
            "--prefix",
            line.prefix,
            "--http-port",
            str(self.port),
        ]
        program = f"{prelude}\nimport wood_monitor.cli\nwood_monitor.cli.main()"
        environment = os.environ | variables | {"OMP_NUM_THREADS": str(threads)}
        self._children = line.stack.children
        if line.forks:
            log = self._children.folder / f"{name}.log"
            self.child = self._children.adopt(Child(name, Forked(program, ["run", *flags], environment, log), log))
        else:
            self.child = self._children.start(name, [sys.executable, "-c", program, "run", *flags], environment)

    def get(self, path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=5) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, ""
        except OSError:
            return None, ""

    def wait_until_ready(self):
        eventually(lambda: self.child.check_running() or self.get("/readyz")[0] == 200)
        return self

    def events(self, name=None):
        """Every finished line of its output, each of which must be JSON."""
        events = map(json.loads, self.child.log.read_text().split("\n")[:-1])
        return [event for event in events if name in (None, event["event"])]

    def stop(self):
        return self._children.stop(self.child)

    def kill(self):
        self.child.process.kill()
        self._children.wait(self.child)


class Line:
    """One prefix's topics."""

    forks = "pytest" in sys.modules  # The benchmarks measure a whole start and its memory.

    def __init__(self, stack, prefix, model, replicas=1):
        self.stack, self.prefix, self.model = stack, prefix, model
        self.flags = ["--kafka", stack.kafka_address, "--prefix", prefix]
        self.admin = KafkaAdminClient(bootstrap_servers=stack.kafka_address.split(","))
        self._replicas = replicas
        topics = {
            f"{prefix}.{role}": {"num_partitions": count, "replication_factor": replicas}
            for role, count in PARTITIONS.items()
        }
        self.admin.create_topics(topics, wait_for_metadata=True)
        self.producer = KafkaProducer(bootstrap_servers=stack.kafka_address.split(","))
        self._consumer = KafkaConsumer(
            bootstrap_servers=stack.kafka_address.split(","),
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            fetch_max_wait_ms=50,
        )
        self._output = {role: [] for role in ("verdicts", "alerts", "dead-letters")}
        self._consumer.assign([TopicPartition(f"{prefix}.{role}", 0) for role in self._output])
        self._daemons = []

    def start(self, prelude="", threads=1, **settings):
        self._daemons.append(Daemon(self, f"{self.prefix}-{len(self._daemons)}", prelude, threads, settings))
        return self._daemons[-1]

    def reconnect(self):
        """At once. After an outage, the old producer would first sit out a pause of unknown length."""
        self.producer.close()
        self.producer = KafkaProducer(bootstrap_servers=self.stack.kafka_address.split(","))

    def frame(self, key, image, source="cam", **options):
        headers = [("source", source.encode())]
        self.producer.send(f"{self.prefix}.frames", image, key.encode(), headers, **options).get()

    def report(self, key, text, **options):
        value = text if isinstance(text, bytes) else text.encode()
        self.producer.send(f"{self.prefix}.reports", value, key.encode(), **options).get()

    def pairs(self, name, pairs, source="cam", **options):
        """Send them under the ids name-0, name-1 and so on, and return those."""
        ids = [f"{name}-{number}" for number in range(len(pairs))]
        for key, (image, text) in zip(ids, pairs, strict=True):
            self.frame(key, image, source, **options)
            self.report(key, text, **options)
        return ids

    def configure(self, role, name, value):
        self.admin.alter_configs([ConfigResource("topic", f"{self.prefix}.{role}", {name: str(value)})])

    def limit_size(self, role, size):
        self.configure(role, "max.message.bytes", size)

    def expire(self, role):
        topic = f"{self.prefix}.{role}"
        self.admin.delete_records({TopicPartition(topic, each): -1 for each in self.producer.partitions_for(topic)})

    def delete(self, role):
        self.admin.delete_topics([f"{self.prefix}.{role}"])
        eventually(lambda: f"{self.prefix}.{role}" not in self.admin.list_topics())

    def create(self, role):
        shape = {"num_partitions": PARTITIONS[role], "replication_factor": self._replicas}
        self.admin.create_topics({f"{self.prefix}.{role}": shape}, wait_for_metadata=True)

    def recreate(self, role):
        self.delete(role)
        self.create(role)
        self.reconnect()

    def add_partitions(self, role, total):
        self.admin.create_partitions({f"{self.prefix}.{role}": total})

    def record_count(self, role):
        partitions = [TopicPartition(f"{self.prefix}.{role}", number) for number in range(PARTITIONS[role])]
        return sum(self._consumer.end_offsets(partitions).values())

    def read(self, role, at_least=0, alone=False):
        """All that has been committed to an output topic, once there is that much. `alone` if the others are gone."""
        roles = [role] if alone else self._output
        partitions = [TopicPartition(f"{self.prefix}.{each}", 0) for each in roles]

        def caught_up():
            try:
                ends = self._consumer.end_offsets(partitions)
            except KeyError:  # A topic that has only just been created.
                return False
            for partition, records in self._consumer.poll(timeout_ms=50, max_records=5000).items():
                self._output[partition.topic.rpartition(".")[2]] += [json.loads(record.value) for record in records]
            is_current = all(self._consumer.position(partition) >= end for partition, end in ends.items())
            return is_current and len(self._output[role]) >= at_least

        eventually(caught_up)
        return self._output[role]

    def verdicts(self, count, alone=False):
        """By id, once there are `count`. A second verdict for any frame fails."""
        verdicts = self.read("verdicts", count, alone)
        by_id = {verdict["id"]: verdict for verdict in verdicts}
        assert len(by_id) == len(verdicts) == count
        return by_id

    def close(self):
        for daemon in self._daemons:
            daemon.kill()
            print(daemon.child.log.read_text()[-4000:])  # pytest shows it if the test fails.
        for client in (self.producer, self._consumer, self.admin):
            client.close()


class Site:
    """Cameras that each send a frame a second, with its note inside. The timestamps are old, so that no test waits."""

    def __init__(self, line, cameras):
        self.line, self.cameras = line, {each.name: each for each in cameras}
        self._stamp, self._count = int(time.time()) - 300, 0

    def send(self, seconds, **looks):
        """From the cameras that are named. Return each one's ids."""
        ids = {name: [] for name in looks}
        for stamp in range(self._stamp, self._stamp + seconds):
            for name, look in looks.items():
                image, text = self.cameras[name].shoot(look)
                value = json.dumps({"image": base64.b64encode(image).decode(), "text": text}).encode()
                ids[name].append(f"{name}-{stamp}")
                self.line.frame(ids[name][-1], value, name, timestamp_ms=1000 * stamp)
        self._stamp, self._count = self._stamp + seconds, self._count + seconds * len(looks)
        return ids

    def judge(self, seconds, alone=False, **looks):
        """The same, but return each one's verdicts."""
        ids = self.send(seconds, **looks)
        verdicts = self.line.verdicts(self._count, alone)
        return {name: [verdicts[each] for each in own] for name, own in ids.items()}

    def incidents(self, state, count):
        """By source, the id and the cause of those that have an alert in this state, once there are so many."""

        def found():
            alerts = [each for each in self.line.read("alerts") if each["state"] == state]
            return {each["source"]: (each["incident_id"], cause_of(each)) for each in alerts}

        eventually(lambda: len(found()) >= count)
        return found()


def cause_of(alert):
    return alert["diagnosis"]["cause"] if alert["diagnosis"] else alert["reason"]
