"""Where a tuning run has got to. Tensors are `weights/<name>` and Adam's `<moment>/<name>`."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from wood_monitor.errors import WoodError

FORMAT_VERSION = "1"
CHECKPOINT_FILE = "state.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """Saves and restores a tuning run's step, weights and optimiser state.

    `run` identifies the data and the options. The methods' `weights` are all that training changes, by name.
    """

    folder: Path
    run: str
    every_s: float

    def exists(self) -> bool:
        return (self.folder / CHECKPOINT_FILE).exists()

    def save(self, step: int, weights: Mapping[str, Tensor], optimiser: torch.optim.Optimizer) -> None:
        """Replace the checkpoint atomically: a kill at any moment leaves the previous one or this one."""
        tensors = {f"weights/{name}": values for name, values in weights.items()}
        for name, values in weights.items():
            tensors |= {f"{key}/{name}": moment for key, moment in optimiser.state.get(values, {}).items()}
        self.folder.mkdir(parents=True, exist_ok=True)
        staging = self.folder / "partial"
        metadata = {"format_version": FORMAT_VERSION, "run": self.run, "step": str(step)}
        staging.unlink(missing_ok=True)
        staging.touch()
        mode = staging.stat().st_mode  # safetensors ignores the umask, and lets only the owner read.
        try:
            safetensors.torch.save_file(tensors, staging, metadata)
        except safetensors.SafetensorError as error:
            staging.unlink(missing_ok=True)
            raise WoodError(f"cannot write a checkpoint in {self.folder}: {error}") from error
        staging.chmod(mode)
        with staging.open("r+b") as file:
            os.fsync(file.fileno())
        staging.replace(self.folder / CHECKPOINT_FILE)

    def restore(self, weights: Mapping[str, Tensor], optimiser: torch.optim.Optimizer) -> int:
        """Load it into `weights` and `optimiser`, and return how many steps it had taken."""
        moments: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            with safetensors.safe_open(self.folder / CHECKPOINT_FILE, "pt") as file:
                metadata = file.metadata() or {}
                if metadata.get("format_version") != FORMAT_VERSION:
                    raise self._refusal("has a format that this release does not read")
                if metadata["run"] != self.run:
                    raise self._refusal("is from a run with other data or options")
                for entry in file.keys():  # noqa: SIM118, it is no dictionary.
                    key, _, name = entry.partition("/")
                    if key == "weights":
                        weights[name].detach().copy_(file.get_tensor(entry))
                    else:
                        moments[name][key] = file.get_tensor(entry).to(weights[name].device, copy=True)
        except safetensors.SafetensorError as error:
            raise self._refusal(f"is damaged ({error})") from error
        optimiser.state.update({weights[name]: state for name, state in moments.items()})
        return int(metadata["step"])

    def _refusal(self, cause: str) -> WoodError:
        return WoodError(f"the checkpoint {self.folder} {cause}; delete it to start again, or choose another --out")
