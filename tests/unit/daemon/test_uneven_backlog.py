"""One replica has a long backlog, and another has a partition that was added since, and so is far ahead."""

from collections import deque
from types import SimpleNamespace

import pytest

from memory_kafka import MemoryKafka, Replica
from scores import NOW, Rig, observation
from wood_monitor.stream.offsets import MAX_SPAN

START, FRAMES = NOW.timestamp(), 400
IN_ORDER = [str(second) for second in range(2 * FRAMES)]


class PacedWorker:
    batch_size, is_draining, is_saturated = 8, False, False

    def __init__(self, kafka, seconds_a_frame):
        self._kafka, self.seconds_a_frame, self._pairs, self._free_at = kafka, seconds_a_frame, deque(), 0
        self.submit, self.discard_all, self.expect_suspects = self._pairs.extend, self._pairs.clear, lambda: None

    is_busy = has_work = property(lambda self: bool(self._pairs))
    has_room = property(lambda self: not self._pairs)

    def serving(self):
        return SimpleNamespace(current=SimpleNamespace(version="paced", seeds={}, reference=observation().reference))

    def poll(self, _):
        if not self._pairs or self._kafka.now < self._free_at:
            return []
        self._free_at, frame = self._kafka.now + self.seconds_a_frame, self._pairs.popleft().frame
        return [observation(second=int(frame.id), id=frame.id).model_copy(update={"frame": frame.position})]


class Site:
    """Its frames all have their notes, but for those `without_a_note`."""

    def __init__(self, without_a_note=()):
        self.kafka, self._settings = MemoryKafka(frame_partitions=1, report_partitions=1), Rig().settings
        self.kafka.topics["frames"].append([])
        for second, name in enumerate(IN_ORDER):
            self.kafka.send("frames", name, b"pixels", second // FRAMES, START + second, {"source": b"cam"})
            if second not in without_a_note:
                self.kafka.send("reports", name, b"a note", 0, START + second)
        self.kafka.now = START + 2 * FRAMES
        self.replicas = [Replica(self.kafka, self._settings, PacedWorker(self.kafka, pace)) for pace in (6, 0)]

    def until(self, condition):
        while not condition():
            assert self.kafka.now < START + 10 * FRAMES * 2
            for replica in self.replicas:
                replica.step(0.13)

    def until_judged(self, count):
        self.until(lambda: len(self.kafka.verdict_ids()) >= count)


@pytest.mark.parametrize("restarts", [False, True])
def test_frames_that_are_ahead_wait_for_longer_than_a_groups_offsets_can_tell(restarts):
    site = Site()
    site.until(lambda: len(site.kafka.topics["observations"][0]) > 1.5 * MAX_SPAN)
    assert 0 < len(site.kafka.verdict_ids()) < FRAMES
    site.replicas[0].producer.loses_next_answer = restarts
    site.until_judged(2 * FRAMES)
    assert site.kafka.verdict_ids() == IN_ORDER


@pytest.mark.parametrize("restarts", [False, True])
def test_a_crowd_that_is_released_at_once_is_judged_over_several_steps(restarts, draining):
    """Or the replica would send no marks meanwhile, and the others would give up on its partitions."""
    site = draining
    assert len(site.kafka.verdict_ids()) <= FRAMES + 50
    site.replicas[0].producer.loses_next_answer = restarts
    site.until_judged(2 * FRAMES)
    assert site.kafka.verdict_ids() == IN_ORDER
    assert site.kafka.unsent() == []


@pytest.fixture
def draining(monkeypatch):
    """The owner has begun to judge a crowd that had long waited."""
    monkeypatch.setattr("wood_monitor.daemon.owner.RECORDS_PER_POLL", 50)
    site = Site()
    site.replicas[0].worker.seconds_a_frame = 0.5
    site.until_judged(FRAMES + 1)
    return site


def test_a_replica_is_behind_for_as_long_as_late_frames_are_due(draining):
    owner = draining.replicas[0].loop._owner
    assert owner.longest_wait_s(draining.kafka.now) == pytest.approx(draining.kafka.now - START - FRAMES, abs=55)


def test_a_partition_that_is_not_read_while_a_crowd_is_judged_is_on_hold(draining):
    reader = draining.replicas[0].reader
    reader._awaited_since = {0: draining.kafka.now - 10}
    assert [reader.marks(True, is_paused)[0].is_on_hold for is_paused in (False, True)] == [False, True]


@pytest.fixture
def paused(monkeypatch):
    """The replica that is ahead owns no source. The last frame that it has read has no note."""
    monkeypatch.setattr("wood_monitor.daemon.reader.REPORTS_PER_POLL", 12)
    monkeypatch.setattr("wood_monitor.stream.ordering.CROWD", 50)
    site = Site(without_a_note=[FRAMES + 63])
    site.until_judged(FRAMES // 8)
    return site


def test_a_replica_pauses_while_it_is_ahead_and_finishes_what_it_has_read(paused):
    ahead = paused.replicas[1]
    assert paused.kafka.committed_offsets()[1] == ahead.frames.positions()[1] == 64
    assert ahead.loop.stall_cause() is None
    paused.replicas[0].worker.seconds_a_frame = 0
    paused.until_judged(2 * FRAMES)
    assert paused.kafka.verdict_ids() == IN_ORDER


def test_a_paused_partition_is_on_hold_and_so_never_stuck(paused):
    assert [mark.is_on_hold for mark in paused.replicas[1].reader.marks(is_working=False)] == [True]


def test_a_paused_replica_that_hears_no_marks_says_so(paused):
    ahead = paused.replicas[1]
    ahead.stores.observations.read_only(())
    paused.until(ahead.loop.stall_cause)
    assert ahead.loop.stall_cause() == "observations cannot be read"
