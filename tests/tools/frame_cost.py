"""Measures the daemon's CPU time for a frame, and how soon a verdict comes, on default settings.

It runs the checkouts that it is given in turns, with a tiny encoder that takes pictures of the real size.
"""

import argparse
import json
import statistics
import time
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

from harness import Line
from samples import thumbnails, yard_pairs
from staging import Camera
from wood_monitor.local.servers import local_stack

CAMERAS, LEARNING_S, BACKLOG_S, LIVE_S = 40, 50, 100, 30
MODEL = Path(__file__).parents[1] / "data/format-5/release-state/model"


class Site:
    def __init__(self, line, has_notes, is_fixed):
        self._line, self._has_notes = line, has_notes
        self._cameras = [Camera(f"camera-{number}", number % 4) for number in range(CAMERAS)]
        self._photographs = None if is_fixed else thumbnails(yard_pairs(97, seed=0), 224)
        servers = {"bootstrap.servers": line.stack.kafka_address}
        servers["log_level"] = 0
        self._producer = Producer(servers)
        self._consumer = Consumer(servers | {"group.id": "timer", "fetch.wait.max.ms": 10})
        self._consumer.assign([TopicPartition(f"{line.prefix}.verdicts", 0, 0)])
        self.sent, self.delays_s = {}, []

    def send(self, camera, at):
        key, headers = str(len(self.sent)), {"source": camera.name}
        image, text = self._photographs[len(self.sent) % 97] if self._photographs else camera.shoot("normal")
        for role, value in (("frames", image), ("reports", text))[: 1 + self._has_notes]:
            self._producer.produce(f"{self._line.prefix}.{role}", value, key, timestamp=int(1000 * at), headers=headers)
        self.sent[key] = at

    def backlog(self, start, seconds):
        for second in range(seconds):
            for camera in self._cameras:
                self.send(camera, start + second)
        self._producer.flush()

    def live(self, seconds):
        start = time.time()
        for turn in range(seconds * CAMERAS):
            self.listen(start + turn / CAMERAS - time.time())
            self.send(self._cameras[turn % CAMERAS], time.time())
        self._producer.flush()

    def listen(self, seconds):
        deadline = time.time() + seconds
        while (left_s := deadline - time.time()) > 0:
            if record := self._consumer.poll(left_s):
                self.delays_s.append(time.time() - self.sent[json.loads(record.value())["id"]])

    def await_verdicts(self, count):
        while len(self.delays_s) < count:
            self.listen(0.05)


def measure(stack, checkout, has_notes, is_fixed, replicas):
    with closing(Line(stack, f"cost-{uuid.uuid4().hex[:8]}", MODEL)) as line:
        site = Site(line, has_notes, is_fixed)
        site.backlog(time.time() - LEARNING_S - BACKLOG_S - 5, LEARNING_S + BACKLOG_S)
        prelude = f"import sys; sys.path.insert(0, {str(checkout / 'monitor')!r})"
        daemons = [line.start(prelude, notes=has_notes) for _ in range(replicas)]

        def cpu_s():
            return sum(sum(psutil.Process(each.child.process.pid).cpu_times()[:2]) for each in daemons)

        site.await_verdicts(CAMERAS * LEARNING_S)
        began, judged, started = cpu_s(), len(site.delays_s), time.monotonic()
        site.await_verdicts(backlog := len(site.sent))
        rate = (backlog - judged) / (time.monotonic() - started)
        backlog_ms, began = 1000 * (cpu_s() - began) / (backlog - judged), cpu_s()
        site.live(LIVE_S)
        site.await_verdicts(len(site.sent))
        live_ms, delays_s = 1000 * (cpu_s() - began) / (len(site.sent) - backlog), site.delays_s[backlog:]
        for daemon in daemons:
            daemon.stop()
            daemon.child.log.write_text("")  # Or closing the line would print it.
    return rate, backlog_ms, live_ms, statistics.median(delays_s), np.quantile(delays_s, 0.99)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--no-notes", action="store_true")
    parser.add_argument("--photographs", action="store_true", help="Sources with no fixed view.")
    options = parser.parse_args()
    kind, results = (not options.no_notes, not options.photographs, options.replicas), {}
    with local_stack() as stack:
        for checkout in options.checkouts * options.rounds:
            results.setdefault(checkout, []).append(measure(stack, checkout.resolve(), *kind))
    for checkout, rounds in results.items():
        figures = "{:.0f} frames/s and {:.2f} ms a frame in a backlog, and {:.2f} ms live; "
        figures += "verdicts after {:.2f} s, and 99% within {:.2f} s"
        print(f"{checkout}: {figures.format(*np.median(rounds, 0))}")


if __name__ == "__main__":
    main()
