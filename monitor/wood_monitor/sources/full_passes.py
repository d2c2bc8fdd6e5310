"""Spares a fixed camera's frame the pass through the model, if it repeats the last one that had it."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from cachetools import LRUCache
from PIL import Image

from wood_monitor.messages import Scores
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import CELLS

if TYPE_CHECKING:
    from wood_monitor.model.scorer import Scorer

# A picture is unchanged if at most this share of its cells has moved by more than this many levels, in any colour.
CHANGED_SHARE, CHANGED_LEVELS = 0.02, 12
# A pass serves until it is this old in both ways.
LIFETIME_FRAMES, LIFETIME_S = 8, 5
REMEMBERED_SOURCES = 4096


class NotedFrame(NamedTuple):
    """A picture and its note. `may_skip` is its source's setting."""

    pixels: Pixels
    text: str
    source: str
    time: float
    may_skip: bool


class FullPass:
    """One frame's way through the whole model. Another batch may ask for its `scores` while it is still under way."""

    def __init__(self, scorer: "Scorer", frame: NotedFrame) -> None:
        self.scores = Future[Scores]()
        self.frames_served = 1
        self._reading, self._time = (scorer.version, scorer.reading_of(frame.text)), frame.time
        self._cells = np.asarray(Image.fromarray(frame.pixels).resize((CELLS, CELLS), Image.Resampling.BOX), np.int16)

    def stands_in_for(self, other: "FullPass") -> bool:
        """Whether it is recent, and had the other's model, its note and nearly its picture."""
        # A clock may stand still.
        age_s = max(abs(other._time - self._time), self.frames_served * LIMITS.shortest_step_s)
        if other._reading != self._reading or (self.frames_served >= LIFETIME_FRAMES and age_s >= LIFETIME_S):
            return False
        return bool(np.mean(np.abs(other._cells - self._cells).max(2) > CHANGED_LEVELS) <= CHANGED_SHARE)


class FullPasses:
    """Scores frames, and remembers each settled source's latest full pass. Several threads may use it at once.

    `is_settled` tells whether a source's view is ready, with no doubt about its notes. It may be a few batches behind.
    """

    def __init__(self, is_settled: Callable[[str], bool] = lambda _: False) -> None:
        self.is_settled = is_settled
        self._latest = LRUCache[str, FullPass](REMEMBERED_SOURCES)
        self._lock = threading.Lock()

    def score(self, scorer: "Scorer", frames: Sequence[NotedFrame]) -> list[Scores]:
        """Score each frame. An `unchanged` one takes the scores of an earlier frame."""
        own = {
            index: FullPass(scorer, frame)
            for index, frame in enumerate(frames)
            if frame.may_skip and self.is_settled(frame.source)
        }
        with self._lock:  # For the whole batch, so that two batches never wait for each other.
            chosen = {index: self._choose(frames[index].source, fresh) for index, fresh in own.items()}
        unchanged = [index for index in own if chosen[index] is not own[index]]
        full = sorted(set(range(len(frames))).difference(unchanged))
        try:
            found = scorer.score([frames[index].pixels for index in full], [frames[index].text for index in full])
        except BaseException as error:
            for fresh in own.values():
                fresh.scores.set_exception(error)
            raise
        scores = dict(zip(full, found, strict=True))
        for index in own.keys() & scores.keys():
            own[index].scores.set_result(scores[index])
        for index in unchanged:
            scores[index] = chosen[index].scores.result()._replace(unchanged=True)
        return [scores[index] for index in range(len(frames))]

    def _choose(self, source: str, fresh: FullPass) -> FullPass:
        if (latest := self._latest.get(source)) and latest.stands_in_for(fresh):
            latest.frames_served += 1
            return latest
        self._latest[source] = fresh
        return fresh
