"""Encoding on a GPU, by CUDA graphs of fixed shapes. One piece is copied while the last is computed."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import structlog
import torch
from torch import Tensor

from wood_monitor.model.encoders.cpu_threads import Encode, Pending, Rows, joined, pieces

log = structlog.get_logger(__name__)

# Padding fills under a third of a graph, apart from the smallest.
SIZES = (2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)

# A graph has one set of buffers, and nothing else may be launched while one is captured.
_launching = threading.Lock()


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    given: Tensor
    outputs: Sequence[Tensor]


class Replayer:
    """Runs `encode` by a graph for each padded shape, or eagerly once a capture has failed.

    The graphs share their memory, so an output must be copied before the next call.
    """

    def __init__(self, encode: Encode, stream: torch.cuda.Stream | None) -> None:
        self._encode, self._stream = encode, stream
        self._graphs: dict[tuple[int, ...], _Graph] = {}
        self._is_eager = False

    def __call__(self, rows: Tensor) -> Sequence[Tensor]:
        count = len(rows)
        shape = (next(size for size in SIZES if size >= count), *rows.shape[1:])
        if shape not in self._graphs and not self._is_eager:
            try:
                self._graphs[shape] = self._capture(rows[:1].expand(shape).contiguous())
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                log.warning(
                    "graph_capture_failed", error=str(error), effect="the encoder runs eagerly, which is slower"
                )
                self._is_eager = True
        if self._is_eager:
            return self._encode(rows)
        graph, given, outputs = self._graphs[shape]
        given[:count] = rows  # Earlier rows stay behind these, and their outputs are dropped.
        graph.replay()
        return [output[:count] for output in outputs]

    def _capture(self, given: Tensor) -> _Graph:
        self._encode(given)  # Libraries set themselves up on first use, which cannot be captured.
        graph, pool = torch.cuda.CUDAGraph(), next((each.graph.pool() for each in self._graphs.values()), None)
        # A capture that fails would leave its own stream as the current one.
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"),
        ):
            return _Graph(graph, given, self._encode(given))


class Graphs:
    """A runner that takes a batch to the GPU in pieces, through pinned buffers. Its outputs stay there."""

    def __init__(self, encode: Encode, device: torch.device) -> None:
        self._device, self._uploads = device, torch.cuda.Stream(device)
        # torch's default stream for captures belongs to whichever GPU was used first.
        self._replay = Replayer(encode, torch.cuda.Stream(device))

    def __call__(self, rows: Rows) -> Pending:
        return joined([self._start(piece) for piece in pieces(rows, SIZES[-1])])

    def _start(self, rows: Rows) -> Pending:
        with _launching, torch.cuda.device(self._device):
            staged = torch.empty((len(rows), *rows[0].shape), dtype=torch.tensor(rows[0][:0]).dtype, pin_memory=True)
            np.stack(rows, out=staged.numpy())
            with torch.cuda.stream(self._uploads):
                uploaded = staged.to(self._device, non_blocking=True)
            work = torch.cuda.current_stream()
            work.wait_stream(self._uploads)
            uploaded.record_stream(work)
            found = [output.clone() for output in self._replay(uploaded)]
        return lambda: found
