"""Measures the rate of verdicts while each side channel is in trouble, as a share of the rate just before.

Arguments keep only the troubles that have one of them in their name.
"""

import sys
import tempfile
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import redis
from confluent_kafka import Producer

from checker import DAMAGED
from harness import Line
from proxy import Proxy
from receiver import Receiver
from samples import belt_pairs, thumbnails, write_backbone, write_manifest
from soak import verdict_count
from wood_monitor.data.manifest import read_manifest
from wood_monitor.local.children import free_port
from wood_monitor.local.servers import local_stack
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.hardware import choose_hardware
from wood_trainer.fit import fit_model
from wood_trainer.job import Job

HEALTHY_S, TROUBLED_S, LEAST_SHARE = 10, 30, 0.8
WINDOW_S, BACKLOG, SOURCES = 3, 5000, 40
SIDE_TOPICS = ("alerts", "dead-letters")


class Feeder(threading.Thread):
    """Keeps a backlog in Kafka. One source keeps breaking and recovering, so that letters and alerts are always due."""

    def __init__(self, line, daemon, pairs):
        super().__init__(daemon=True)
        self.running, self.sent = True, 0
        self._line, self._monitor, self._pairs = line, daemon, pairs

    def run(self):
        producer = Producer({"bootstrap.servers": self._line.stack.kafka_address})
        while self.running:
            for number in range(self.sent, verdict_count(self._monitor) + BACKLOG):
                key, (image, text) = str(number), self._pairs[number % len(self._pairs)]
                if number % SOURCES == 0 and number // 2000 % 2:
                    key, image = f"{DAMAGED}-{key}", b"not a picture"
                producer.produce("side.frames", image, key, headers={"source": f"camera-{number % SOURCES}"})
                producer.produce("side.reports", text, key)
                self.sent += 1
            producer.flush()
            time.sleep(0.5)


def troubles(line, daemon, to_redis, to_webhook):
    """For each name, how it begins and how it ends."""
    client, browsing = redis.Redis.from_url(line.stack.redis_url), threading.Event()

    def gone(proxy):
        def lead_to(port):
            proxy.target = port
            proxy.cut()

        return partial(lead_to, free_port()), partial(lead_to, proxy.target)

    def changed(change, during, afterwards):
        return partial(change, during), partial(change, afterwards)

    def on_side_topics(change, *arguments):
        return lambda: [change(role, *arguments) for role in SIDE_TOPICS]

    def browse():
        while browsing.is_set():
            daemon.get("/")
            time.sleep(1)

    def start_browsers():
        browsing.set()
        for _ in range(5):
            threading.Thread(target=browse, daemon=True).start()

    return {
        "Redis answers after 1.5 s": changed(partial(setattr, to_redis, "delay_s"), 1.5, 0),
        "Redis answers after 30 ms": changed(partial(setattr, to_redis, "delay_s"), 0.03, 0),
        "Redis is full": changed(partial(client.config_set, "maxmemory"), 1, 0),
        "Redis is gone": gone(to_redis),
        "the side topics refuse": (on_side_topics(line.limit_size, 100), on_side_topics(line.limit_size, 10**6)),
        "the side topics are gone": (on_side_topics(line.delete), on_side_topics(line.create)),
        "the webhook hangs": changed(partial(setattr, to_webhook, "is_black_hole"), True, False),
        "the webhook is gone": gone(to_webhook),
        "five people reload the console every second": (start_browsers, browsing.clear),
    }


def rate(daemon, seconds):
    before, started = verdict_count(daemon), time.monotonic()
    time.sleep(seconds)
    return (verdict_count(daemon) - before) / (time.monotonic() - started)


def main(folder, *wanted):
    pairs = thumbnails(belt_pairs(300, seed=0), 96)
    backbone = Backbone(str(write_backbone(folder / "backbone")), choose_hardware("cpu", "float32"))
    fit_model(Job(read_manifest(write_manifest(folder / "pairs", pairs)), [], folder / "model"), backbone)
    with (
        local_stack() as stack,
        closing(Line(stack, "side", folder / "model")) as line,
        closing(Receiver()) as receiver,
        closing(Proxy(urlsplit(stack.redis_url).port)) as to_redis,
        closing(Proxy(urlsplit(receiver.url).port)) as to_webhook,
    ):
        urls = {"redis": f"redis://127.0.0.1:{to_redis.port}", "webhook_url": f"http://127.0.0.1:{to_webhook.port}"}
        rules = {"join_window_s": WINDOW_S, "batch_size": 64, "alert_limit": 10, "alert_slack": 0.4}
        daemon = line.start(**urls, **rules).wait_until_ready()
        feeder, shares = Feeder(line, daemon, pairs), []
        feeder.start()
        for name, (begin, end) in troubles(line, daemon, to_redis, to_webhook).items():
            if wanted and not any(word in name for word in wanted):
                continue
            time.sleep(HEALTHY_S)  # It warms up, or catches up with what it owes.
            healthy = rate(daemon, HEALTHY_S)
            begin()
            shares.append(rate(daemon, TROUBLED_S) / healthy)
            end()
            print(f"{name}: {shares[-1]:.0%} of {healthy:.0f} verdicts a second", flush=True)
        feeder.running = False
        feeder.join()
    return min(shares) < LEAST_SHARE


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), *sys.argv[1:]))
