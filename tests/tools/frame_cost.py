"""Measures the daemon's CPU time for a frame, and how soon a verdict comes, on default settings.

It runs the checkouts that it is given in turns, with a tiny encoder that takes pictures of the real size.
"""

import argparse
import hashlib
import json
import shutil
import statistics
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import safetensors.numpy
from confluent_kafka import Consumer, Producer, TopicPartition

from harness import Line, eventually
from samples import thumbnails, yard_pairs
from staging import Camera
from wood_monitor.local.servers import local_stack

BACKLOG_FRAMES, LIVE_FRAMES, LIVE_RATE = 5000, 600, 40
MODEL = Path(__file__).parents[1] / "data/format-5/release-state/model"


def model_for(cameras, folder):
    """A copy that has every camera's view, since 1,000 would take many minutes to learn theirs."""
    shutil.copytree(MODEL, folder)
    known = safetensors.numpy.load_file(views := folder / "views.safetensors")
    parts = {path.removeprefix("a/"): part for path, part in known.items() if path.startswith("a/")}
    seeds = {f"camera-{number}/{name}": part for number in range(cameras) for name, part in parts.items()}
    safetensors.numpy.save_file(seeds, views)
    description = json.loads((folder / "model.json").read_text())
    description["sha256"][views.name] = hashlib.sha256(views.read_bytes()).hexdigest()
    (folder / "model.json").write_text(json.dumps(description))
    return folder


class Site:
    def __init__(self, line, cameras, has_notes, is_fixed):
        self._line, self._has_notes = line, has_notes
        self._cameras = [Camera(f"{'camera' if is_fixed else 'phone'}-{each}", 0) for each in range(cameras)]
        self._photographs = None if is_fixed else thumbnails(yard_pairs(97, seed=0), 224)
        servers = {"bootstrap.servers": line.stack.kafka_address}
        servers["log_level"] = 0
        self._producer = Producer(servers)
        self._consumer = Consumer(servers | {"group.id": "timer", "fetch.wait.max.ms": 10})
        self._consumer.assign([TopicPartition(f"{line.prefix}.verdicts", 0, 0)])
        self.sent, self.delays_s, self.flagged = {}, [], 0

    def send(self, camera, at):
        key, headers = str(len(self.sent)), {"source": camera.name}
        image, text = self._photographs[len(self.sent) % 97] if self._photographs else camera.shoot("normal")
        for role, value in (("frames", image), ("reports", text))[: 1 + self._has_notes]:
            self._producer.produce(f"{self._line.prefix}.{role}", value, key, timestamp=int(1000 * at), headers=headers)
        self.sent[key] = at

    def backlog(self, frames):
        """Each camera sent a frame a second."""
        start = time.time() - frames / len(self._cameras) - 5
        for turn in range(frames):
            self.send(self._cameras[turn % len(self._cameras)], start + turn / len(self._cameras))
        self._producer.flush()

    def live(self, frames):
        start = time.time()
        for turn in range(frames):
            self.listen(start + turn / LIVE_RATE - time.time())
            self.send(self._cameras[turn % len(self._cameras)], time.time())
        self._producer.flush()

    def listen(self, seconds):
        deadline = time.time() + seconds
        while (left_s := deadline - time.time()) > 0:
            if record := self._consumer.poll(left_s):
                verdict = json.loads(record.value())
                self.delays_s.append(time.time() - self.sent[verdict["id"]])
                self.flagged += verdict["status"] != "ok"

    def await_verdicts(self, count):
        while len(self.delays_s) < count:
            self.listen(0.05)


def measure(stack, checkout, model, options):
    with closing(Line(stack, f"cost-{uuid.uuid4().hex[:8]}", model)) as line:
        site = Site(line, options.cameras, not options.no_notes, not options.photographs)
        site.backlog(BACKLOG_FRAMES)
        prelude = f"import sys; sys.path.insert(0, {str(checkout / 'monitor')!r})"
        daemons = [line.start(prelude, notes=not options.no_notes) for _ in range(options.replicas)]

        def cpu_s():
            return sum(sum(psutil.Process(each.child.process.pid).cpu_times()[:2]) for each in daemons)

        # The whole backlog counts, since scoring runs ahead of judging.
        eventually(lambda: any(each.events("started") for each in daemons))
        began, started = cpu_s(), time.monotonic()
        site.await_verdicts(backlog := len(site.sent))
        rate = backlog / (time.monotonic() - started)
        backlog_ms, began = 1000 * (cpu_s() - began) / backlog, cpu_s()
        site.live(LIVE_FRAMES)
        site.await_verdicts(len(site.sent))
        live_ms, delays_s = 1000 * (cpu_s() - began) / (len(site.sent) - backlog), site.delays_s[backlog:]
        for daemon in daemons:
            daemon.stop()
            daemon.child.log.write_text("")  # Or closing the line would print it.
    flagged = site.flagged / len(site.sent)
    return rate, backlog_ms, live_ms, statistics.median(delays_s), np.quantile(delays_s, 0.99), flagged


def quix_rate(stack, model, options):
    from benchmark.quix_peer import joined_by_quix
    from benchmark.streams import other_consumer
    from benchmark.workload import Workload

    camera = Camera("", 0)
    pairs = [camera.shoot("normal") for _ in range(BACKLOG_FRAMES)]
    return other_consumer(joined_by_quix, Workload(model, pairs, 256, options.cameras), stack).pairs_per_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cameras", type=int, default=40)
    parser.add_argument("--quix", action="store_true", help="Also Quix Streams, which needs the extra `peers`.")
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--no-notes", action="store_true")
    parser.add_argument("--photographs", action="store_true", help="Sources with no fixed view.")
    options, results, quix = parser.parse_args(), {}, []
    with local_stack() as stack, tempfile.TemporaryDirectory() as scratch:
        model = model_for(options.cameras, Path(scratch, "model"))
        for _ in range(options.rounds):
            for checkout in options.checkouts:
                results.setdefault(checkout, []).append(measure(stack, checkout.resolve(), model, options))
            quix += [quix_rate(stack, model, options)] if options.quix else []
    for checkout, rounds in results.items():
        figures = "{:.0f} frames/s and {:.2f} ms a frame in a backlog, and {:.2f} ms live; "
        figures += "verdicts after {:.2f} s, and 99% within {:.2f} s; {:.1%} flagged"
        print(f"{checkout}: {figures.format(*np.median(rounds, 0))}")
    if quix:
        print(f"Quix Streams: {statistics.median(quix):.0f} frames/s")


if __name__ == "__main__":
    main()
