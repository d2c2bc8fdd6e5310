"""How many of a replica's processes its machine can hold."""

import os
import resource
from pathlib import Path

import joblib
import torch

MAX_PROCESSES, CORES_EACH = 8, 2
# The rest is for a second model during a swap, and for waiting frames.
MEMORY_SHARE = 0.7
CUDA_CONTEXT_BYTES = 2**30
# A container's own, under cgroups 2 and 1.
MEMORY_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def has_room_for(processes: int, device: torch.device) -> bool:
    """Whether one more like this process fits, which makes that many. On a CPU, one already uses all the cores."""
    if device.type != "cuda" or processes > min(MAX_PROCESSES, joblib.cpu_count() // CORES_EACH):
        return False
    own_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    own_gpu_bytes = torch.cuda.max_memory_reserved(device) + CUDA_CONTEXT_BYTES
    free_gpu_bytes, _ = torch.cuda.mem_get_info(device)
    # On the GPU, it needs its own share, and every process may need as much again for a swap.
    return processes * own_bytes <= MEMORY_SHARE * _memory_bytes() and (processes + 1) * own_gpu_bytes <= free_gpu_bytes


def _memory_bytes() -> int:
    limits = [path.read_text().strip() for path in MEMORY_LIMITS if path.exists()]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *map(int, filter(str.isdigit, limits))])
