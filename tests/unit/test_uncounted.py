"""How long a source's frames are held, so that Redis can count many at once."""

import math

from wood_monitor.daemon.uncounted import MERGED_FRAMES, MERGED_S, HeldFrames, Uncounted
from wood_monitor.sources.threshold import Threshold

FIRST, LATER = Threshold(1, "rolling"), Threshold(2, "rolling")


def one(source, number):
    return Uncounted({source: [number]}, [(source, number)])


def test_a_source_has_enough_after_so_many_frames_and_gives_them_up_in_order():
    held = HeldFrames()
    has_enough = [held.add("dock", one("dock", number), FIRST, now=0) for number in range(MERGED_FRAMES)]
    held.add("gate", one("gate", 0), FIRST, now=0)
    assert has_enough.index(True) == MERGED_FRAMES - 1
    assert held.release({"dock"}, now=0).frames == {"dock": list(range(MERGED_FRAMES))}
    assert held.release(set(), math.inf) == one("gate", 0)
    assert held.release(set(), math.inf) == Uncounted()


def test_the_wait_and_the_threshold_are_those_of_a_sources_first_frame():
    held = HeldFrames()
    held.add("dock", one("dock", 0), FIRST, now=0)
    held.add("gate", one("gate", 0), FIRST, now=1)
    held.add("dock", one("dock", 1), LATER, now=2)
    assert (held.release(set(), MERGED_S - 0.1).frames, held.threshold_of("dock")) == ({}, FIRST)
    assert (held.release(set(), MERGED_S).frames, held.threshold_of("dock")) == ({"dock": [0, 1]}, None)
