import pytest
from hypothesis import given
from hypothesis import strategies as st

from wood_monitor.errors import WoodError
from wood_monitor.stream.offsets import MAX_LISTED, MAX_SPAN, Checkpoint, OffsetTracker

BROKER_LIMIT = 4096


def having_read(offsets):
    tracker = OffsetTracker()
    for offset in offsets:
        assert tracker.has_room_for(offset)
        tracker.admit(offset)
    return tracker


def still_needed(checkpoint, offsets):
    tracker = OffsetTracker.restore(checkpoint)
    return [offset for offset in offsets if offset >= checkpoint.offset and tracker.admit(offset)]


@given(st.integers(0, 900), st.integers(1, 5), st.floats(0, 1), st.randoms(use_true_random=True))
def test_a_restart_needs_exactly_the_unfinished_frames(count, gap, share_finished, random):
    offsets = range(7, 7 + count * gap, gap)
    finished = {offset for offset in offsets if random.random() < share_finished}
    checkpoint = having_read(offsets).finish(finished)
    assert still_needed(checkpoint, [*offsets, 9999]) == [*sorted(set(offsets) - finished), 9999]


@pytest.mark.parametrize(
    "metadata", ['{"v":1,"low":10,"end":15,"open":[0,3]}', '{"v":1,"low":10,"end":15,"bits":"CQ=="}']
)
def test_format_1_keeps_its_meaning(metadata):
    assert still_needed(Checkpoint(10, metadata), range(17)) == [10, 13, 15, 16]


def test_a_second_restart_before_the_reread_loses_nothing():
    tracker = OffsetTracker.restore(having_read(range(6)).finish([1, 2, 4]))
    tracker.admit(0)
    assert still_needed(tracker.finish([0]), range(7)) == [3, 5, 6]


def test_one_orphan_does_not_stall_its_partition():
    tracker = having_read([0, 50 * MAX_SPAN])
    assert still_needed(tracker.finish([50 * MAX_SPAN]), [0, 1, 50 * MAX_SPAN]) == [0]


def test_the_fullest_trackers_fit_the_brokers_limit_and_admit_no_more():
    base = 10**18
    for offsets in (range(base, base + MAX_SPAN), range(base, base + MAX_LISTED * 10**9, 10**9)):
        tracker = having_read(offsets)
        assert not tracker.has_room_for(offsets[-1] + 1)
        assert len(tracker.finish([]).metadata) <= BROKER_LIMIT


def test_a_frame_that_retention_removed_stops_holding_the_offset_back():
    tracker = OffsetTracker.restore(having_read(range(4)).finish([1, 2]))
    assert tracker.admit(3)
    assert tracker.finish([3]).offset == 4


def test_an_operators_reset_means_nothing_is_finished():
    assert still_needed(Checkpoint(5, ""), range(8)) == [5, 6, 7]


def test_a_truncated_topic_stops_the_monitor_instead_of_being_skipped():
    with pytest.raises(WoodError, match="went back from offset 5 to 0"):
        OffsetTracker.restore(Checkpoint(5, "")).admit(0)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [('{"v":2}', "format 2"), ('{"v":1,"low":9,"end":15,"open":[0]}', "not written by"), ("other", "not written by")],
)
def test_unknown_metadata_is_refused(metadata, message):
    with pytest.raises(WoodError, match=message):
        OffsetTracker.restore(Checkpoint(10, metadata))
