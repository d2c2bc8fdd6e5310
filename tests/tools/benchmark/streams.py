"""Runs from Kafka to Kafka, on the local servers. They share the machine with the contestant."""

import json
import os
import sys
import time
import uuid
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import islice

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition
from kafka import KafkaConsumer, KafkaProducer
from PIL import Image

from benchmark.workload import NEGLIGIBLE_ARCHITECTURE, Run, in_a_new_process, peak_bytes
from harness import eventually
from wood_monitor.kafka import clients
from wood_monitor.model.inputs.images import decode
from wood_monitor.settings import load_settings

SOURCES = 40
PATIENCE_S = 120


class Topics:
    """A new prefix's, with the default number of partitions."""

    def __init__(self, stack):
        self.settings = load_settings(kafka=stack.kafka_address, prefix=uuid.uuid4().hex)
        self.prefix = self.settings.prefix
        clients.ensure_topics(self.settings, self.settings.topics)
        self._producer = Producer({"bootstrap.servers": stack.kafka_address})
        self._verdicts = Consumer({"bootstrap.servers": stack.kafka_address, "group.id": "unused"})
        partitions = range(self.settings.new_topic_partitions)
        self._verdicts.assign([TopicPartition(f"{self.prefix}.verdicts", number, 0) for number in partitions])

    def send(self, number, pair, at):
        image, text = pair
        when, source = round(1000 * at), {"source": f"camera-{number % SOURCES}"}
        self._producer.produce(f"{self.prefix}.reports", text, str(number), timestamp=when - 1)
        self._producer.produce(f"{self.prefix}.frames", image, str(number), timestamp=when, headers=source)

    def fill(self, pairs):
        """A backlog, as if a pair had come every 10 ms until a minute ago."""
        first = time.time() - 60 - len(pairs) / 100
        for number, pair in enumerate(pairs):
            self.send(number, pair, first + number / 100)
            if number % 1000 == 0:
                self._producer.flush()
        self._producer.flush()

    def poll(self, timeout_s):
        """The next committed verdict, if there is one in time."""
        return self._verdicts.poll(timeout_s)

    def verdicts(self, count):
        found = list(islice(iter(lambda: self.poll(PATIENCE_S), None), count))
        assert len({verdict.key() for verdict in found}) == count
        assert all(json.loads(verdict.value())["score"] is not None for verdict in found)
        return found

    def close(self):
        self._producer.flush(PATIENCE_S)
        self._verdicts.close()


@contextmanager
def running_daemon(stack, topics, workload):
    """Yields the process, when it became ready, and how long that took."""
    flags = ["--model", workload.model, "--kafka", stack.kafka_address, "--redis", stack.redis_url]
    command = [sys.executable, "-m", "wood_monitor", "run", *flags, "--prefix", topics.prefix]
    launched = time.time()
    child = stack.children.start(topics.prefix, command, os.environ | {"WOOD_BATCH_SIZE": str(workload.batch_size)})
    try:
        lines = eventually(
            lambda: (
                child.check_running() or [line for line in child.log.read_text().split("\n")[:-1] if '"ready"' in line]
            )
        )
        ready = datetime.fromisoformat(json.loads(lines[0])["timestamp"]).timestamp()
        yield child.process, ready, ready - launched
    finally:
        stack.children.stop(child)


def our_daemon(workload, stack):
    with closing(Topics(stack)) as topics:
        topics.fill(workload.pairs)
        with running_daemon(stack, topics, workload) as (process, ready, start_s):
            ended = max(verdict.timestamp()[1] for verdict in topics.verdicts(len(workload.pairs))) / 1000
            return Run(len(workload.pairs) / (ended - ready), peak_bytes(process.pid), notes={"s to ready": start_s})


def latencies(workload, stack, pairs_per_s):
    """From sending a pair to reading its committed verdict, with arrivals at random."""
    gaps = np.random.default_rng(0).exponential(1 / pairs_per_s, len(workload.pairs))
    with closing(Topics(stack)) as topics, running_daemon(stack, topics, workload):
        due, sent, seconds = time.time() + gaps.cumsum(), [], []
        while len(seconds) < len(due):
            assert time.time() < due[-1] + PATIENCE_S
            if len(sent) < len(due) and time.time() >= due[len(sent)]:
                sent.append(time.time())
                topics.send(len(sent) - 1, workload.pairs[len(sent) - 1], sent[-1])
            elif verdict := topics.poll(0.01):
                seconds.append(time.time() - sent[int(verdict.key())])
        return seconds


def other_consumer(consume, workload, stack):
    with closing(Topics(stack)) as topics:
        topics.fill(workload.pairs)
        run = in_a_new_process(consume, workload, stack.kafka_address, topics.prefix)
        topics.verdicts(len(workload.pairs))
        return run


def bare_loop(workload, kafka, prefix):
    """Consume, decode and produce, with no join, model, transaction or Redis."""
    frames = KafkaConsumer(f"{prefix}.frames", bootstrap_servers=kafka, auto_offset_reset="earliest")
    with closing(frames), closing(KafkaProducer(bootstrap_servers=kafka)) as producer:
        started = None
        for _, frame in zip(workload.pairs, frames, strict=False):
            started = started or time.perf_counter()
            pixels = decode(frame.value, NEGLIGIBLE_ARCHITECTURE["image_size"], Image.Resampling.BICUBIC)
            producer.send(f"{prefix}.verdicts", json.dumps({"score": int(pixels[0, 0, 0])}).encode(), frame.key)
        producer.flush()
        return Run(len(workload.pairs) / (time.perf_counter() - started), peak_bytes())
