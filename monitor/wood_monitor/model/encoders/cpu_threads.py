"""Encoding on the CPU, where each core takes a piece of the batch through all the layers alone.

Cores that share every product wait for each other, and so for whichever one decoding or Kafka has interrupted.
"""

import functools
import math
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
# Waits for the outputs, and returns them on the CPU.
Pending = Callable[[], Sequence[Tensor]]
Runner = Callable[[Rows], Pending]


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
        return joined([_threads().submit(encode_piece, piece).result for piece in pieces(rows, size)])

    return start


def pieces(rows: Rows, size: int) -> list[Rows]:
    """Cut the rows into runs of `size`, of which the last may be shorter."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def joined(parts: Sequence[Pending]) -> Pending:
    """Combine pending pieces into one, which waits for them all and concatenates their outputs."""
    return lambda: [torch.cat(outputs) for outputs in zip(*(part() for part in parts), strict=True)]


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cpu_thread_count(), "encoder", initializer=_work_alone)


def _work_alone() -> None:
    """This leaves the main thread's count alone. Threads that first use torch later get one too."""
    torch.set_num_threads(1)
