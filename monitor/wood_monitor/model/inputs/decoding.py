"""Decoding a batch on several threads. Pillow releases the interpreter's lock for the slow parts."""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import TypeVar

from wood_monitor.errors import UnreadableError
from wood_monitor.model.encoders.cpu_threads import cpu_thread_count
from wood_monitor.model.inputs.images import Pixels

Source = TypeVar("Source")
Result = TypeVar("Result")
Decoded = Pixels | UnreadableError

# Beyond this they mostly wait for the lock.
MAX_THREADS = 8


def decode_each(decode: Callable[[Source], Pixels], sources: Sequence[Source]) -> list[Decoded]:
    """Return each one's pixels, or the UnreadableError in their place, so that one bad image cannot fail a batch."""

    def attempt(source: Source) -> Decoded:
        try:
            return decode(source)
        except UnreadableError as problem:
            return problem.bare()

    return on_decoder_threads(attempt, sources)


def on_decoder_threads(work: Callable[[Source], Result], sources: Sequence[Source]) -> list[Result]:
    """Spread the work over the pool, and keep the order."""
    size = max(1, math.ceil(len(sources) / _thread_count()))
    shares = _threads().map(lambda at: list(map(work, sources[at : at + size])), range(0, len(sources), size))
    return list(chain.from_iterable(shares))


def _thread_count() -> int:
    return min(cpu_thread_count(), MAX_THREADS)


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_thread_count(), "decoder")
