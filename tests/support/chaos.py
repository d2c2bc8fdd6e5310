"""Live traffic, and faults to inject while replicas work on it."""

import base64
import heapq
import json
import random
import signal
import threading
import time
from collections import Counter
from contextlib import suppress

import redis
from confluent_kafka import KafkaException, Producer

from checker import DAMAGED, SILENT_AFTER_S, Checker
from harness import eventually
from replaying import replayed_incidents
from samples import belt_pairs, thumbnails
from staging import FAULTS

WINDOW_S, SESSION_TIMEOUT_S = 30, 15  # The product's defaults.
REPLICAS = 3
ORPHAN_SHARE = 0.01
FAULT_PERIOD_S = 8
RARE_PERIOD_S = 17
LATE_S = 10
LOOSE_RATE = 8
LEARNING_S, SPELL_S = 40, (12, 20)
# Once no verdict has come for this long, the rest never will. After an outage, an orphan's may take over 100 s.
DRAIN_PATIENCE_S, MESSAGE_PATIENCE_S = 150, 45


class Traffic(threading.Thread):
    """Four sources of loose photographs, whose reports come up to 2 s before or after their frames, or never.

    One keeps breaking and recovering. The records are dealt to two producers, which reconnect at different times.
    """

    reconnect_pauses_ms = (200, 4000)

    def __init__(self, line, rate, seed, pairs=None):
        super().__init__(daemon=True)
        self.frames, self.failures, self.faulty, self.running = 0, [], True, True
        self._line, self._rate, self._rng = line, rate, random.Random(seed)
        self._pairs, self._seed, self._turn = pairs or belt_pairs(100, seed), seed, 0
        self.delivered_late, self._latest_ms = set(), Counter()
        # The refresh is so that added partitions are used.
        self.options = {"enable.idempotence": True, "topic.metadata.refresh.interval.ms": 10_000}

    def run(self):
        options = {"bootstrap.servers": self._line.stack.kafka_address, "log_level": 0} | self.options
        producers = [Producer(options | {"reconnect.backoff.max.ms": pause}) for pause in self.reconnect_pauses_ms]
        started, due = time.time(), []
        while self.running or due:
            while self.running and (planned := started + self._turn / self._rate) < time.time():
                for record in self._next_pair(planned + 2):
                    heapq.heappush(due, record)
            while due and due[0][0] <= time.time():
                _, role, key, value, headers = heapq.heappop(due)
                self.frames += role == "frames"
                details = {"headers": headers, "timestamp": self._timestamp_ms(headers), "on_delivery": self.note}
                self._rng.choice(producers).produce(f"{self._line.prefix}.{role}", value, key, **details)
            for producer in producers:
                producer.poll(0)
            time.sleep(0.02)
        self.failures += ["unsent"] * sum(producer.flush(120) for producer in producers)

    def _timestamp_ms(self, headers):
        """Now, but never twice the same for a source, since its frames would then have no one order."""
        now_ms = round(1000 * time.time())
        if source := headers.get("source"):
            now_ms = self._latest_ms[source] = max(now_ms, self._latest_ms[source] + 1)
        return now_ms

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


class CameraTraffic(Traffic):
    """Fixed cameras, keyed by id, that break and recover in turn. Each frame gets its report."""

    reconnect_pauses_ms = (1000,)

    def __init__(self, line, rate, seed, cameras):
        super().__init__(line, rate, seed, pairs=[None])
        # In real life `capture` feeds the cameras, and its request timeout is 10 s. A producer that held its frames
        # for librdkafka's 60 s would deliver them too late to count towards an incident.
        self.options |= {"socket.timeout.ms": 10_000, "request.timeout.ms": 10_000}
        # The model knows the first two views, and the monitor needs time to learn the others.
        self._cameras, now = cameras, time.time()
        self._spells = [("normal", now + (5 if number < 2 else LEARNING_S)) for number in range(len(cameras))]

    def _next_pair(self, at):
        number = self._turn % len(self._cameras)
        camera, (look, until) = self._cameras[number], self._spells[number]
        if at >= until:
            look = self._rng.choice([*FAULTS, "cut off"]) if look == "normal" else "normal"
            self._spells[number] = look, at + self._rng.uniform(*SPELL_S)
        key = f"{DAMAGED if look == 'cut off' else look}-{camera.name}-{self._seed}-{self._turn}"
        self._turn += 1
        image, text = camera.shoot(look)
        yield at, "frames", key, image, {"source": camera.name}
        yield at + self._rng.uniform(-2, 2), "reports", key, text, {}


class Fleet:
    """Replicas on default settings, and their traffic: `rate` frames a second, nearly all from the fixed `cameras`.

    `receiver` is the webhook's.
    """

    pause_s = (1, 3)

    def __init__(self, line, seed, rate, cameras, receiver):
        self._line, self._stack, self._rng = line, line.stack, random.Random(seed)
        self._rate, self._cameras, self._receiver = rate, cameras, receiver
        self._names, self._pairs = {each.name for each in cameras}, thumbnails(belt_pairs(100, seed=0), 96)
        self.checker = Checker(line.stack.kafka_address, line.prefix, WINDOW_S, self._names)
        self.replicas = [self._start(slot) for slot in range(REPLICAS)]
        self.faults, self.traffic, self._crashes, self._began = [], [], [], time.monotonic()
        self._start_traffic()

    def inject(self, rounds):
        """Each kind of fault once a round and each rare one in every fourth, in any order."""
        by_round = [self.kinds() + (self.rare_kinds() if number % 4 == 0 else []) for number in range(rounds)]
        faults = [fault for kinds in by_round for fault in self._rng.sample(kinds, len(kinds))]
        for fault in faults:
            # One that still starts up may meet the fault too, but two at once would leave too few working.
            eventually(lambda: len(self._working()) >= REPLICAS - 1)
            time.sleep(self._rng.uniform(*self.pause_s))
            print(time.strftime("%T"), fault.__name__, flush=True)
            fault()
            self.faults.append(fault.__name__)

    def run_until(self, frames):
        """Let the traffic go on until it has sent that many."""
        while sum(each.frames for each in self.traffic) < frames and self.traffic[-1].is_alive():
            self._supervise()
            time.sleep(1)

    def finish(self, folder):
        """Let the backlog go and stop the replicas. Print and return what was seen, and what is wrong with it."""
        self._stop_traffic()
        times = {"traffic": time.monotonic() - self._began}
        self._await_verdicts(self.checker.read_frames())
        with suppress(AssertionError):  # The checker says what is missing.
            eventually(lambda: not self.checker.awaits_messages(Counter()), MESSAGE_PATIENCE_S)
        # A replica sends its waiting alerts as it stops. Idle ones would take half of the cores from the replay.
        exits = self._crashes + [replica.stop() for replica in self.replicas]
        began = time.monotonic()
        replayed = replayed_incidents(self.checker.shots(), self._line.model, folder)
        times["replay"] = time.monotonic() - began

        late = {name for each in self.traffic for name in each.delivered_late}
        seen, wrong = self.checker.check(self._receiver.stalls_announced(), late, replayed)
        failures = Counter(str(failure) for each in self.traffic for failure in each.failures)
        seen |= {"faults": len(self.faults), "delivered late": len(late)}
        wrong |= {"unsent": failures.total(), "bad exits": sum(status != 0 for status in exits)}
        times["in all"] = time.monotonic() - self._began
        print(f"\nfaults: {dict(Counter(self.faults))}\nproblems: {self._receiver.problem_counts()}")
        print(f"exits: {exits}\nunsent: {dict(failures)}\nseconds: { {name: round(s) for name, s in times.items()} }")
        print(f"seen: {seen}\nwrong: {wrong}", flush=True)
        return seen, wrong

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
        time.sleep(SESSION_TIMEOUT_S + self._rng.uniform(1, 4))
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

    def _start_traffic(self):
        seed = len(self.traffic)
        loose = Traffic(self._line, LOOSE_RATE, seed, self._pairs)
        for each in (loose, CameraTraffic(self._line, self._rate - LOOSE_RATE, seed + 1, self._cameras)):
            self.traffic.append(each)
            each.start()

    def _stop_traffic(self):
        for each in self.traffic:
            each.running = False
        for each in self.traffic:
            each.join()

    def _await_verdicts(self, frames):
        """Return whether they all came. A committed offset would say only that its frame has been scored.

        It gives up only once they stop coming, so that a slow machine's backlog is not taken for a loss.
        """
        waiting, deadline = set(frames), time.monotonic() + DRAIN_PATIENCE_S
        while waiting and time.monotonic() < deadline:
            self._supervise()
            time.sleep(1)
            with suppress(KafkaException):
                if (rest := self.checker.unjudged(waiting)) != waiting:
                    waiting, deadline = rest, time.monotonic() + DRAIN_PATIENCE_S
        return not waiting

    def _working(self):
        def ready():
            self._supervise()
            return [slot for slot, replica in enumerate(self.replicas) if replica.get("/readyz")[0] == 200]

        return eventually(ready)

    def _supervise(self):
        for slot, replica in enumerate(self.replicas):
            if replica.child.process.poll() is not None:
                if not self._may_restart(replica.child):
                    self._crashes.append(replica.child.process.poll())  # The run goes on, and fails at its end.
                    print(f"a replica exited with {self._crashes[-1]}:\n{replica.child.log.read_text()[-4000:]}")
                self.replicas[slot] = self._start(slot)

    def _may_restart(self, child):
        """Only one that found a server down at its start. Any other exit fails."""
        return child.log.read_text().startswith(("error: cannot reach", "error: Kafka at"))

    def _start(self, slot, prelude="", **own):
        own |= {"replica_id": "stable"} if slot == 0 else {}
        # A source is called silent sooner than by default, so that a false silence can show.
        return self._line.start(prelude, webhook_url=self._receiver.url, silent_after_s=SILENT_AFTER_S, **own)
