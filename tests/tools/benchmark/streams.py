"""Runs from Kafka to Kafka, on the local servers. They share the machine with the contestant."""

import json
import os
import sys
import time
import uuid
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from itertools import islice

import numpy as np
import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmark.workload import Run, in_a_new_process, peak_bytes
from harness import eventually
from wood_monitor.kafka import clients
from wood_monitor.settings import load_settings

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

    def send(self, workload, number, at):
        (image, text), (source, _) = workload.pairs[number], workload.origin_of(number)
        when = round(1000 * at)
        self._producer.produce(f"{self.prefix}.reports", text, str(number), timestamp=when - 1)
        self._producer.produce(f"{self.prefix}.frames", image, str(number), timestamp=when, headers={"source": source})

    def fill(self, workload):
        """A backlog whose last pair came a minute ago."""
        first = time.time() - 60 - workload.origin_of(len(workload.pairs) - 1)[1]
        for number in range(len(workload.pairs)):
            self.send(workload, number, first + workload.origin_of(number)[1])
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
    count = len(workload.pairs)
    with closing(Topics(stack)) as topics:
        topics.fill(workload)
        with running_daemon(stack, topics, workload) as (process, ready, start_s):
            first, before = topics.verdicts(workload.untimed), _cpu_seconds(process, stack)
            rest, after = topics.verdicts(count - workload.untimed), _cpu_seconds(process, stack)
            notes = {f"ms of CPU a pair in {name}": 1000 * (after[name] - before[name]) / len(rest) for name in after}
            notes["s to ready"] = start_s
            if workload.origins:
                notes["percent unchanged"] = 100 * np.mean([b'"unchanged":true' in each.value() for each in rest])
            rate = _rate_after(workload.untimed, first + rest) if first else count / (_times(rest)[-1] - ready)
            return Run(rate, peak_bytes(process.pid), notes=notes)


def _cpu_seconds(daemon, stack):
    processes = {"the daemon": daemon, "Kafka": stack.kafka.process, "Redis": stack.redis.process}
    seconds = {name: sum(psutil.Process(each.pid).cpu_times()[:2]) for name, each in processes.items()}
    seconds["its helpers"] = sum(sum(each.cpu_times()[:2]) for each in psutil.Process(daemon.pid).children())
    (loop,) = (thread for thread in psutil.Process(daemon.pid).threads() if thread.id == daemon.pid)
    return seconds | {"the loop's thread": loop.user_time + loop.system_time}


def _times(verdicts):
    return sorted(verdict.timestamp()[1] / 1000 for verdict in verdicts)


def _rate_after(untimed, verdicts):
    times = _times(verdicts)
    return (len(times) - untimed) / (times[-1] - times[untimed - 1])


def latencies(workload, stack, pairs_per_s):
    """From sending a pair to reading its committed verdict, with arrivals at random."""
    gaps = np.random.default_rng(0).exponential(1 / pairs_per_s, len(workload.pairs))
    with closing(Topics(stack)) as topics, running_daemon(stack, topics, workload):
        due, sent, seconds = time.time() + gaps.cumsum(), [], []
        while len(seconds) < len(due):
            assert time.time() < due[-1] + PATIENCE_S
            if len(sent) < len(due) and time.time() >= due[len(sent)]:
                sent.append(time.time())
                topics.send(workload, len(sent) - 1, sent[-1])
            elif verdict := topics.poll(0.01):
                seconds.append(time.time() - sent[int(verdict.key())])
        return seconds


def other_consumer(consume, workload, stack):
    with closing(Topics(stack)) as topics:
        topics.fill(workload)
        run = in_a_new_process(consume, workload, stack.kafka_address, topics.prefix)
        verdicts = topics.verdicts(len(workload.pairs))
        return replace(run, pairs_per_s=_rate_after(workload.untimed, verdicts)) if workload.untimed else run
