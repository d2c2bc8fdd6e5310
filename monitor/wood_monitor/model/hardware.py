"""Which device and precision the encoders run in."""

from dataclasses import dataclass

import torch

from wood_monitor.errors import WoodError


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.device} {str(self.dtype).removeprefix('torch.')}"


def choose_hardware(device: str = "auto", precision: str = "auto") -> Hardware:
    """Prefer CUDA, and bfloat16 where it is native. Emulated, it is slower than float32."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    elif device != "cpu" and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise WoodError(f"device is {device}, but torch finds {torch.cuda.device_count()} CUDA devices")
    chosen = torch.device(device)
    if precision == "auto":
        precision = "bfloat16" if _has_native_bfloat16(chosen) else "float32"
    return Hardware(chosen, getattr(torch, precision))


def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
