"""Encoding on the CPU, where each core takes a piece of the batch through all the layers alone.

Cores that share every product wait for each other, and so for whichever one decoding or Kafka has interrupted.
"""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import joblib
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Rows = Sequence[NDArray[Any]]
Encode = Callable[[Tensor], Sequence[Tensor]]
# Returns the outputs, on the encoder's device.
Pending = Callable[[], Sequence[Tensor]]
Runner = Callable[[Rows], Pending]

_starting_in_a_host = threading.Lock()


@functools.cache
def cpu_thread_count() -> int:
    """How many CPU threads encode: one a core, within OMP_NUM_THREADS and a container's quota.

    torch itself does not heed the quota.
    """
    return min(torch.get_num_threads(), int(joblib.cpu_count()))


def on_cpu_threads(encode: Encode, largest_piece: int) -> Runner:
    """Make a runner that spreads a batch over the CPU threads, in pieces of at most `largest_piece` rows."""

    def encode_piece(rows: Rows) -> Sequence[Tensor]:
        return encode(torch.from_numpy(np.stack(rows)))

    def start(rows: Rows) -> Pending:
        rounds = math.ceil(len(rows) / (cpu_thread_count() * largest_piece))
        size = math.ceil(len(rows) / (cpu_thread_count() * rounds))
        return joined([_encoder_threads().submit(encode_piece, piece).result for piece in pieces(rows, size)])

    return start


def pieces(rows: Rows, size: int) -> list[Rows]:
    """Cut the rows into runs of `size`, of which the last may be shorter."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def joined(parts: Sequence[Pending]) -> Pending:
    """Combine pending pieces into one, which concatenates their outputs."""
    return lambda: [torch.cat(outputs) for outputs in zip(*(part() for part in parts), strict=True)]


@functools.cache
def batch_threads() -> ThreadPoolExecutor:
    """The threads that take whole batches of files through a scorer, for any number of callers."""
    return _lone_threads(cpu_thread_count() + 1, "batches")


def start_threads_in_a_host() -> None:
    """Start our threads inside someone else's program, and give its future threads back their count in torch."""
    # torch has no way to set that count without the caller's own, so a spare thread sets it.
    with _starting_in_a_host, ThreadPoolExecutor(1) as spare:
        count = spare.submit(torch.get_num_threads).result()
        _encoder_threads()
        batch_threads()
        spare.submit(torch.set_num_threads, count).result()


@functools.cache
def _encoder_threads() -> ThreadPoolExecutor:
    return _lone_threads(cpu_thread_count(), "encoder")


def _lone_threads(count: int, name: str) -> ThreadPoolExecutor:
    """Start threads in which torch works alone. So it does in any thread that first uses torch after this."""

    def work_alone(_: int) -> None:
        torch.get_num_threads()  # A thread's first use of torch would overwrite what is set here.
        torch.set_num_threads(1)
        all_started.wait()

    threads, all_started = ThreadPoolExecutor(count, name), threading.Barrier(count)
    list(threads.map(work_alone, range(count)))
    return threads
