"""An in-memory twin of `wood_monitor.kafka.interface`, and a replica that runs on it.

test_kafka_interface.py holds the twin to the real clients.
"""

import json
import uuid
from types import SimpleNamespace

import zstandard
from kafka.errors import CommitFailedError, KafkaError, KafkaTimeoutError, OffsetOutOfRangeError

from wood_monitor.alerts.migration import Recalled
from wood_monitor.daemon.health import Progress
from wood_monitor.daemon.loop import Loop
from wood_monitor.daemon.owner import Stores
from wood_monitor.daemon.reader import PairReader
from wood_monitor.kafka.interface import Assignment, DeadLettersError, EndOffsets, InternalRecord, TopicInfo
from wood_monitor.kafka.observation_log import record_of
from wood_monitor.kafka.state_log import StateLog, Unsent
from wood_monitor.messages import Alert, DeadLetter, Position, Verdict
from wood_monitor.sources.source import Source
from wood_monitor.stream.records import Record


class MemoryKafka:
    """Nothing waits. With `random`, each poll brings some records of just one partition, as a real one may."""

    def __init__(self, frame_partitions=3, report_partitions=2, random=None):
        counts = {"frames": frame_partitions, "reports": report_partitions}
        counts |= dict.fromkeys(("observations", "state"), frame_partitions)
        self.topics = {topic: [[] for _ in range(count)] for topic, count in counts.items()}
        self.random, self.now, self.is_down = random, 10_000.0, False
        self.checkpoints, self.published = {"frames": {}, "observations": {}}, []
        self.topic_ids, self.log_starts, self.takes_letters = dict.fromkeys(counts, "first"), {}, True
        self.members, self.generation = [], 0

    def send(self, topic, key, value, partition=0, time=None, headers=None):
        log, key = self.topics[topic][partition], key.encode() if isinstance(key, str) else key
        position = Position(topic=topic, partition=partition, offset=len(log))
        log.append(Record(position, self.now if time is None else time, key, value, headers or {}))

    def send_command(self, command):
        record = record_of(command, len(self.topics["observations"]))
        self.send(record.role, record.key, record.value, record.partition)

    def expire(self, role):
        self.log_starts[role] = dict(enumerate(map(len, self.topics[role])))

    def recreate(self, role):
        self.topics[role] = [[] for _ in self.topics[role]]
        self.topic_ids[role], self.checkpoints[role], self.log_starts[role] = uuid.uuid4().hex, {}, {}

    def frames(self):
        return _FrameConsumer(self, "frames")

    def consumer(self, role):
        return _PartitionConsumer(self, role)

    def producer(self):
        return _Producer(self)

    def verdict_ids(self):
        return [message.id for message in self.published if isinstance(message, Verdict)]

    def committed_offsets(self, role="frames"):
        return {partition: checkpoint.offset for partition, checkpoint in self.checkpoints[role].items()}

    def unsent(self, kind=Alert):
        """The messages that were committed for the publisher."""
        records = [each for log in self.topics["state"] for each in log if each and json.loads(each.key)[0] == "unsent"]
        messages = [Unsent.model_validate_json(zstandard.decompress(each.value)).message for each in records]
        return [message for message in messages if isinstance(message, kind)]

    def sources(self):
        """As a new owner would find them."""
        count = len(self.topics["state"])
        log = StateLog(self.consumer("state"), range(count), count)
        while not log.catch_up():
            pass
        return {name: Source.unpack(parts) for name, parts in log.sources.items() if parts}


class Replica:
    """The real loop, reader and owner. With no Redis and no publisher, alerts stay in the state topic."""

    def __init__(self, kafka, settings, worker):
        self.kafka, self.worker, self.producer, self.frames = kafka, worker, kafka.producer(), kafka.frames()
        self.reader = PairReader(self.frames, kafka.consumer("reports"), settings, lambda: kafka.now)
        self.mirrored, self.handed_on, self.progress = [], [], Progress(settings)
        mirror = SimpleNamespace(
            templates={},
            recall=lambda *_: Recalled(),
            note=lambda _, frames: self.mirrored.extend(each.verdict.id for each in frames),
            **dict.fromkeys(("flush", "disown", "finish_recall"), lambda: None),
        )
        publisher = SimpleNamespace(
            takes_letters=False, waiting_letters=0, add=self.handed_on.extend, disown=self.handed_on.clear
        )
        self.stores = Stores(kafka.consumer("observations"), kafka.consumer("state"), mirror, publisher)
        self.loop = Loop(settings, self.reader, worker, self.producer, self.stores, self.progress, lambda: kafka.now)

    def step(self, seconds=0.1):
        self.kafka.now += seconds
        try:
            self.loop.step()
        except KafkaError as error:
            self.loop.recover(error)

    def until(self, condition):
        assert any(self.step() or condition() for _ in range(5000))

    def settle(self, seconds=15):
        """Until that long has passed since the worker last had anything to do."""
        end = self.kafka.now + seconds
        while self.kafka.now <= end:
            self.step()
            end = self.kafka.now + seconds if self.worker.is_busy else end

    def die(self):
        self.frames.close()


class _Consumer:
    def __init__(self, kafka, topic):
        self._kafka, self.topic = kafka, topic
        self._positions, self._paused = {}, set()

    @property
    def _logs(self):
        return self._kafka.topics[self.topic]

    def describe(self):
        if self._kafka.is_down:
            raise KafkaTimeoutError
        return TopicInfo(self._kafka.topic_ids[self.topic], frozenset(range(len(self._logs))))

    def reconnect(self):
        self.close()
        self._positions, self.assignment = {}, None

    def poll(self, timeout_s, max_records):
        partitions = [] if self._kafka.is_down else sorted(self._positions.keys() - self._paused)
        if partitions and (random := self._kafka.random):
            partitions, max_records = [random.choice(partitions)], min(max_records, random.choice([1, 2, 4, 500]))
        records = []
        for partition in partitions:
            start = self.start_offsets([partition])[partition]
            if not start <= self._positions[partition] <= len(self._logs[partition]):
                if self.topic == "observations":
                    raise OffsetOutOfRangeError
                self._positions[partition] = start
            found = self._logs[partition][self._positions[partition] :][: max_records - len(records)]
            self._positions[partition] += len(found)
            records += filter(None, found)
        return records

    def read_only(self, partitions):
        self._paused = self._positions.keys() - set(partitions)

    def seek(self, offsets):
        self._positions |= offsets

    def positions(self):
        return dict(self._positions)

    def start_offsets(self, partitions):
        return {partition: self._kafka.log_starts.get(self.topic, {}).get(partition, 0) for partition in partitions}

    def end_offsets(self):
        if self._kafka.is_down:
            raise KafkaTimeoutError
        return EndOffsets(dict(enumerate(map(len, self._logs))))

    def close(self):
        pass


class _FrameConsumer(_Consumer):
    assignment = None

    def poll(self, timeout_s, max_records):
        kafka = self._kafka
        if self not in kafka.members:
            kafka.members.append(self)
            kafka.generation += 1
        if not self.assignment or self.assignment.membership != kafka.generation:
            own = list(range(len(self._logs)))[kafka.members.index(self) :: len(kafka.members)]
            # As in kafka-python, a partition that comes back keeps its position.
            self._positions = {partition: self._positions.get(partition, 0) for partition in own}
            self._paused, self.assignment = set(own), Assignment(frozenset(own), kafka.generation)
        return super().poll(timeout_s, max_records)

    def committed(self, role, partitions):
        return {partition: self._kafka.checkpoints[role].get(partition) for partition in partitions}

    def rewind_to_committed(self, assignment):
        checkpoints = self.committed("frames", assignment.partitions)
        self.seek(
            self.start_offsets(checkpoints) | {number: each.offset for number, each in checkpoints.items() if each}
        )
        return checkpoints

    def committed_ends(self, partitions):
        return {partition: len(self._logs[partition]) for partition in partitions}

    def close(self):
        if self in self._kafka.members:
            self._kafka.members.remove(self)
            self._kafka.generation += 1


class _PartitionConsumer(_Consumer):
    def start_from(self, partitions, start):
        self._paused = set()
        self._positions = {
            partition: next((each.position.offset for each in log if each and each.time >= start), len(log))
            for partition, log in enumerate(self._logs)
            if partition in partitions
        }


class _Producer:
    loses_next_answer = False  # The commit then succeeds, and its caller cannot know.
    fails_next_commit = False

    def __init__(self, kafka):
        self._kafka = kafka

    def connect(self):
        if self._kafka.is_down:
            raise KafkaTimeoutError

    def commit(self, messages, offsets=None):
        self.connect()
        if not self._kafka.takes_letters and any(isinstance(each, DeadLetter) for each in messages):
            raise DeadLettersError
        if self.fails_next_commit or (offsets and offsets.assignment.membership != self._kafka.generation):
            self.fails_next_commit = False
            raise CommitFailedError
        records = [each for each in messages if isinstance(each, InternalRecord)]
        for record in records:
            self._kafka.send(record.role, record.key, record.value, record.partition)
        for role, partition in {(record.role, record.partition) for record in records}:
            self._kafka.topics[role][partition].append(None)  # The transaction's marker takes an offset.
        self._kafka.published += [each for each in messages if not isinstance(each, InternalRecord)]
        for role, checkpoints in offsets.checkpoints.items() if offsets else ():
            assert all(len(each.metadata) <= 4096 for each in checkpoints.values()), "too long for a broker"
            self._kafka.checkpoints[role] |= checkpoints
        if self.loses_next_answer:
            self.loses_next_answer = False
            raise KafkaTimeoutError

    def close(self):
        pass
