"""The daemon's loop, with its real reader, worker and owner, on the in-memory Kafka."""

import base64
import json
from collections import Counter
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path
from unittest.mock import Mock

import pytest
from kafka.errors import KafkaError, TopicAuthorizationFailedError

from memory_kafka import MemoryKafka, Replica
from samples import belt_pairs
from scores import NOW
from wood_monitor.daemon.worker import Worker
from wood_monitor.data.image_store import ImageStore
from wood_monitor.errors import WoodError
from wood_monitor.messages import DeadLetter
from wood_monitor.settings import load_settings
from wood_monitor.sources.inspection import Inspector, ServingModels
from wood_monitor.sources.observation import as_datetime
from wood_monitor.sources.source import Command
from wood_monitor.stream.ordering import Mark

((IMAGE, TEXT),) = belt_pairs(1, seed=0)


@pytest.fixture
def kafka():
    return MemoryKafka()


@pytest.fixture
def start(kafka, scorer, monkeypatch):
    monkeypatch.setattr(scorer, "batch_size", 4)
    with ExitStack() as workers:

        def replica(**changes):
            settings = load_settings(**{"batch_wait_s": 0, "join_window_s": 10, "producer_timeout_s": 0} | changes)
            serving = ServingModels(Inspector(scorer, settings))
            worker = workers.enter_context(closing(Worker(lambda: serving, ImageStore(settings), settings)))
            return Replica(kafka, settings, worker)

        yield replica


def send_pairs(kafka, count):
    for number in range(count):
        kafka.send("frames", str(number), IMAGE, partition=number % 3)
        kafka.send("reports", str(number), TEXT.encode(), partition=number % 2)
    return Counter(map(str, range(count)))


def losses(kafka):
    return [(alert.diagnosis.cause, alert.frames) for alert in kafka.unsent() if alert.reason == "lost"]


def story(kafka):
    return [(alert.state, alert.reason) for alert in kafka.unsent()]


def counted(kafka):
    return kafka.sources()["default"].frames


def test_each_frame_gets_one_verdict_and_is_counted_once(kafka, start):
    ids, replica = send_pairs(kafka, 12), start()
    replica.settle()
    assert Counter(kafka.verdict_ids()) == Counter(replica.mirrored) == ids
    assert counted(kafka) == 12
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


@pytest.mark.parametrize("mishap", ["loses_next_answer", "fails_next_commit"])
@pytest.mark.parametrize("stage", ["frames", "observations"])
def test_each_frame_is_counted_once_through_a_commit_that_fails_or_seems_to(kafka, start, stage, mishap):
    ids, replica = send_pairs(kafka, 12), start(frozen_after_frames=4)
    commit, mishaps = replica.producer.commit, [mishap]

    def commit_with_one_mishap(messages, offsets):
        has_verdicts = any(getattr(each, "type", "") == "verdict" for each in messages)
        if mishaps and (has_verdicts if stage == "observations" else offsets.checkpoints["frames"]):
            setattr(replica.producer, mishaps.pop(), True)
        commit(messages, offsets)

    replica.producer.commit = commit_with_one_mishap
    replica.settle()
    assert (mishaps, Counter(kafka.verdict_ids()), counted(kafka)) == ([], ids, 12)
    assert [each.message for each in replica.handed_on] == kafka.unsent()
    assert story(kafka) == [("firing", "frozen")]


def test_a_batch_that_could_not_be_committed_is_scored_again_and_counted_once(kafka, start):
    ids, replica = send_pairs(kafka, 12), start()
    replica.until(lambda: replica.worker.is_busy)
    kafka.is_down = True
    replica.until(lambda: not replica.loop.is_ready())
    kafka.is_down = False
    replica.settle()
    assert (Counter(kafka.verdict_ids()), counted(kafka)) == (ids, 12)


def test_replicas_that_join_and_die_in_mid_batch_double_and_lose_nothing(kafka, start):
    ids, first, second = send_pairs(kafka, 60), start(), start()
    first.until(kafka.committed_offsets)
    second.until(lambda: first.step() or second.worker.is_busy)
    second.die()
    first.settle()
    assert (Counter(kafka.verdict_ids()), counted(kafka)) == (ids, 60)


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


def test_a_source_whose_frame_waits_for_its_report_is_not_silent(kafka, start):
    send_pairs(kafka, 2)
    (replica := start(silent_after_s=8)).until(lambda: kafka.published)
    kafka.send("frames", "waits", IMAGE)
    replica.until(lambda: story(kafka) or "waits" in kafka.verdict_ids())
    replica.settle()
    assert [(each.reason, each.started_at) for each in kafka.unsent()] == [("silent", kafka.published[-1].time)]


def test_a_camera_that_is_retired_with_frames_still_queued_does_not_come_back(kafka, start):
    ids = send_pairs(kafka, 12)
    kafka.now += 1
    kafka.send_command(Command(action="retire", source="default", at=as_datetime(kafka.now)))
    start(silent_after_s=20, frozen_after_frames=4).settle(40)
    assert (Counter(kafka.verdict_ids()), kafka.sources()["default"].is_retired) == (ids, True)
    assert story(kafka) == [("firing", "frozen"), ("resolved", "frozen")]


def test_nothing_is_judged_again_once_the_groups_offsets_for_the_observations_are_gone(kafka, start):
    ids, replica = send_pairs(kafka, 12), start()
    replica.settle()
    replica.die()
    kafka.checkpoints["observations"].clear()
    start().settle()
    assert (Counter(kafka.verdict_ids()), counted(kafka)) == (ids, 12)


def test_a_silence_does_not_wait_for_the_backlog(kafka, start):
    send_pairs(kafka, 12)
    at = as_datetime(kafka.now + 1)
    kafka.send_command(Command(action="silence", source="default", at=at, until=at + timedelta(hours=1)))
    start(frozen_after_frames=4).settle()
    assert [alert.silenced for alert in kafka.unsent()] == [True]


def test_a_partition_that_no_replica_reads_is_announced_and_delays_the_others_only_so_long(kafka, start):
    replica, hung = start(), start()
    hung.step()
    replica.settle(1)
    assert replica.reader.partitions == {1}
    kafka.send("frames", "a", b"?", partition=1, headers={"source": b"cam-1"})
    replica.settle(35)
    assert (kafka.published, replica.progress.stall()) == ([], None)
    replica.settle(10)
    assert kafka.verdict_ids() == ["a"]
    replica.progress.note_progress()
    assert replica.progress.stall() == "No frame is being judged in partition 0, 2, by any replica"


def test_a_backlog_is_called_behind_until_it_is_judged(kafka, start):
    send_pairs(kafka, 120)
    kafka.now += 100
    replica = start()
    replica.until(replica.progress.behind)
    replica.settle()
    replica.progress.note_progress()  # As `Loop.run` would have.
    assert replica.progress.behind() is None


def test_frames_that_are_scored_but_wait_for_another_replica_are_called_behind(kafka, start, monkeypatch):
    replica, waiting = start(), start()
    monkeypatch.setattr(waiting.reader, "marks", lambda **_: [Mark(each, 0, is_on_hold=True) for each in (0, 2)])
    waiting.step()
    replica.settle(1)
    kafka.send("frames", "a", b"?", partition=1, headers={"source": b"cam-1"})
    sent_at = kafka.now
    replica.until(lambda: waiting.step(0) or replica.progress.behind())
    assert (kafka.published, replica.progress.stuck_partitions) == ([], set())
    assert 30 < kafka.now - sent_at < 34


def test_a_replica_that_is_left_with_no_partition_is_no_longer_behind(kafka, start):
    (first := start()).settle()
    first.die()
    kafka.now += 600
    spare = start()
    spare.until(spare.progress.behind)
    others = [start() for _ in range(3)]
    for each in others:
        each.step()
    kafka.members.append(kafka.members.pop(0))
    kafka.generation += 1
    spare.settle()
    spare.progress.note_progress()
    assert (spare.reader.partitions, spare.progress.behind()) == (set(), None)


def test_a_wait_for_an_earlier_frames_report_is_not_called_behind(kafka, start):
    replica = start(join_window_s=38)
    replica.settle(1)
    for key, image in (("orphan", IMAGE), ("next", b"?")):
        kafka.send("frames", key, image)
        kafka.send("reports", "next", TEXT.encode())
        replica.step()
    sent_at = kafka.now
    replica.until(lambda: kafka.published or replica.progress.behind())
    assert (kafka.verdict_ids(), kafka.now - sent_at > 38) == (["orphan", "next"], True)


def test_a_stop_commits_the_running_batches_and_leaves_the_rest_to_the_next_start(kafka, start):
    ids, replica = send_pairs(kafka, 60), start()
    replica.until(lambda: replica.worker.is_busy)
    before, step = sum(kafka.committed_offsets().values()), replica.loop.step
    replica.loop.step = lambda: setattr(kafka, "now", kafka.now + 0.1) or step()
    replica.progress.request_stop()
    replica.loop.run()
    assert sum(kafka.committed_offsets().values()) - before in (4, 8, 12, 16)
    replica.die()
    start().settle()
    assert Counter(kafka.verdict_ids()) == ids


def test_a_refusal_of_access_ends_the_loop(start):
    with pytest.raises(WoodError, match="refused access"):
        start().loop.recover(TopicAuthorizationFailedError("frames"))


def test_frames_that_retention_removed_are_announced_once_with_their_count(kafka, start):
    send_pairs(kafka, 6)
    (first := start()).settle()
    first.die()
    send_pairs(kafka, 9)
    kafka.expire("frames")
    for _ in range(2):
        (replica := start()).settle()
        assert losses(kafka) == [("retention", 3)] * 3
        replica.die()


@pytest.mark.parametrize("loses_an_answer", [False, True])
def test_a_loss_also_counts_the_frames_that_a_replica_had_read_and_died_with(kafka, start, loses_an_answer):
    (first := start()).settle()
    for name in "ab":
        kafka.send("frames", name, IMAGE)
    first.until(lambda: first.reader._state.join.waiting_frames == 2)
    for name in "cde":
        kafka.send("frames", name, IMAGE)
    kafka.expire("frames")
    first.producer.loses_next_answer = loses_an_answer
    first.until(lambda: losses(kafka))
    first.die()
    start().settle()
    assert (losses(kafka), kafka.verdict_ids()) == ([("retention", 3), ("retention", 5)], [])


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize(("event", "cause"), [("expire", "retention"), ("recreate", "topic_recreated")])
def test_observations_that_are_gone_unread_are_announced_once(kafka, start, monkeypatch, event, cause, is_running):
    ids = send_pairs(kafka, 6)
    (replica := start()).settle()
    with monkeypatch.context() as patch:
        patch.setattr(replica.stores.observations, "poll", lambda *_: [])
        send_pairs(kafka, 3)
        replica.until(lambda: sum(kafka.committed_offsets().values()) == 9)
    getattr(kafka, event)("observations")
    if is_running:
        replica.settle()
    for _ in range(2):
        replica.die()
        (replica := start()).settle()
    ids += send_pairs(kafka, 6)
    replica.settle()
    assert (losses(kafka), Counter(kafka.verdict_ids()), counted(kafka)) == ([(cause, 0)], ids, 12)
    assert "The observations topic" in kafka.unsent()[0].diagnosis.summary


def test_a_truncated_observations_topic_is_refused_with_its_remedy(kafka, start):
    send_pairs(kafka, 6)
    (replica := start()).settle()
    replica.die()
    del kafka.topics["observations"][0][2:]
    with pytest.raises(WoodError, match="observations was truncated; stop every replica"):
        start().settle()


def test_a_recreated_topic_is_read_from_its_start_and_its_unjudged_frames_are_announced(kafka, start):
    send_pairs(kafka, 6)
    (replica := start()).settle()
    kafka.send("frames", "waiting", IMAGE)
    replica.until(lambda: replica.reader._state.join.waiting_frames)
    kafka.recreate("frames")
    kafka.now += 1
    ids = send_pairs(kafka, 30)
    replica.settle()
    assert (Counter(kafka.verdict_ids()[6:]), losses(kafka)) == (ids, [("topic_recreated", 1)])


@pytest.mark.parametrize("change", ["recreated", "grown"])
def test_retention_is_announced_in_a_new_partition_that_no_replica_has_read(kafka, start, change):
    send_pairs(kafka, 6)
    (replica := start()).settle()
    if change == "recreated":
        kafka.recreate("frames")
    else:
        kafka.topics["frames"].append([])
    for number in range(5):
        kafka.send("frames", str(number), IMAGE, partition=len(kafka.topics["frames"]) - 1)
    kafka.expire("frames")
    replica.reader.reconnect()
    replica.settle()
    assert [frames for cause, frames in losses(kafka) if cause == "retention"] == [5]


def test_offsets_that_were_committed_for_a_deleted_topic_are_not_followed(kafka, start):
    send_pairs(kafka, 6)
    (replica := start()).settle()
    replica.die()
    late_commit = kafka.checkpoints["frames"]
    kafka.recreate("frames")
    kafka.checkpoints["frames"], ids = late_commit, send_pairs(kafka, 30)
    start().settle()
    assert Counter(kafka.verdict_ids()[6:]) == ids


def test_verdicts_go_on_while_dead_letters_are_refused_and_the_letters_wait_in_the_state_topic(kafka, start):
    kafka.takes_letters, ids = False, send_pairs(kafka, 6)
    kafka.send("frames", "bad", b"")
    (replica := start()).settle()
    assert Counter(kafka.verdict_ids()) == ids + Counter(["bad"])
    assert [letter.cause for letter in kafka.unsent(DeadLetter)] == ["empty_image"]
    assert [each.message for each in replica.handed_on] == kafka.unsent(DeadLetter)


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
    with monkeypatch.context() as patch:
        patch.setattr(replica.stores.observations, "poll", lambda *_: [])
        replica.settle()
        assert replica.loop.stall_cause() == "observations cannot be read"
    kafka.is_down = True
    replica.settle()
    assert "Kafka fails" in replica.loop.stall_cause()


def test_a_consumer_that_keeps_failing_is_replaced(kafka, start, monkeypatch):
    monkeypatch.setattr("wood_monitor.daemon.loop.RECOVERY_PAUSE_S", 0)
    replica = start()
    replica.frames.poll = Mock(side_effect=[KafkaError] * 10)
    replica.progress.stalled_s = lambda: 1000 * (replica.frames.poll.call_count > 2)
    replica.frames.reconnect = replica.progress.request_stop
    replica.loop.run()
    assert replica.frames.poll.call_count == 4


def test_format_1_of_the_observations_and_state_topics_carries_on(start, kafka):
    """It has a covered camera with its unsent alert, and one more frame, its retirement and a loss to judge."""
    for role in ("frames", "observations", "state"):
        kafka.topics[role] = [[]]
    kafka.now = NOW.timestamp() + 70
    for record in json.loads((Path(__file__).parents[2] / "data/topics-1/records.json").read_text()):
        kafka.send(record["topic"], record["key"], base64.b64decode(record["value"]))
    (replica := start()).settle()
    assert [(each.id, each.view, each.diagnosis.cause) for each in kafka.published] == [("58", "ready", "covered")]
    firing, lost, resolved = (each.message for each in replica.handed_on)
    assert (resolved.incident_id, resolved.frames, lost.frames) == (firing.incident_id, 9, 3)
