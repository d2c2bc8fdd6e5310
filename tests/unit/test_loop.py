"""The daemon's loop, with its real reader and worker, on the in-memory Kafka."""

from collections import Counter
from contextlib import ExitStack, closing
from unittest.mock import Mock, create_autospec

import pytest
from kafka.errors import KafkaError, TopicAuthorizationFailedError

from memory_kafka import MemoryKafka
from samples import belt_pairs
from wood_monitor.daemon.alerter import Alerter
from wood_monitor.daemon.dead_letters import DeferredLetters
from wood_monitor.daemon.loop import Loop
from wood_monitor.daemon.model_watcher import LoadedModel, ServingModels
from wood_monitor.daemon.reader import PairReader
from wood_monitor.daemon.source_tracker import SourceTracker
from wood_monitor.daemon.verdicts import decide
from wood_monitor.daemon.watchdog import Watchdog
from wood_monitor.daemon.worker import Worker
from wood_monitor.data.image_store import ImageStore
from wood_monitor.errors import WoodError
from wood_monitor.messages import DeadLetter, Position
from wood_monitor.settings import load_settings
from wood_monitor.sources.threshold import Threshold

((IMAGE, TEXT),) = belt_pairs(1, seed=0)


class Replica:
    """Its Redis side only lists the ids that it is told to count."""

    def __init__(self, kafka, scorer):
        settings = load_settings(batch_wait_s=0, join_window_s=10, join_disorder_s=1, producer_timeout_s=0)
        self.kafka, self.counted, self.producer = kafka, [], kafka.producer()
        self.frames = kafka.frames()
        self.reader = PairReader(self.frames, kafka.reports(), settings, lambda: kafka.now)
        self.worker = Worker(lambda: ServingModels(LoadedModel(scorer, None)), ImageStore(settings), settings)
        sources, self.alerter = create_autospec(SourceTracker, instance=True), create_autospec(Alerter, instance=True)
        sources.decide = lambda batch: decide(batch, {"default": Threshold(0, "reference")}, {})
        sources.record = lambda _, verdicts, is_busy: self.counted.extend(verdict.id for verdict in verdicts)
        self.redis = Mock()
        self.letters = DeferredLetters(self.redis, Mock(flush=lambda job: job()), settings)
        self.loop = Loop(settings, self.reader, self.worker, sources, self.producer, self.alerter, self.letters)

    def step(self):
        self.kafka.now += 0.1
        try:
            self.loop.step()
        except KafkaError as error:
            self.loop.recover(error)

    def until(self, condition):
        assert any(self.step() or condition() for _ in range(5000))

    def losses(self):
        return [(loss.cause, loss.frames) for call in self.alerter.note_losses.call_args_list for loss in call.args[0]]

    def settle(self):
        """Until the join window has passed, and the worker has nothing left."""
        end = self.kafka.now + 15
        self.until(lambda: self.kafka.now > end and not self.worker.is_busy)


@pytest.fixture
def kafka():
    return MemoryKafka()


@pytest.fixture
def start(kafka, scorer, monkeypatch):
    monkeypatch.setattr(scorer, "batch_size", 4)
    with ExitStack() as workers:

        def replica():
            workers.enter_context(closing((new := Replica(kafka, scorer)).worker))
            return new

        yield replica


def send_pairs(kafka, count):
    for number in range(count):
        kafka.send("frames", str(number), IMAGE, partition=number % 3)
        kafka.send("reports", str(number), TEXT.encode(), partition=number % 2)
    return Counter(map(str, range(count)))


def test_each_frame_gets_one_verdict_and_is_counted_once(kafka, start):
    ids, replica = send_pairs(kafka, 12), start()
    replica.settle()
    assert Counter(kafka.verdict_ids()) == Counter(replica.counted) == ids
    assert None not in {verdict.score for verdict in kafka.published}
    assert kafka.committed_offsets() == {0: 4, 1: 4, 2: 4}


def test_unreadable_input_gets_a_dead_letter_and_a_lone_frame_is_unpaired(kafka, start):
    for key, image, report in [("bad frame", b"?", b"note"), ("bad report", IMAGE, b"\xff")]:
        kafka.send("frames", key, image)
        kafka.send("reports", key, report)
    kafka.send("frames", "alone", IMAGE)
    start().settle()
    letters = [message for message in kafka.published if isinstance(message, DeadLetter)]
    assert {str(each.position): each.cause for each in letters} == {
        "frames/0/0": "not_an_image",
        "reports/0/1": "not_utf8",
    }
    assert {each.id: (each.status, each.reason) for each in kafka.published if each not in letters} == {
        "bad frame": ("rejected", "not_an_image"),
        "bad report": ("rejected", "unreadable_report"),
        "alone": ("unpaired", None),
    }


def test_a_commit_of_unknown_outcome_is_not_repeated_and_redis_misses_it(kafka, start):
    ids, replica = send_pairs(kafka, 12), start()
    replica.producer.loses_next_answer = True
    replica.settle()
    assert Counter(kafka.verdict_ids()) == ids
    assert replica.counted == kafka.verdict_ids()[4:]


def test_a_batch_that_could_not_be_committed_is_scored_again_and_counted_once(kafka, start):
    ids, replica = send_pairs(kafka, 12), start()
    replica.until(lambda: replica.worker.is_busy)
    kafka.is_down = True
    replica.until(lambda: not replica.reader.is_ready())
    kafka.is_down = False
    replica.settle()
    assert Counter(kafka.verdict_ids()) == Counter(replica.counted) == ids


def test_replicas_that_join_and_die_in_mid_batch_double_and_lose_nothing(kafka, start):
    ids, first, second = send_pairs(kafka, 60), start(), start()
    first.until(lambda: first.counted)
    second.until(lambda: first.step() or second.counted)
    second.frames.close()
    first.settle()
    assert Counter(kafka.verdict_ids()) == Counter(first.counted + second.counted) == ids


def test_a_new_report_partition_is_read(kafka, start):
    replica = start()
    replica.settle()
    kafka.topics["reports"].append([])
    kafka.send("frames", "a", IMAGE)
    kafka.send("reports", "a", TEXT.encode(), partition=2)
    replica.settle()
    assert [verdict.report.partition for verdict in kafka.published] == [2]


def test_no_frame_is_read_while_the_worker_has_no_room(kafka, start, monkeypatch):
    send_pairs(kafka, 12)
    replica = start()
    monkeypatch.setattr(Worker, "has_room", False)
    replica.settle()
    assert (replica.reader.unread_frames(), kafka.published) == (12, [])


def test_a_source_is_noted_as_alive_before_its_frame_is_committed(kafka, start):
    replica, noted_after = start(), []
    replica.alerter.note_last_seen = lambda sources, _: sources and noted_after.append(kafka.verdict_ids())
    replica.settle()
    kafka.send("frames", "a", b'{"image": "AAAA", "text": "it waits for no report"}')
    replica.settle()
    assert (noted_after, kafka.verdict_ids()) == ([[]], ["a"])


def test_a_stop_commits_the_running_batches_and_leaves_the_rest_to_the_next_start(kafka, start):
    ids, replica, watchdog = send_pairs(kafka, 60), start(), Watchdog(60)
    replica.until(lambda: replica.worker.is_busy)
    before = len(kafka.published)
    watchdog.request_stop()
    replica.loop.run(watchdog)
    assert len(kafka.published) - before in (4, 8, 12, 16)
    replica.frames.close()
    start().settle()
    assert Counter(kafka.verdict_ids()) == ids


def test_a_refusal_of_access_ends_the_loop(start):
    with pytest.raises(WoodError, match="refused access"):
        start().loop.recover(TopicAuthorizationFailedError("frames"))


def test_frames_that_retention_removed_are_announced_once_with_their_count(kafka, start):
    send_pairs(kafka, 6)
    (first := start()).settle()
    first.frames.close()
    send_pairs(kafka, 9)
    kafka.expire_frames()
    for expected in ([("retention", 3)] * 3, []):
        (replica := start()).settle()
        assert (first.losses(), replica.losses()) == ([], expected)
        replica.frames.close()


def test_a_recreated_topic_is_read_from_its_start_and_its_unjudged_frames_are_announced(kafka, start):
    send_pairs(kafka, 6)
    (replica := start()).settle()
    kafka.send("frames", "waiting", IMAGE)
    replica.until(lambda: replica.reader._state.join.waiting_frames)
    kafka.recreate_frames()
    kafka.now += 1
    ids = send_pairs(kafka, 30)
    replica.settle()
    assert (Counter(kafka.verdict_ids()[6:]), replica.losses()) == (ids, [("topic_recreated", 1)])


@pytest.mark.parametrize("change", ["recreated", "grown"])
def test_retention_is_announced_in_a_new_partition_that_no_replica_has_read(kafka, start, change):
    send_pairs(kafka, 6)
    (replica := start()).settle()
    if change == "recreated":
        kafka.recreate_frames()
    else:
        kafka.topics["frames"].append([])
    for number in range(5):
        kafka.send("frames", str(number), IMAGE, partition=len(kafka.topics["frames"]) - 1)
    kafka.expire_frames()
    replica.reader.reconnect()
    replica.settle()
    assert [frames for cause, frames in replica.losses() if cause == "retention"] == [5]


def test_offsets_that_were_committed_for_a_deleted_topic_are_not_followed(kafka, start):
    send_pairs(kafka, 6)
    (replica := start()).settle()
    replica.frames.close()
    late_commit = kafka.checkpoints
    kafka.recreate_frames()
    kafka.checkpoints, ids = late_commit, send_pairs(kafka, 30)
    start().settle()
    assert Counter(kafka.verdict_ids()[6:]) == ids


def test_verdicts_go_on_while_dead_letters_are_refused_and_the_letters_wait_in_redis(kafka, start):
    kafka.takes_letters, ids = False, send_pairs(kafka, 6)
    kafka.send("frames", "bad", b"")
    (replica := start()).settle()
    assert Counter(kafka.verdict_ids()) == ids + Counter(["bad"])
    ((_, letter),) = (call.args for call in replica.redis.rpush.call_args_list)
    assert DeadLetter.model_validate_json(letter).cause == "empty_image"


def test_letters_go_with_their_verdicts_again_once_another_replica_has_published_those_that_waited(start):
    replica, letter = (
        start(),
        DeadLetter(position=Position(topic="t", partition=0, offset=0), cause="not_utf8", detail=""),
    )
    letters, replica.redis.lrange.return_value = replica.letters, []
    letters.is_deferring = True
    for expected in ([], [letter]):
        letters.deliver(Mock())
        assert letters.divert([letter]) == expected


def test_a_frame_settles_only_after_a_new_report_partition_is_read(kafka, start):
    (replica := start()).settle()
    kafka.send("reports", "a", b"superseded", time=kafka.now - 1)
    kafka.topics["reports"].append([])
    kafka.send("reports", "a", b"right", partition=2)
    kafka.send("frames", "a", IMAGE)
    replica.settle()
    assert [verdict.report.partition for verdict in kafka.published] == [2]


def test_waiting_within_the_window_is_no_stall_and_each_other_wait_is(kafka, start, monkeypatch):
    replica = start()
    assert "outside its consumer group" in replica.loop.stall_cause()
    kafka.send("frames", "early", IMAGE)
    replica.until(lambda: kafka.now > 10_005)
    assert replica.loop.stall_cause() is None
    replica.settle()
    kafka.send("reports", "unreadable", b"note")
    kafka.send("frames", "late", IMAGE)
    with monkeypatch.context() as patch:
        patch.setattr(replica.reader._reports, "poll", lambda *_: [])
        replica.settle()
        assert "reports cannot be read" in replica.loop.stall_cause()
    replica.settle()
    kafka.send("frames", "unread", IMAGE)
    monkeypatch.setattr(replica.frames, "poll", lambda *_: [])
    replica.settle()
    assert "frames that cannot be read" in replica.loop.stall_cause()
    kafka.send("reports", "arriving", b"note")
    replica.step()
    assert "frames that cannot be read" in replica.loop.stall_cause()
    with monkeypatch.context() as patch:  # A producer's transaction is still open.
        patch.setattr(replica.frames, "committed_ends", lambda _: {0: 2})
        replica.settle()
        assert replica.loop.stall_cause() is None
    kafka.is_down = True
    replica.settle()
    assert "does not answer" in replica.loop.stall_cause()


def test_a_consumer_that_keeps_failing_is_replaced(kafka, start, monkeypatch):
    monkeypatch.setattr("wood_monitor.daemon.loop.RECOVERY_PAUSE_S", 0)
    replica, watchdog = start(), Mock(stop_requested_at=None)
    replica.frames.poll = Mock(side_effect=[KafkaError] * 10)
    watchdog.stall = lambda _: replica.frames.poll.call_count > 2
    replica.frames.reconnect = lambda: setattr(watchdog, "stop_requested_at", 1)
    replica.loop.run(watchdog)
    assert replica.frames.poll.call_count == 4
