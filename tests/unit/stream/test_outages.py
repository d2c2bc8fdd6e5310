import math

import pytest

from memory_kafka import MemoryKafka
from wood_monitor.daemon.topic_ends import TopicEnds
from wood_monitor.settings import load_settings
from wood_monitor.stream.outages import Outages


def keep_contact(outages, start, end, offset):
    for now in range(start, end + 1):
        outages.note_contact(now, {0: offset}, has_ever_lost_a_leader=False)


@pytest.mark.parametrize(("window_s", "outage_s", "wait_s"), [(3600, 4, 8), (3600, 60, 30), (10, 60, 10)])
def test_producers_get_twice_the_outage_within_the_limits(window_s, outage_s, wait_s):
    outages, back = Outages(window_s), 1000 + outage_s
    keep_contact(outages, 990, 1000, offset=5)
    assert outages.disordered_from({0: 0}) == math.inf
    outages.note_failure(1001)
    keep_contact(outages, back, back + wait_s - 1, offset=7)
    assert (outages.is_waiting, outages.disordered_from({0: 7})) == (True, 1000)
    keep_contact(outages, back + wait_s, back + wait_s, offset=9)
    assert (outages.disordered_from({0: 8}), outages.disordered_from({0: 9})) == (1000, math.inf)


def test_a_lagging_reader_meets_each_outage_in_turn_although_nobody_saw_them_begin():
    outages = Outages(30)
    for start, offset in [(0, 10), (200, 20), (400, 30)]:
        keep_contact(outages, start, start + 100, offset)
    assert [outages.disordered_from({0: at}) for at in (19, 20, 30)] == [100, 300, math.inf]


def test_a_hiccup_does_not_shorten_a_wait():
    outages = Outages(30)
    outages.note_failure(1000)
    keep_contact(outages, 1010, 1011, offset=0)
    outages.note_failure(1012)
    keep_contact(outages, 1013, 1039, offset=0)
    assert outages.is_waiting


@pytest.mark.parametrize(("has_lost_a_leader", "wait_s", "since"), [(False, 0, math.inf), (True, 30, 700)])
def test_a_new_reader_waits_only_if_there_may_have_been_an_outage(has_lost_a_leader, wait_s, since):
    outages = Outages(30)
    assert outages.note_contact(1000, {0: 5}, has_lost_a_leader) == wait_s
    assert outages.disordered_from({0: 5}) == since


def test_the_wait_for_producers_counts_from_the_brokers_answer():
    asked_and_answered = iter([100, 100, 101, 120, 125, 125, 131, 131, 132, 132])
    ends = TopicEnds(
        MemoryKafka().consumer("reports"), load_settings(join_window_s=12), lambda: next(asked_and_answered)
    )
    assert [ends.look_up() or ends.disordered_from() for _ in range(5)] == [math.inf, 100, 100, 100, math.inf]


def test_a_producer_that_waits_for_a_frozen_broker_gets_its_whole_timeout():
    outages = Outages(30, producer_timeout_s=60)
    keep_contact(outages, 990, 1000, offset=5)
    outages.note_failure(1001)
    keep_contact(outages, 1010, 1084, offset=7)
    assert outages.disordered_from({0: 7}) == 1000
    keep_contact(outages, 1085, 1085, offset=7)
    assert outages.disordered_from({0: 7}) == math.inf


def test_a_hiccup_every_minute_does_not_hold_the_first_outage_open_for_ever():
    outages = Outages(30, producer_timeout_s=60)
    for start in range(1000, 1300, 60):
        keep_contact(outages, start, start + 58, offset=start)
        outages.note_failure(start + 59)
    keep_contact(outages, 1300, 1320, offset=1300)
    assert outages.disordered_from({0: 1300}) == 1298
