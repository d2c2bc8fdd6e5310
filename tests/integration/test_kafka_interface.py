"""One suite for both sides of the seam: our kafka-python clients on a real broker, and their in-memory twin."""

import time
from contextlib import closing

import pytest
from kafka.errors import CommitFailedError, OffsetOutOfRangeError

from harness import eventually
from memory_kafka import MemoryKafka
from wood_monitor.kafka.clients import ensure_daemon_topics
from wood_monitor.kafka.consumers import GroupConsumer, WholeTopicConsumer
from wood_monitor.kafka.interface import InternalRecord, Offsets
from wood_monitor.kafka.producer import TransactionalProducer
from wood_monitor.messages import Verdict
from wood_monitor.settings import load_settings
from wood_monitor.stream.offsets import Checkpoint


class RealKafka:
    """A real broker, with the twin's controls."""

    def __init__(self, line):
        self._line, self._settings = line, load_settings(kafka=line.stack.kafka_address, prefix=line.prefix)
        ensure_daemon_topics(self._settings)

    def send(self, topic, key, value, partition=0, time=None, headers=None):
        record = value, key.encode(), list((headers or {}).items()), partition, time and round(1000 * time)
        self._line.producer.send(self._settings.topics[topic], *record).get()

    def expire(self, role):
        self._line.expire(role)

    def recreate(self, role):
        self._line.recreate(role)

    def frames(self):
        return GroupConsumer(self._settings)

    def consumer(self, role):
        return WholeTopicConsumer(self._settings, role)

    def producer(self):
        return TransactionalProducer(self._settings)

    def verdict_ids(self):
        return [verdict["id"] for verdict in self._line.read("verdicts")]

    def committed_offsets(self):
        found = self._line.admin.list_group_offsets(self._settings.group)[self._settings.group]
        assert {partition.topic for partition in found} <= {self._settings.topics["frames"]}
        return {partition.partition: at.offset for partition, at in found.items()}


@pytest.fixture(params=["real", "twin"])
def kafka(request):
    return RealKafka(request.getfixturevalue("line")) if request.param == "real" else MemoryKafka()


def verdict(name):
    return Verdict(id=name, source="cam", status="unpaired", model_version="v")


def work(name):
    return [verdict(name), InternalRecord("state", 0, name.encode(), b"")]


def assigned(frames, other_than=None):
    def poll():
        assert frames.poll(1, 1) == []  # Partitions come paused.
        assignment = frames.assignment
        # A group that has yet to learn of a new topic assigns nothing, and then rebalances.
        is_usable = assignment and assignment is not other_than and assignment.partitions
        return assignment if is_usable else None

    return eventually(poll)


def rebalance(kafka):
    with closing(kafka.frames()) as newcomer:
        newcomer.poll(1, 1)


def read(consumer, count):
    records = []
    eventually(lambda: records.extend(consumer.poll(1, count - len(records))) or len(records) >= count, 30)
    return records


def keys(records):
    return [record.key.decode() for record in records]


def test_a_record_comes_as_it_was_sent_and_a_paused_partition_waits(kafka):
    sent_at = int(time.time()) - 0.5
    kafka.send("frames", "paused", b"", partition=0)
    kafka.send("frames", "a", b"image", partition=1, time=sent_at, headers={"source": b"cam"})
    with closing(kafka.frames()) as frames:
        assignment = assigned(frames)
        assert assignment.partitions == frames.describe().partitions == {0, 1, 2}
        assert frames.rewind_to_committed(assignment) == {0: None, 1: None, 2: None}
        frames.read_only([1])
        (record,) = read(frames, 1)
        assert (record.position.partition, record.position.offset, record.time) == (1, 0, sent_at)
        assert (record.key, record.value, record.headers) == (b"a", b"image", {"source": b"cam"})
        assert frames.poll(0.3, 10) == []
        assert (frames.positions()[1], frames.end_offsets()) == (1, ({0: 1, 1: 1, 2: 0}, False))
        frames.read_only([0])
        assert keys(read(frames, 1)) == ["paused"]


def test_reading_goes_on_from_the_committed_checkpoint_or_from_a_seek(kafka):
    for key in "abc":
        kafka.send("frames", key, b"")
    with closing(kafka.frames()) as frames, closing(kafka.producer()) as producer:
        assignment = assigned(frames)
        producer.commit([verdict("a")], Offsets({"frames": {0: Checkpoint(1, "metadata")}}, assignment))
        assert frames.rewind_to_committed(assignment)[0] == (1, "metadata")
        frames.read_only([0])
        assert keys(read(frames, 2)) == ["b", "c"]
        frames.seek({0: 2})
        assert keys(read(frames, 1)) == ["c"]
    assert kafka.verdict_ids() == ["a"]


def test_work_from_before_a_rebalance_is_fenced_and_leaves_no_trace(kafka):
    with closing(kafka.frames()) as frames, closing(kafka.producer()) as producer:
        stale = assigned(frames)
        rebalance(kafka)
        current = assigned(frames, other_than=stale)
        with pytest.raises(CommitFailedError):
            producer.commit(work("stale"), Offsets({"observations": {0: Checkpoint(5, "")}}, stale))
        producer.commit(work("current"), Offsets({"frames": {1: Checkpoint(7, "")}}, current))
        assert frames.committed("observations", [0]) == {0: None}
    with closing(kafka.consumer("state")) as state:
        state.start_from(state.describe().partitions, 0)
        assert keys(read(state, 1)) == ["current"]
    assert eventually(kafka.verdict_ids) == ["current"]
    assert kafka.committed_offsets() == {1: 7}


def test_internal_records_go_to_their_partitions_and_each_transaction_takes_one_more_offset(kafka):
    with closing(kafka.frames()) as frames, closing(kafka.producer()) as producer:
        producer.commit([InternalRecord("observations", 2, None, b"marks"), InternalRecord("state", 1, b"a", b"part")])
        offsets = Offsets({"observations": {2: Checkpoint(1, "metadata")}}, assigned(frames))
        producer.commit([InternalRecord("state", 1, b"a", None)], offsets)
        assert frames.committed("observations", [1, 2]) == {1: None, 2: (1, "metadata")}
        assert frames.committed("frames", [2]) == {2: None}
    with closing(kafka.consumer("observations")) as observations, closing(kafka.consumer("state")) as state:
        assert observations.describe().partitions == state.describe().partitions == {0, 1, 2}
        observations.start_from([2], 0)
        assert [(each.key, each.value) for each in read(observations, 1)] == [(None, b"marks")]
        state.start_from([0, 1], 0)
        assert [(each.position.offset, each.value) for each in read(state, 2)] == [(0, b"part"), (2, None)]
        eventually(lambda: not state.poll(0.1, 1) and state.positions() == {0: 0, 1: 4})
        assert state.end_offsets().offsets == {0: 0, 1: 4, 2: 0}
        state.read_only(())
        state.start_from([1], 0)  # As the next owner does.
        state.seek({1: 2})
        assert [each.value for each in read(state, 1)] == [None]


def test_a_partition_that_comes_back_after_a_rebalance_is_read_again(kafka):
    kafka.send("frames", "uncommitted", b"image")
    with closing(kafka.frames()) as frames:
        assignment = None
        for _ in range(2):
            assignment = assigned(frames, other_than=assignment)
            frames.rewind_to_committed(assignment)
            frames.read_only([0])
            assert keys(read(frames, 1)) == ["uncommitted"]
            rebalance(kafka)


def test_reports_start_at_a_time_and_at_the_end_of_a_partition_that_has_none_since(kafka):
    now = int(time.time())
    for key, partition, age_s in [("old", 0, 30), ("recent", 0, 10), ("late", 0, 40), ("old too", 1, 30)]:
        kafka.send("reports", key, b"", partition, now - age_s)
    with closing(kafka.consumer("reports")) as reports:
        reports.start_from(reports.describe().partitions, now - 10)
        assert reports.positions() == {0: 1, 1: 1}
        assert keys(read(reports, 2)) == ["recent", "late"]


def test_reading_passes_over_expired_frames_and_a_recreated_topic_has_another_id(kafka):
    kafka.send("frames", "expired", b"")
    with closing(kafka.frames()) as frames:
        frames.rewind_to_committed(assigned(frames))
        frames.seek({0: 0})
        kafka.expire("frames")
        kafka.send("frames", "kept", b"")
        frames.read_only([0])
        assert (keys(read(frames, 1)), frames.start_offsets([0, 1])) == (["kept"], {0: 1, 1: 0})
        before = frames.describe()
        kafka.recreate("frames")
        assert frames.describe().id not in ("", before.id)


def test_reading_never_passes_over_expired_observations(kafka):
    kafka.send("observations", "expired", b"")
    with closing(kafka.consumer("observations")) as observations:
        observations.start_from(observations.describe().partitions, 0)
        kafka.expire("observations")
        kafka.send("observations", "kept", b"")
        observations.seek({0: 0})
        with pytest.raises(OffsetOutOfRangeError):
            read(observations, 1)
        observations.start_from([0], 0)
        observations.seek(observations.start_offsets([0]))
        assert keys(read(observations, 1)) == ["kept"]


def test_a_consumer_that_reconnects_joins_again(kafka):
    with closing(kafka.frames()) as frames:
        assigned(frames)
        frames.reconnect()
        assert (frames.assignment, frames.positions()) == (None, {})
        assert assigned(frames).partitions == {0, 1, 2}
