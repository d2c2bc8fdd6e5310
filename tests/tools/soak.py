"""Measures the daemon's memory under a backlog from many sources: soak.py [FRAMES [SOURCES]]."""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil
import redis
from confluent_kafka import Producer
from PIL import Image

from checker import check
from harness import Line, eventually
from samples import belt_pairs, saved_as, write_backbone, write_manifest
from wood_monitor.data.manifest import read_manifest
from wood_monitor.local.servers import local_stack
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.inputs.images import decode
from wood_trainer.fit import fit_model
from wood_trainer.job import Job

WINDOW_S = 3
OVERLOAD = 10
BATCH_SIZE = 64
ALLOWED_GROWTH = 1.05  # From the third reading on, by when the bounded caches are full.


def verdict_count(daemon):
    daemon.child.check_running()
    lines = daemon.get("/metrics")[1].splitlines()
    return round(sum(float(line.split()[-1]) for line in lines if line.startswith("wood_verdicts_total")))


def main(folder, frames=500_000, sources=10_000):
    # Thumbnails, so that the backlog fits on any disk. Every text is new, so that the text cache fills.
    pairs = [(saved_as(Image.fromarray(decode(image, 32, 2)), "JPEG"), text) for image, text in belt_pairs(997, seed=0)]
    backbone = Backbone(str(write_backbone(folder / "backbone")), choose_hardware("cpu", "float32"))
    fit_model(Job(read_manifest(write_manifest(folder / "pairs", pairs[:300])), [], folder / "model"), backbone)

    with local_stack() as stack, closing(Line(stack, "soak", folder / "model")) as line:
        daemon = line.start(join_window_s=WINDOW_S, batch_size=BATCH_SIZE, precision="float32")
        process, producer = (
            psutil.Process(daemon.child.process.pid),
            Producer({"bootstrap.servers": stack.kafka_address}),
        )
        daemon.wait_until_ready()
        sent = 0

        def send_up_to(count):
            nonlocal sent
            for number in range(sent, count):
                image, text = pairs[number % len(pairs)]
                producer.produce("soak.frames", image, str(number), headers={"source": f"camera-{number % sources}"})
                producer.produce("soak.reports", f"{text} {number}", str(number))
                if (sent := sent + 1) % 1000 == 0:
                    producer.flush()
            producer.flush()

        # oneDNN keeps kernels for each size of batch, and a backlog would meet the odd sizes only by and by.
        for size in range(1, BATCH_SIZE):
            send_up_to(sent + size)
            eventually(lambda: verdict_count(daemon) == sent)
        readings, started = [], time.monotonic()
        print("seconds  sent  verdicts  resident MiB  metric lines")
        while (done := verdict_count(daemon)) < frames or len(readings) < 10:
            send_up_to(min(frames, OVERLOAD * done))
            if 10 * done >= frames * (len(readings) + 1):
                resident, lines = process.memory_info().rss // 2**20, daemon.get("/metrics")[1].count("\n")
                readings.append(resident)
                print(round(time.monotonic() - started), sent, done, resident, lines, sep="  ", flush=True)
            time.sleep(0.5)

        print("assignments:", assignments := len(daemon.events("ready")))
        with redis.Redis.from_url(stack.redis_url) as client:
            lifetimes = [client.ttl(name) for name in client.scan_iter(count=1000)]
            print(
                f"Redis: {len(lifetimes)} keys, {lifetimes.count(-1)} without expiry,",
                client.info()["used_memory_human"],
            )
        seen, wrong = check(stack.kafka_address, "soak", WINDOW_S)
        print(seen, wrong, sep="\n")
        return any(wrong.values()) or assignments > 1 or max(readings[2:]) > ALLOWED_GROWTH * readings[2]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), *map(int, sys.argv[1:])))
