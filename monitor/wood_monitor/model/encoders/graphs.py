"""Encoding on a GPU, by CUDA graphs of a few fixed shapes. One piece is copied while the last is computed."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wood_monitor.model.encoders.cpu_threads import Encode, Pending, Rows, joined, pieces

SIZES = (4, 16, 64, 128)

# A graph has one set of buffers, and nothing else may be launched while one is captured.
_launching = threading.Lock()


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    given: Tensor
    outputs: Sequence[Tensor]


class Graphs:
    """A runner that pads each piece of a batch to one of SIZES, and replays a CUDA graph captured on first use."""

    def __init__(self, encode: Encode, device: torch.device) -> None:
        self._encode, self._device = encode, device
        self._uploads = torch.cuda.Stream(device)
        self._graphs: dict[tuple[int, ...], _Graph] = {}

    def __call__(self, rows: Rows) -> Pending:
        return joined([self._start(piece) for piece in pieces(rows, SIZES[-1])])

    def _start(self, rows: Rows) -> Pending:
        count = len(rows)
        shape = (next(size for size in SIZES if size >= count), *rows[0].shape)
        with _launching, torch.cuda.device(self._device):
            staged = torch.empty((count, *shape[1:]), dtype=torch.tensor(rows[0][:0]).dtype, pin_memory=True)
            np.stack(rows, out=staged.numpy())
            if shape not in self._graphs:
                self._graphs[shape] = self._capture(staged[:1].to(self._device).expand(shape).contiguous())
            graph, given, outputs = self._graphs[shape]
            with torch.cuda.stream(self._uploads):
                uploaded = staged.to(self._device, non_blocking=True)
            work = torch.cuda.current_stream()
            work.wait_stream(self._uploads)
            uploaded.record_stream(work)
            given[:count] = uploaded  # Earlier rows stay behind these, and their outputs are dropped.
            graph.replay()
            found = [output[:count].to("cpu", non_blocking=True) for output in outputs]
            downloaded = work.record_event()

        def wait() -> Sequence[Tensor]:
            downloaded.synchronize()
            return found

        return wait

    def _capture(self, given: Tensor) -> _Graph:
        self._encode(given)  # Libraries set themselves up on first use, which cannot be captured.
        graph = torch.cuda.CUDAGraph()
        # torch's default stream for captures belongs to whichever GPU was used first.
        with torch.cuda.graph(graph, stream=self._uploads, capture_error_mode="thread_local"):
            # Otherwise a part of an output could only be downloaded by waiting for it.
            return _Graph(graph, given, [output.contiguous() for output in self._encode(given)])
