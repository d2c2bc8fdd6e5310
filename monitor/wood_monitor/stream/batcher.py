"""Micro-batches, closed by size or by deadline."""

from collections import deque
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Batcher(Generic[Item]):
    """A queue that releases a batch once it holds `size` items, or its oldest has waited `max_wait_s`."""

    def __init__(self, size: int, max_wait_s: float) -> None:
        self.size = size
        self._max_wait_s = max_wait_s
        self._queue: deque[tuple[float, Item]] = deque()

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, item: Item, now: float) -> None:
        self._queue.append((now, item))

    def clear(self) -> None:
        self._queue.clear()

    def take(self, now: float) -> list[Item]:
        """Return the next batch, or nothing while it is neither full nor due."""
        due = bool(self._queue) and now >= self._queue[0][0] + self._max_wait_s
        if not due and len(self._queue) < self.size:
            return []
        return [self._queue.popleft()[1] for _ in range(min(self.size, len(self._queue)))]
