"""Which device and precision the encoders run in."""

from dataclasses import dataclass
from functools import cached_property

import structlog
import torch

from wood_monitor.errors import WoodError

log = structlog.get_logger(__name__)

# Private to torch, so any release may drop them. The encoders then multiply with its public operators.
ONEDNN_OPERATORS = ("_reorder_linear_weight", "_linear_pointwise", "_is_mkldnn_bf16_supported")


@dataclass(frozen=True)
class Hardware:
    """The device that the encoders run on, and the precision of their matrix products."""

    device: torch.device
    dtype: torch.dtype
    compiles: bool = False

    @cached_property
    def has_onednn(self) -> bool:
        """Whether oneDNN should multiply, by weights that were laid out for it once. Tried on x86 alone."""
        capability = torch.backends.cpu.get_cpu_capability()
        if self.device.type != "cpu" or not capability.startswith("AVX") or not torch.backends.mkldnn.is_available():
            return False
        if self.compiles or not all(hasattr(torch.ops.mkldnn, name) for name in ONEDNN_OPERATORS):
            return False  # torch.compile refuses these operators unless their weights are constants.
        if self.dtype == torch.float32:
            return capability == "AVX512"  # With AVX2 alone, torch's own product is a fifth faster.
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())

    def __str__(self) -> str:
        kernels = "CUDA graphs" if self.device.type == "cuda" else "plain torch"
        if self.has_onednn:
            kernels = f"oneDNN on {torch.backends.cpu.get_cpu_capability()}"
        return self.describe(f"{kernels}, compiled" if self.compiles else kernels)

    def describe(self, kernels: str) -> str:
        """Name the device, the precision and these kernels in one line."""
        return f"{self.device} {str(self.dtype).removeprefix('torch.')}, {kernels}"


def choose_hardware(device: str = "auto", precision: str = "auto", compiles: bool = False) -> Hardware:
    """Resolve the `device`, `precision` and `compile_encoders` settings.

    `auto` prefers CUDA, and bfloat16 where it is native. Emulated, it is slower than float32.
    """
    chosen = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device)
    if chosen.type == "cuda" and (failure := _failure_of(chosen)):
        if device != "auto":
            raise WoodError(f"device is {device}, but {failure}")
        log.warning("gpu_unusable", cause=failure, effect="the CPU does the work")
        chosen = torch.device("cpu")
    if precision == "auto":
        precision = "bfloat16" if _has_native_bfloat16(chosen) else "float32"
    return Hardware(chosen, getattr(torch, precision), compiles)


def _failure_of(gpu: torch.device) -> str | None:
    """torch also counts a card that it has no kernels for, and one whose driver is too old."""
    if (gpu.index or 0) >= torch.cuda.device_count():
        return f"torch finds {torch.cuda.device_count()} CUDA devices"
    try:
        torch.ones(2, device=gpu).sum().item()
    except RuntimeError as error:
        return f"torch cannot use that GPU: {str(error).splitlines()[0]}"
    return None


def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    try:
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    except AttributeError:  # Those two are private. The public way came to torch later.
        return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_tile")))
