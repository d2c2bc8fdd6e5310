"""An in-memory twin of `wood_monitor.kafka.interface`. test_kafka_interface.py holds it to the real clients."""

import uuid

from kafka.errors import CommitFailedError, KafkaTimeoutError

from wood_monitor.kafka.interface import Assignment, DeadLettersError, EndOffsets, TopicInfo
from wood_monitor.messages import DeadLetter, Position, Verdict
from wood_monitor.stream.records import Record


class MemoryKafka:
    """Nothing waits. With `random`, each poll brings a few records of just one partition, as a real one may."""

    def __init__(self, frame_partitions=3, report_partitions=2, random=None):
        counts = {"frames": frame_partitions, "reports": report_partitions}
        self.topics = {topic: [[] for _ in range(count)] for topic, count in counts.items()}
        self.random, self.now, self.is_down = random, 10_000.0, False
        self.checkpoints, self.published = {}, []
        self.topic_ids, self.log_starts, self.takes_letters = dict.fromkeys(counts, "first"), {}, True
        self.members, self.generation = [], 0

    def send(self, topic, key, value, partition=0, time=None, headers=None):
        log = self.topics[topic][partition]
        position = Position(topic=topic, partition=partition, offset=len(log))
        log.append(Record(position, self.now if time is None else time, key.encode(), value, headers or {}))

    def expire_frames(self):
        self.log_starts = dict(enumerate(map(len, self.topics["frames"])))

    def recreate_frames(self):
        self.topics["frames"] = [[] for _ in self.topics["frames"]]
        self.topic_ids["frames"], self.checkpoints, self.log_starts = uuid.uuid4().hex, {}, {}

    def frames(self):
        return _FrameConsumer(self, "frames")

    def reports(self):
        return _ReportConsumer(self, "reports")

    def producer(self):
        return _Producer(self)

    def verdict_ids(self):
        return [message.id for message in self.published if isinstance(message, Verdict)]

    def committed_offsets(self):
        return {partition: checkpoint.offset for partition, checkpoint in self.checkpoints.items()}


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
            partitions, max_records = [random.choice(partitions)], random.randint(1, min(max_records, 4))
        records = []
        for partition in partitions:
            start = self._kafka.log_starts.get(partition, 0) if self.topic == "frames" else 0
            if not start <= self._positions[partition] <= len(self._logs[partition]):
                self._positions[partition] = start
            found = self._logs[partition][self._positions[partition] :][: max_records - len(records)]
            self._positions[partition] += len(found)
            records += found
        return records

    def read_only(self, partitions):
        self._paused = self._positions.keys() - set(partitions)

    def positions(self):
        return dict(self._positions)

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

    def rewind_to_committed(self, assignment):
        checkpoints = {partition: self._kafka.checkpoints.get(partition) for partition in assignment.partitions}
        self.seek(
            self.start_offsets(checkpoints) | {number: each.offset for number, each in checkpoints.items() if each}
        )
        return checkpoints

    def start_offsets(self, partitions):
        return {partition: self._kafka.log_starts.get(partition, 0) for partition in partitions}

    def committed_ends(self, partitions):
        return {partition: len(self._logs[partition]) for partition in partitions}

    def seek(self, offsets):
        self._positions |= offsets

    def close(self):
        if self in self._kafka.members:
            self._kafka.members.remove(self)
            self._kafka.generation += 1


class _ReportConsumer(_Consumer):
    def start_from(self, partitions, start):
        self._positions = {
            partition: next((each.position.offset for each in log if each.time >= start), len(log))
            for partition, log in enumerate(self._logs)
            if partition in partitions
        }


class _Producer:
    loses_next_answer = False  # The commit then succeeds, and its caller cannot know.

    def __init__(self, kafka):
        self._kafka = kafka

    def connect(self):
        if self._kafka.is_down:
            raise KafkaTimeoutError

    def commit(self, messages, offsets=None):
        self.connect()
        if not self._kafka.takes_letters and any(isinstance(each, DeadLetter) for each in messages):
            raise DeadLettersError
        if offsets and offsets.assignment.membership != self._kafka.generation:
            raise CommitFailedError
        self._kafka.published += messages
        self._kafka.checkpoints |= offsets.checkpoints if offsets else {}
        if self.loses_next_answer:
            self.loses_next_answer = False
            raise KafkaTimeoutError

    def close(self):
        pass
