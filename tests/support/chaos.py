"""Live traffic, and faults to inject while replicas work on it."""

import base64
import heapq
import json
import random
import signal
import threading
import time

import redis
from confluent_kafka import Producer

from checker import DAMAGED, SILENT_AFTER_S
from harness import QUICK, eventually
from samples import belt_pairs

WINDOW_S = 10
SETTINGS = {
    "join_window_s": WINDOW_S,
    "join_disorder_s": 1,
    "alert_limit": 10,
    "alert_slack": 0.4,
    "silent_after_s": SILENT_AFTER_S,
}
REPLICAS = 3
ORPHAN_SHARE = 0.01
FAULT_PERIOD_S = 8
RARE_PERIOD_S = 17
LATE_S = 10


class Traffic(threading.Thread):
    """Four cameras, whose reports come up to 2 s before or after their frames. One keeps breaking and recovering.

    The records are dealt to two producers, which reconnect at different times.
    """

    def __init__(self, line, rate, seed, pairs=None):
        super().__init__(daemon=True)
        self.frames, self.failures, self.faulty, self.running = 0, [], True, True
        self._line, self._rate, self._rng = line, rate, random.Random(seed)
        self._pairs, self._seed, self._turn = pairs or belt_pairs(100, seed), seed, 0
        self.delivered_late = set()
        # The refresh is so that added partitions are used.
        self.options = {"enable.idempotence": True, "topic.metadata.refresh.interval.ms": 10_000}

    def run(self):
        options = {"bootstrap.servers": self._line.stack.kafka_address, "log_level": 0} | self.options
        producers = [Producer(options | {"reconnect.backoff.max.ms": pause}) for pause in (200, 4000)]
        started, due = time.time(), []
        while self.running or due:
            while self.running and (planned := started + self._turn / self._rate) < time.time():
                for record in self._next_pair(planned + 2):
                    heapq.heappush(due, record)
            while due and due[0][0] <= time.time():
                _, role, key, value, headers = heapq.heappop(due)
                self.frames += role == "frames"
                producer = self._rng.choice(producers)
                producer.produce(f"{self._line.prefix}.{role}", value, key, headers=headers, on_delivery=self.note)
            for producer in producers:
                producer.poll(0)
            time.sleep(0.02)
        self.failures += ["unsent"] * sum(producer.flush(120) for producer in producers)

    def _next_pair(self, at):
        key, camera, (image, text) = f"{self._seed}-{self._turn}", self._turn % 4, self._rng.choice(self._pairs)
        self._turn += 1
        if self.faulty and camera == 0 and self._turn // self._rate // FAULT_PERIOD_S % 2:
            key, image = f"{DAMAGED}-{key}", image[:500]
        yield at, "frames", key, image, {"source": f"camera-{camera}"}
        if self._turn % (RARE_PERIOD_S * self._rate) == 1:  # Missing one of its frames would make it silent.
            value = json.dumps({"image": base64.b64encode(image).decode(), "text": text})
            yield at, "frames", f"rare-{key}", value, {"source": "rare"}
        # An orphan holds its offset back, below frames that finish.
        if not self.faulty or self._rng.random() > ORPHAN_SHARE:
            yield at + self._rng.uniform(-2, 2), "reports", key, text, {}

    def note(self, error, record):
        if error:
            self.failures.append(error)
        elif record.latency() > LATE_S:
            self.delivered_late.add(record.key().decode())


class Fleet:
    pause_s = (1, 4)

    def __init__(self, line, seed):
        self._line, self._stack, self._rng = line, line.stack, random.Random(seed)
        self.replicas = [self._start(slot) for slot in range(REPLICAS)]

    def inject(self, rounds):
        """Each kind of fault once a round and each rare one in every fourth, in any order. Return their names."""
        by_round = [self.kinds() + (self.rare_kinds() if number % 4 == 0 else []) for number in range(rounds)]
        faults = [fault for kinds in by_round for fault in self._rng.sample(kinds, len(kinds))]
        for fault in faults:
            # One that still starts up may meet the fault too, but two at once would leave too few working.
            eventually(lambda: len(self._working()) >= REPLICAS - 1)
            time.sleep(self._rng.uniform(*self.pause_s))
            print(time.strftime("%T"), fault.__name__, flush=True)
            fault()
        return [fault.__name__ for fault in faults]

    def kinds(self):
        replicas = [self.kill, self.freeze, self.leave_and_join]
        return [*replicas, self.restart_broker, self.restart_redis, self.restore_redis, self.empty_redis]

    def rare_kinds(self):
        return []

    def kill(self):
        slot = self._rng.choice(self._working())
        self.replicas[slot].kill()
        self.replicas[slot] = self._start(slot)

    def freeze(self):
        process = self.replicas[self._rng.choice(self._working())].child.process
        process.send_signal(signal.SIGSTOP)
        time.sleep(QUICK["session_timeout_s"] + self._rng.uniform(1, 4))
        process.send_signal(signal.SIGCONT)

    def leave_and_join(self):
        slot = self._rng.choice(self._working())
        assert self.replicas[slot].stop() == 0
        self.replicas[slot] = self._start(slot)

    def restart_broker(self):
        self._stack.children.stop(self._stack.kafka, force=self._rng.random() < 0.5)
        self._stack.start_kafka()

    def restart_redis(self):
        self._stack.children.stop(self._stack.redis, force=True)
        time.sleep(self._rng.uniform(0, 4))
        self._stack.start_redis()

    def restore_redis(self):
        """From a snapshot that is some seconds old."""
        with redis.Redis.from_url(self._stack.redis_url) as client:
            client.save()
        time.sleep(self._rng.uniform(2, 6))
        self.restart_redis()
        (self._stack.children.folder / "dump.rdb").unlink()

    def empty_redis(self):
        with redis.Redis.from_url(self._stack.redis_url) as client:
            client.flushall()

    def _working(self):
        def ready():
            self._supervise()
            return [slot for slot, replica in enumerate(self.replicas) if replica.get("/readyz")[0] == 200]

        return eventually(ready)

    def _supervise(self):
        for slot, replica in enumerate(self.replicas):
            if replica.child.process.poll() is not None:
                if not self._may_restart(replica.child):
                    replica.child.check_running()
                self.replicas[slot] = self._start(slot)

    def _may_restart(self, child):
        """Only one that found a server down at its start. Any other exit fails."""
        return child.log.read_text().startswith(("error: cannot reach", "error: Kafka at"))

    def _start(self, slot):
        return self._line.start(**SETTINGS, **({"replica_id": "stable"} if slot == 0 else {}))
