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
Decoded = Pixels | UnreadableError

# Beyond this they mostly wait for the lock.
MAX_THREADS = 8


def decode_one(decode: Callable[[Source], Pixels], source: Source) -> Decoded:
    """Return the pixels, or the UnreadableError in their place, so that one bad image cannot fail a batch."""
    try:
        return decode(source)
    except UnreadableError as problem:
        return problem.bare()


def decode_each(decode: Callable[[Source], Pixels], sources: Sequence[Source]) -> list[Decoded]:
    """Apply `decode_one` to every source on a shared pool of threads, and keep their order."""
    attempt = functools.partial(decode_one, decode)
    size = max(1, math.ceil(len(sources) / _thread_count()))
    shares = _threads().map(lambda at: list(map(attempt, sources[at : at + size])), range(0, len(sources), size))
    return list(chain.from_iterable(shares))


def _thread_count() -> int:
    return min(cpu_thread_count(), MAX_THREADS)


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_thread_count(), "decoder")
