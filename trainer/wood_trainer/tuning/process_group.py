"""The processes that torchrun started. Each encodes a share of one batch, and all take the same step."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed

from wood_monitor.terminal import notices

# The others wait while the leader encodes every pair for the warm start.
PATIENCE = timedelta(days=1)


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among those that share each batch. The default is a process on its own."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> Tensor:
        """The places in a batch that this process encodes."""
        return torch.arange(self.rank, count, self.size)

    def gather(self, own: Tensor, count: int) -> Tensor:
        """Collect all `count` vectors of a batch from the processes. Gradients flow back to this one's `own`."""
        places = self.share(count)
        whole = torch.zeros(count, own.shape[1]).index_copy(0, places, own.detach())
        self.add_up([whole])
        return whole.index_copy(0, places, own)

    def add_up(self, tensors: Iterable[Tensor]) -> None:
        """Replace each by its sum over the processes."""
        if self.size > 1:
            for tensor in tensors:
                distributed.all_reduce(tensor)

    def wait_for_all(self) -> None:
        """Block until every process has reached this call."""
        self.add_up([torch.zeros(1)])


def own_device(setting: str) -> str:
    """The device for this process: `setting`, except that under torchrun each process on a machine has its own GPU."""
    if setting in ("auto", "cuda") and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        return f"cuda:{os.environ['LOCAL_RANK']}"
    return setting


@contextmanager
def joined(device: torch.device) -> Iterator[ProcessGroup]:
    """Join torchrun's process group for the block, or yield a group of one without torchrun.

    Only the leader prints notices. The other processes exit when the block ends without an error.
    """
    if "WORLD_SIZE" not in os.environ:
        yield ProcessGroup()
        return
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    processes = ProcessGroup(distributed.get_rank(), distributed.get_world_size())
    notices.quiet = not processes.leads
    try:
        yield processes
    finally:
        notices.quiet = False
        distributed.destroy_process_group()
    if not processes.leads:
        os._exit(0)  # Gloo's threads abort the process if Python shuts down while they still hold a tensor.
