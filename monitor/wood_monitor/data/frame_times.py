"""When each frame of a recording was filmed, whatever has happened to its timestamps."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import TypeVar

Frame = TypeVar("Frame")

# No encoder moves a frame further from its place, and few move it half as far.
REORDERED_FRAMES, FRAMES_AHEAD = 16, 8


def steps_between(stamped: Iterable[tuple[float | None, Frame]], usual_step_s: float) -> Iterator[tuple[float, Frame]]:
    """Give each frame, in the order shown, the seconds since the one before it. The first gets 0.

    Stamps that are in the order of decoding are sorted. A missing or a wild one, and the first after the clock has
    been set back, count as one usual step. A jump ahead that lasts is a gap in the recording.
    """
    stamped, stamps, frames = iter(stamped), deque[float | None](), deque[Frame]()
    latest, step_s = None, usual_step_s
    while True:
        for stamp, frame in islice(stamped, FRAMES_AHEAD - len(frames)):
            stamps.append(stamp)
            frames.append(frame)
        if not frames:
            return
        own = stamps.popleft()
        ahead = (each for each in stamps if each is not None)
        later = list(takewhile(lambda each: latest is None or each > latest, ahead))  # noqa: B023
        soonest = min(later, default=None)
        if own is not None and soonest is not None and 0 < own - soonest <= REORDERED_FRAMES * usual_step_s:
            stamps[stamps.index(soonest)], own = own, soonest
        if latest is None:
            yield 0, frames.popleft()
            latest = own or 0.0
            continue
        if own is not None and own > latest and (soonest is None or own <= soonest):
            step_s, latest = own - latest, own
        elif own is None or soonest is not None:
            step_s = usual_step_s if soonest is None else min(step_s, (soonest - latest) / 2)
            latest += step_s
        else:
            step_s, latest = usual_step_s, own
        yield step_s, frames.popleft()
