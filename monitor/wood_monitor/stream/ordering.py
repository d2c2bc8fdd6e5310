"""Puts each source's frames back into the order of their time, however they were spread over partitions and replicas.

Scorers publish each frame with its `Turn`, and a `Mark` for each of their partitions. A frame is released once every
partition's mark has passed its turn, and names no earlier frame of its source as unfinished.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

from cachetools import LRUCache

Item = TypeVar("Item")

# A timestamp this far in the future says nothing about the frame's place among the others.
FAR_FUTURE_S = 86_400
CROWD = 5000  # A scorer pauses once it is so many frames ahead of the slowest partition.
MAX_WAITING, LONGEST_WAIT_OFFSETS = 50_000, 1_000_000  # They bound an owner's memory, and its checkpoint's size.
REMEMBERED_SOURCES = 100_000


class Turn(NamedTuple):
    """Where a frame stands among all frames. Those before it have been read once every watermark is at `due`."""

    time: float
    due: float
    arrival: float  # Never before its partition's time, or a camera with a slow clock would count as silent.

    @classmethod
    def of(cls, stamp: float, watermark: float, now: float, disorder_s: float) -> "Turn":
        """For a frame that is read `now`. One that is out of place in its partition waits until all are read out."""
        time = watermark if stamp > now + FAR_FUTURE_S and math.isfinite(watermark) else min(stamp, now)
        due = min(time + disorder_s, now) if time >= watermark - disorder_s else now + disorder_s
        return cls(time, due, max(time, watermark))


class Mark(NamedTuple):
    """How far one frame partition has been read, and which of those frames have no observation yet."""

    partition: int
    time: float
    offset: int = -1
    holding: dict[str, float] = {}  # noqa: RUF012  By source, the time of its earliest unfinished frame.
    overdue: tuple[str, ...] = ()  # The sources with frames that have waited too long for a report to hold up others.
    is_on_hold: bool = False  # Whether it stands still for a good reason, which will pass.


class Waiting(NamedTuple, Generic[Item]):
    """An item, and its offset. Its `stamp` orders it among those that leave with it, and a command has none."""

    offset: int
    source: str
    turn: Turn
    stamp: float | None
    item: Item
    is_overtaken: bool = False  # Whether later items of its source were released before it came.


class Lead:
    """The frames that one scorer has published ahead of the slowest partition. They wait in their owners' memory."""

    def __init__(self) -> None:
        self.dues: list[float] = []

    def read_limit(self, horizon: float) -> float:
        """Where the crowd that waits for `horizon` ends. Reading past that time would only add to it."""
        if len(self.dues) > CROWD:
            self.dues = sorted(due for due in self.dues if due > horizon)
        return self.dues[CROWD] if len(self.dues) > CROWD else math.inf


class Sequencer(Generic[Item]):
    """Holds items until their turn. It gives up on a partition that has held the others back for `wait_s`."""

    def __init__(self, wait_s: float) -> None:
        self.stuck: set[int] = set()
        self._partitions = range(1)  # Of the frames topic, when the latest marks were sent.
        self._marks: dict[int, Mark] = {}
        self._waiting = defaultdict[str, list[Waiting[Item]]](list)
        self._released = LRUCache[str, float](REMEMBERED_SOURCES)
        self._wait_s = wait_s
        # In the time for which marks have been coming, so that an outage of Kafka makes no partition look stuck.
        self._watched_s = self._advanced_s = 0.0
        self._moved_s: dict[int, float] = {}
        self._furthest: dict[int, tuple[float, int]] = {}
        self.latest_mark_at = -math.inf

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    @property
    def time(self) -> float:
        """Up to when every partition has been read."""
        return min(mark.time for mark in self._current())

    @property
    def horizon(self) -> float:
        """The same, without the partitions that are stuck."""
        return min((mark.time for mark in self._moving()), default=math.inf)

    def add(self, offset: int, source: str, turn: Turn, stamp: float | None, item: Item) -> None:
        is_overtaken = turn.due < self._released.get(source, -math.inf)
        self._waiting[source].append(Waiting(offset, source, turn, stamp, item, is_overtaken))

    def note(self, marks: Iterable[Mark], partitions: int, sent_at: float) -> None:
        """Take in one scorer's marks, which speak for all that was added before them. It knew so many `partitions`."""
        self._watched_s += min(max(sent_at - self.latest_mark_at, 0), 1)
        self.latest_mark_at = max(self.latest_mark_at, sent_at)
        self._partitions = range(partitions)
        self._moved_s = {each: self._moved_s.get(each, self._watched_s) for each in self._partitions}
        self.stuck &= self._moved_s.keys()
        for mark in marks:
            time, offset = self._furthest.get(mark.partition, (-math.inf, -1))  # Reading it again is no progress.
            self._furthest[mark.partition] = max(time, mark.time), max(offset, mark.offset)
            if mark.is_on_hold or mark.time > time or mark.offset > offset:
                is_last = self._mark_of(mark.partition).time <= self.horizon
                self._advanced_s = self._watched_s if is_last else self._advanced_s
                self._moved_s[mark.partition] = self._watched_s
                self.stuck.discard(mark.partition)
            self._marks[mark.partition] = mark
        # The others may be standing still only because they are ahead, so only the last one's wait counts.
        if self._watched_s - self._advanced_s > self._wait_s:
            self.stuck = {each for each, at in self._moved_s.items() if self._watched_s - at > self._wait_s}
            self._advanced_s = self._watched_s

    def take(self, next_offset: int) -> list[Waiting[Item]]:
        """Release what is due, in order. Items also leave once they are too old or too many to keep."""
        released, horizon, marks = [], self.horizon, self._moving()
        too_old = next_offset - (MAX_WAITING if len(self) > MAX_WAITING else LONGEST_WAIT_OFFSETS)
        for source, waiting in list(self._waiting.items()):
            held_from = min((mark.holding.get(source, math.inf) for mark in marks), default=math.inf)
            due = [
                each.turn.time
                for each in waiting
                if (each.turn.due <= horizon and each.turn.time <= held_from) or each.offset < too_old
            ]
            if due:
                last = max(due)
                released += _in_order(leaving := [each for each in waiting if each.turn.time <= last])
                self._released[source] = max(each.turn.due for each in leaving)
                self._waiting[source] = [each for each in waiting if each.turn.time > last]
                if not self._waiting[source]:
                    del self._waiting[source]
        return released

    def longest_wait_s(self, now: float) -> float:
        """How long any item has been due. One that waits only for its own source is allowed `wait_s` more."""
        horizon, dues = self.horizon, (each.turn.due for own in self._waiting.values() for each in own)
        return max((now - due - self._wait_s * (due <= horizon) for due in dues), default=0)

    def overdue_sources(self) -> set[str]:
        """Those that have been sending, though their frames will come late."""
        return {source for mark in self._current() for source in mark.overdue}

    def unfinished_sources(self) -> set[str]:
        """Those with any frame that has been read and not released."""
        return self.overdue_sources().union(self._waiting, *(mark.holding for mark in self._current()))

    def _mark_of(self, partition: int) -> Mark:
        return self._marks.get(partition) or Mark(partition, -math.inf)

    def _current(self) -> list[Mark]:
        return list(map(self._mark_of, self._partitions))

    def _moving(self) -> list[Mark]:
        return [mark for mark in self._current() if mark.partition not in self.stuck]


def _in_order(items: list[Waiting[Item]]) -> list[Waiting[Item]]:
    """Frames go by their own timestamps. A command goes by its turn, since a camera's clock may be ahead."""
    commands = [each.turn.time for each in items if each.stamp is None]

    def place(each: Waiting[Item]) -> tuple[int, float, int]:
        earlier_commands = sum(time < each.turn.time for time in commands)
        return earlier_commands, math.inf if each.stamp is None else each.stamp, each.offset

    return sorted(items, key=place)
