"""The checker must not excuse what it is there to find."""

import json
import time
from contextlib import closing

import pytest
import requests
from confluent_kafka import Producer

from checker import Checker, Pause, is_announced
from harness import Line, eventually
from receiver import Receiver
from replaying import COMPARED, incidents_of


def tell(receiver, kind, summary, status="firing"):
    problem = {"status": status, "labels": {"problem": kind, "incident_id": kind}, "annotations": {"summary": summary}}
    requests.post(receiver.url, json={"alerts": [problem]}, timeout=10).raise_for_status()


@pytest.mark.parametrize(
    ("kind", "summary", "paused", "excused"),
    [
        ("stalled", "No frame is being judged in partition 0, 2: no replica has it", [], [0, 2]),
        ("stalled", "No frame is being judged in partition 12: no replica has it", [0, 1], []),
        ("stalled", "No frame is being judged: partition 1 of the reports has no leader", [0, 1], [0, 1, 2]),
        ("stalled", "No frame is being judged: partition 1 of the reports has no leader", [], []),
        ("behind", "Verdicts are 53 s behind their frames", [1], [0, 2]),
        ("redis", "Redis cannot be reached", [0, 1], []),
    ],
)
def test_a_stall_is_excused_only_by_a_problem_that_covers_its_partition(kind, summary, paused, excused):
    with closing(Receiver()) as receiver:
        tell(receiver, kind, summary)
    stalls = [Pause(each, time.time() - 30, time.time() + 40) for each in range(3)]
    pauses, told = [stalls[each] for each in paused], receiver.stalls_announced()
    assert [each.partition for each in stalls if is_announced(each, pauses, told)] == excused


def test_a_problem_covers_a_partition_only_while_it_names_it():
    with closing(Receiver()) as receiver:
        for partitions, status in [("0", "firing"), ("0", "firing"), ("1", "firing"), ("1", "resolved")]:
            tell(receiver, "stalled", f"No frame is being judged in partition {partitions}: why", status)
    earlier, later = receiver.stalls_announced()
    assert (earlier.partitions, later.partitions) == ({0}, {1})
    assert earlier.first < earlier.last == later.first < later.last


def test_an_earlier_problem_must_stay_open_for_half_a_minute_of_the_stall():
    assert [is_announced(Pause(0, 100, 200), [], [(50, last, {0})]) for last in (129, 130)] == [False, True]


@pytest.mark.parametrize("role", ["alerts", "dead-letters"])
def test_an_aborted_message_is_never_read_and_one_behind_it_is_never_missed(stack, prefix, role):
    def begin(name):
        producer = Producer({"bootstrap.servers": stack.kafka_address, "transactional.id": f"{prefix}-{name}"})
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce(f"{prefix}.{role}", json.dumps(name))
        assert producer.flush(60) == 0
        return producer

    with closing(Line(stack, prefix, model=None)):
        checker, undecided = Checker(stack.kafka_address, prefix, 0), begin("aborted")
        begin("committed").commit_transaction(60)
        assert not checker.read_every_message(role)
        undecided.abort_transaction(60)
        eventually(lambda: checker.read_every_message(role))
        assert checker.read_messages(role) == ["committed"]


def test_a_repeated_alert_is_the_same_incident_but_a_doubled_or_changed_one_is_not():
    alert = dict.fromkeys(COMPARED, "") | {"source": "a", "incident_id": "1"}
    once = incidents_of([alert])
    assert incidents_of([alert, alert, alert | {"incident_id": "2", "reason": "silent"}]) == once
    assert incidents_of([alert | {"incident_id": "2"}]) == once
    assert incidents_of([alert, alert | {"incident_id": "2"}]) != once
    assert all(incidents_of([alert | {name: "other"}]) != once for name in ("source", *COMPARED))
