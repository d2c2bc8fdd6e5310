"""Committed frames that Redis has yet to count. It has no I/O, and reads no clock."""

from dataclasses import dataclass, field
from itertools import takewhile

from wood_monitor.alerts.samples import EmbeddedVerdict
from wood_monitor.sources.threshold import Threshold
from wood_monitor.sources.verdict import Observation

# Redis costs about as much for one frame of a source as for many.
MERGED_FRAMES, MERGED_S = 16, 5


@dataclass
class Uncounted:
    """Some frames by source, and their verdicts."""

    frames: dict[str, list[Observation]] = field(default_factory=dict)
    history: list[EmbeddedVerdict] = field(default_factory=list)

    def take_in(self, later: "Uncounted") -> None:
        self.history += later.history
        for source, frames in later.frames.items():
            self.frames.setdefault(source, []).extend(frames)


@dataclass
class _Held:
    since: float
    threshold: Threshold
    uncounted: Uncounted = field(default_factory=Uncounted)


class HeldFrames:
    """Gathers a source's frames over several batches, to be counted at once. Its threshold stands still meanwhile."""

    def __init__(self) -> None:
        self._held: dict[str, _Held] = {}  # The oldest first.

    def threshold_of(self, source: str) -> Threshold | None:
        return held.threshold if (held := self._held.get(source)) else None

    def add(self, source: str, own: Uncounted, threshold: Threshold, now: float) -> bool:
        """Hold one source's frames. Return whether it now has enough of them."""
        held = self._held.get(source) or self._held.setdefault(source, _Held(now, threshold))
        held.uncounted.take_in(own)
        return len(held.uncounted.history) >= MERGED_FRAMES

    def release(self, sources: set[str], now: float) -> Uncounted:
        """Give up these sources' frames, and those of any source that has waited long enough."""
        overdue = takewhile(lambda source: now - self._held[source].since >= MERGED_S, self._held)
        due = Uncounted()
        for source in sources.union(overdue):
            due.take_in(self._held.pop(source).uncounted)
        return due
