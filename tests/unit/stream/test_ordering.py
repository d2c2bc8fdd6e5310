"""When a frame or a command has its turn."""

import math

import pytest

from wood_monitor.stream.ordering import CROWD, LONGEST_WAIT_OFFSETS, MAX_WAITING, Lead, Mark, Sequencer, Turn

DISORDER_S, WAIT_S = 2, 40


@pytest.fixture
def sequencer():
    return Sequencer(WAIT_S)


def add(sequencer, item, time, source="cam", offset=0, **stamp):
    sequencer.add(offset, source, Turn(time, time + DISORDER_S, time), stamp.get("stamp", time), item)


def released(sequencer, *marks, at=0):
    sequencer.note(marks, 2, at)
    return [each.item for each in sequencer.take(0)]


@pytest.mark.parametrize(
    ("stamp", "watermark", "turn"),
    [
        pytest.param(1000, 999, (1000, 1000, 1000), id="live"),
        pytest.param(500, 499, (500, 502, 500), id="in a backlog"),
        pytest.param(500, 900, (500, 1002, 900), id="out of place"),
        pytest.param(1060, 999, (1000, 1000, 1000), id="a fast clock"),
        pytest.param(10**8, 500, (500, 502, 500), id="far in the future"),
        pytest.param(10**8, -math.inf, (1000, 1000, 1000), id="far in the future, and first"),
    ],
)
def test_no_stamp_makes_a_frame_wait_for_long(stamp, watermark, turn):
    assert Turn.of(stamp, watermark, 1000, DISORDER_S) == turn


def test_frames_leave_in_order_once_every_partition_has_passed_them(sequencer):
    for time in (30, 10, 20):
        add(sequencer, time, time)
    assert released(sequencer, Mark(0, 100)) == []
    assert released(sequencer, Mark(1, 31)) == [10, 20]
    assert (released(sequencer, Mark(1, 32)), len(sequencer)) == ([30], 0)


def test_an_unfinished_frame_holds_back_only_its_own_sources_later_ones(sequencer):
    for item, time, source in [("earlier", 10, "cam"), ("later", 20, "cam"), ("other", 20, "gate")]:
        add(sequencer, item, time, source)
    assert released(sequencer, Mark(0, 50), Mark(1, 50, holding={"cam": 15})) == ["earlier", "other"]
    add(sequencer, "awaited", 15)
    assert released(sequencer, Mark(1, 50)) == ["awaited", "later"]


def test_a_command_goes_between_the_frames_although_the_cameras_clock_is_ahead(sequencer):
    add(sequencer, "retire", 15, stamp=None)
    add(sequencer, "after", 20, stamp=80)
    assert released(sequencer, Mark(0, 50), Mark(1, 5)) == []
    add(sequencer, "queued", 10, stamp=70)
    assert released(sequencer, Mark(1, 50)) == ["queued", "retire", "after"]


def test_a_stuck_partition_is_given_up_and_named_until_it_moves_and_its_frames_are_then_overtaken(sequencer):
    add(sequencer, "waits", 10)
    found = [released(sequencer, Mark(0, 100 + second), Mark(1, 5), at=second) for second in range(50)]
    assert (found.index(["waits"]), sequencer.stuck, sequencer.time) == (WAIT_S + 1, {1}, 5)
    add(sequencer, "late", 6)
    sequencer.note([Mark(1, 200)], 2, 50)
    assert ([each.is_overtaken for each in sequencer.take(0)], sequencer.stuck) == ([True], set())


@pytest.mark.parametrize(
    "marks",
    [
        pytest.param(lambda second: [Mark(0, 900), Mark(1, second / 100)], id="ahead of a slow one"),
        pytest.param(lambda second: [Mark(0, 900 + second), Mark(1, 5, offset=second)], id="all of one stamp"),
        pytest.param(lambda second: [Mark(0, 900 + second), Mark(1, 5, is_on_hold=True)], id="on hold"),
    ],
)
def test_a_partition_that_has_a_reason_to_stand_still_is_not_stuck(sequencer, marks):
    add(sequencer, "waits", 10)
    assert not any(released(sequencer, *marks(second), at=second) or sequencer.stuck for second in range(100))


def test_an_outage_makes_no_partition_stuck(sequencer):
    sequencer.note([Mark(0, 5), Mark(1, 5)], 2, 5)
    sequencer.note([Mark(0, 600)], 2, 600)
    assert sequencer.stuck == set()


@pytest.mark.parametrize(("count", "next_offset"), [(MAX_WAITING + 3, MAX_WAITING + 3), (9, LONGEST_WAIT_OFFSETS + 3)])
def test_frames_that_are_too_many_or_too_old_leave_early_and_in_order(sequencer, count, next_offset):
    for offset in range(count):
        add(sequencer, offset, offset, offset=offset)
    assert [each.offset for each in sequencer.take(next_offset)] == [0, 1, 2]


def test_a_partition_that_is_only_read_again_and_again_is_stuck(sequencer):
    for second in range(50):
        released(sequencer, Mark(0, 100 + second), Mark(1, second % 3, offset=second % 3), at=second)
    assert sequencer.stuck == {1}


def test_a_new_partition_is_waited_for_from_when_it_was_added(sequencer):
    add(sequencer, "before", 10)
    assert released(sequencer, Mark(0, 20), Mark(1, 20)) == ["before"]
    add(sequencer, "after", 30)
    sequencer.note([Mark(0, 40), Mark(1, 40)], 3, 1)
    assert sequencer.take(0) == []
    sequencer.note([Mark(2, 40)], 3, 2)
    assert [each.item for each in sequencer.take(0)] == ["after"]


def test_a_crowd_pauses_only_the_partitions_that_are_past_it():
    lead, limits = Lead(), []
    for due in range(12 + CROWD):
        lead.dues.append(due)
        limits.append(lead.read_limit(9))
    assert limits[-3:] == [math.inf, *[10 + CROWD] * 2]
    assert lead.read_limit(11) == math.inf
