"""Every known kind of fault, for replicas that reach three brokers and Redis through proxies."""

import io
import json
import signal
import time
from contextlib import contextmanager, suppress
from itertools import count

import png
import redis
from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic

import proxy
from chaos import REPLICAS, Fleet
from checker import DAMAGED, ODD
from harness import PARTITIONS, eventually
from wood_monitor.local.children import free_port
from wood_monitor.local.programs import provide_programs

FATAL_IMAGE, FATAL_STATUS = b"fatal", 9
DIES_OF_ONE_IMAGE = f"""
import os, PIL.Image
opened = PIL.Image.open
def open_or_die(file, **options):
    return os._exit({FATAL_STATUS}) if file.getvalue() == {FATAL_IMAGE} else opened(file, **options)
PIL.Image.open = open_or_die
"""
LATE_BEFORE = (proxy.ADD_PARTITIONS, proxy.PRODUCE, proxy.ADD_OFFSETS, proxy.COMMIT_OFFSETS, proxy.END_TXN)
HUNG_STATUS, PATIENCE_S = 3, 400
SIDE_ROLES = ("alerts", "dead-letters")


class Storm(Fleet):
    """`statuses` are those of the object store."""

    pause_s = (0.3, 1)

    def __init__(self, line, seed, rate, cameras, receiver, statuses):
        super().__init__(line, seed, rate, cameras, receiver)
        self._clients = {"bootstrap.servers": line.stack.kafka_address, "log_level": 0}
        self._admin, self._numbers, self._statuses = AdminClient(self._clients), count(), statuses

    def kinds(self):
        network = [self.delay, self.cut, self.black_hole, self.late_end_txn]
        state = [self.slow_redis, self.full_redis, self.fail_redis_over]
        topics = [self.add_frame_partition, self.add_report_partition, self.refusing_side_topics]
        topics += [self.deleted_side_topics]
        records = [self.odd_header, self.unset_timestamps, self.future_timestamps, self.vast_record, self.vast_picture]
        records += [self.long_reports, self.one_key]
        return [*super().kinds(), *network, *state, *topics, *records, self.failing_store, self.failing_webhook]

    def rare_kinds(self):
        """Each takes a minute or so."""
        return [self.freeze_broker, self.recreate_frames, self.retention, self.fatal_frame]

    def restart_broker(self):
        node = self._rng.randrange(len(self._stack.brokers))
        self._stack.children.stop(self._stack.brokers[node], force=self._rng.random() < 0.5)
        self._stack.start_broker(node)

    def freeze_broker(self):
        with _frozen([self._rng.choice(self._stack.brokers).process]):
            time.sleep(70)

    def delay(self):
        with _setting(self._rng.choice(self._stack.proxies), "delay_s", self._rng.uniform(0.2, 1.5)):
            time.sleep(5)

    def cut(self):
        for each in (*self._stack.proxies, self._stack.redis_proxy):
            each.cut()

    def black_hole(self):
        # So that one starts with a listed broker that never answers. First, since in the hole none may be ready.
        self.kill()
        with _setting(self._rng.choice(self._stack.proxies), "is_black_hole", True):
            time.sleep(self._rng.uniform(6, 14))

    def late_end_txn(self):
        late = proxy.LateEndTxn(self._rng.choice(LATE_BEFORE))
        for each in self._stack.proxies:
            each.inspect = late
        self._wait(late.landed.is_set)

    def slow_redis(self):
        with _setting(self._stack.redis_proxy, "delay_s", 1.5):
            time.sleep(6)

    def full_redis(self):
        with self._redis() as client:
            client.config_set("maxmemory", 1)
            time.sleep(4)
            client.config_set("maxmemory", 0)

    def fail_redis_over(self):
        """And back. The demoted server keeps its connections open each time."""
        name, children, port = self._stack.redis_proxy, self._stack.children, free_port()
        options = ["--bind", "127.0.0.1", "--port", str(port), "--dir", children.folder, "--dbfilename", "standby.rdb"]
        ports = {"primary": name.target, "standby": port}
        standby = children.start(
            "standby", [provide_programs().redis, *options, "--replicaof", "127.0.0.1", str(name.target)]
        )
        for demoted, promoted in (("primary", "standby"), ("standby", "primary")):
            with redis.Redis("127.0.0.1", ports[demoted]) as old, redis.Redis("127.0.0.1", ports[promoted]) as new:
                old.config_set("repl-diskless-sync-delay", 0)
                self._wait(lambda: new.info("replication")["master_link_status"] == "up", redis.RedisError)
                new.replicaof("NO", "ONE")
                old.replicaof("127.0.0.1", ports[promoted])
                name.target = ports[promoted]
                time.sleep(3)
        children.stop(standby, force=True)
        for snapshot in children.folder.glob("*.rdb"):
            snapshot.unlink()

    def add_frame_partition(self):
        self._add_partition("frames")

    def add_report_partition(self):
        self._add_partition("reports")

    def refusing_side_topics(self):
        for size in (100, 10**6):
            entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
            for role in SIDE_ROLES:
                topic = ConfigResource("topic", self._topic(role), incremental_configs=[entry])
                self._wait(lambda topic=topic: _results(self._admin.incremental_alter_configs([topic])), KafkaException)
            time.sleep(5 if size == 100 else 0)

    def deleted_side_topics(self):
        def delete_once_read():
            """An open transaction may yet commit or abort. Rather than guess, let the replicas go on and try again."""
            with _frozen(replica.child.process for replica in self.replicas):  # So that the checker misses no message.
                time.sleep(1)
                if is_read := all(map(self.checker.read_every_message, SIDE_ROLES)):
                    for role in SIDE_ROLES:
                        self._delete(role)
            return is_read or time.sleep(1)

        self._wait(delete_once_read, KafkaException)
        time.sleep(5)
        for role in SIDE_ROLES:
            self._create(role)

    def recreate_frames(self):
        self._stop_traffic()
        assert self._await_verdicts(self.checker.read_frames())
        with _frozen(replica.child.process for replica in self.replicas):
            self._delete("frames")
            self._create("frames")
            self._start_traffic()
            time.sleep(5)

    def retention(self):
        with _frozen(replica.child.process for replica in self.replicas):
            time.sleep(5)
            last = {partition: offset for partition, offset, _ in self.checker.read_frames()}
            ends = [TopicPartition(self._topic("frames"), partition, offset + 1) for partition, offset in last.items()]
            admin = AdminClient(self._clients)  # One that has outlived a broker's restart can fail at this for good.
            self._wait(lambda: _results(admin.delete_records(ends)), KafkaException)

    def odd_header(self):
        self._send_pair(headers=[(b"gr\xf6\xdfe", b"1")])

    def unset_timestamps(self):
        for stamp in (1, -62135596800000, -(10**14)):
            self._send_pair(has_report=False, timestamp=stamp)
            self._send([("reports", self._key(), "without a frame", {"timestamp": stamp})])

    def future_timestamps(self):
        for _ in range(20):
            self._send_pair(timestamp=round(1000 * (time.time() + 120)))

    def vast_record(self):
        self._send([(role, self._key(DAMAGED), bytes(70 * 2**20), {}) for role in ("frames", "reports")])

    def vast_picture(self):
        header = (1).to_bytes(4) + (80_000_000).to_bytes(4) + bytes([16, 6, 0, 0, 0])
        png.write_chunks(file := io.BytesIO(), [(b"IHDR", header), (b"IDAT", b""), (b"IEND", b"")])
        self._send_pair(file.getvalue())

    def long_reports(self):
        keys, (image, text) = [self._key() for _ in range(700)], self._pairs[0]
        self._send([("reports", key, (text + " ").ljust(100_000, "x"), {}) for key in keys])
        self._send([("frames", key, image, {}) for key in keys[-5:]])

    def one_key(self):
        key, (image, text) = self._key(), self._pairs[0]
        self._send([("reports", key, text, {})] * 2000)
        self._send([("frames", key, image, {"headers": [("id", self._key())]}) for _ in range(1000)])

    def fatal_frame(self):
        def set_aside():
            lines = (line for log in self._stack.children.folder.glob("*.log") for line in log.read_text().split("\n"))
            return len({json.loads(line)["frame"] for line in lines if "frame_set_aside" in line})

        before = set_aside()
        self._send_pair(FATAL_IMAGE)
        self._wait(lambda: set_aside() > before)

    def failing_store(self):
        self._statuses += [503, 500]
        frame = json.dumps({"image_uri": "s3://plant/frame.jpg", "text": self._pairs[0][1]})
        self._send([("frames", self._key(), frame, {})])
        self._wait(lambda: not self._statuses)

    def failing_webhook(self):
        with _setting(self._receiver, "status", 503):
            time.sleep(4)

    def _start(self, slot):
        return super()._start(slot, DIES_OF_ONE_IMAGE, image_roots="s3://plant", **self._stack.through_proxies)

    def leave_and_join(self):
        """A stop may run out of time while a broker is away."""
        slot = self._rng.choice(self._working())
        assert self.replicas[slot].stop() in (0, HUNG_STATUS)
        self.replicas[slot] = self._start(slot)

    def _may_restart(self, child):
        return child.process.poll() == FATAL_STATUS or super()._may_restart(child)

    def _wait(self, probe, passing=()):
        """Meanwhile it restarts replicas, as a supervisor would."""

        def attempt():
            self._supervise()
            with suppress(passing):
                return probe() or time.sleep(0.5)

        eventually(attempt, PATIENCE_S)

    def _redis(self):
        return redis.Redis.from_url(self._stack.redis_url)

    def _topic(self, role):
        return f"{self._line.prefix}.{role}"

    def _partitions(self, role):
        topic = self._admin.list_topics(timeout=60).topics.get(self._topic(role))
        return topic.partitions if topic else {}

    def _change_topic(self, role, change, counts):
        self._wait(lambda: len(self._partitions(role)) in counts or not _results(change()), KafkaException)

    def _add_partition(self, role):
        total = len(self._partitions(role)) + 1
        self._change_topic(
            role, lambda: self._admin.create_partitions([NewPartitions(self._topic(role), total)]), [total]
        )

    def _delete(self, role):
        self._change_topic(role, lambda: self._admin.delete_topics([self._topic(role)]), [0])

    def _create(self, role):
        topic = NewTopic(self._topic(role), PARTITIONS[role], REPLICAS)
        self._change_topic(
            role, lambda: self._admin.create_topics([topic]), range(1, 100)
        )  # A new replica may be first.

    def _key(self, kind="odd"):
        return f"{kind}-{next(self._numbers)}"

    def _send_pair(self, damaged_image=None, has_report=True, **options):
        key, (image, text) = self._key(DAMAGED if damaged_image else "odd"), self._pairs[0]
        if has_report:
            self._send([("reports", key, text, options), ("frames", key, damaged_image or image, options)])
        else:
            self._send([("frames", key, json.dumps({"image_uri": "s3://plant/frame.jpg", "text": text}), options)])

    def _send(self, records):
        """Each is a role, a key, a value and the producer's options."""
        producer = Producer(
            self._clients | {"compression.type": "zstd", "message.max.bytes": 10**9, "enable.idempotence": True}
        )
        producer.list_topics(timeout=60)
        for role, key, value, options in records:
            headers = [("source", ODD), *options.get("headers", [])]
            producer.produce(
                self._topic(role), value, key, on_delivery=self.traffic[-1].note, **options | {"headers": headers}
            )
        assert producer.flush(PATIENCE_S) == 0


@contextmanager
def _setting(part, name, value):
    before = getattr(part, name)
    setattr(part, name, value)
    try:
        yield
    finally:
        setattr(part, name, before)


@contextmanager
def _frozen(processes):
    processes = [each for each in processes if each.poll() is None]
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


def _results(futures):
    return [future.result(60) for future in futures.values()]
