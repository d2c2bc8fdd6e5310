"""A CLIP or SigLIP model's files, from Hugging Face or a folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import safetensors
import torch
import transformers

from wood_monitor.errors import WoodError

MODEL_TYPES = ("clip", "siglip")


class Pretrained(NamedTuple):
    """A backbone as transformers loads it: the model, its tokenizer and its image processor."""

    model: Any
    tokenizer: Any
    processor: Any

    def save(self, folder: Path) -> None:
        """Write a copy that needs no other file, with full-precision weights in safetensors."""
        try:
            for part in self:
                part.save_pretrained(folder)
        except safetensors.SafetensorError as error:
            raise WoodError(f"cannot write the backbone's weights: {error}") from error
        for weights in folder.glob("*.safetensors"):  # safetensors ignores the umask, and lets only the owner read.
            shutil.copymode(folder / "config.json", weights)


def load_pretrained(name: str, revision: str | None) -> tuple[Pretrained, str | None]:
    """Load a backbone from a folder or from Hugging Face, trying the local cache first.

    Also return the Hugging Face commit, or None for a folder.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        revision = None if Path(name).is_dir() else revision or _current_revision(name)
        try:
            return _load(name, revision, local_files_only=True), revision
        except (OSError, ValueError):
            return _load(name, revision, local_files_only=False), revision
    except Exception as error:  # The hub client and each file's parser raise their own types.
        cause = str(error).strip().partition("\n")[0]
        raise WoodError(f"cannot load the backbone {name}: {cause}") from error


@contextmanager
def library_output_kept() -> Iterator[None]:
    """On leaving, give transformers back the log level and progress bars that `load_pretrained` turns off."""
    verbosity, has_bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if has_bars:
            transformers.logging.enable_progress_bar()


def _load(name: str, revision: str | None, local_files_only: bool) -> Pretrained:
    where: dict[str, Any] = {"revision": revision or "main", "local_files_only": local_files_only}
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False, **where)
    if config.model_type not in MODEL_TYPES:
        raise WoodError(f"its type is {config.model_type}, not one of {', '.join(MODEL_TYPES)}")
    return Pretrained(
        transformers.AutoModel.from_pretrained(name, dtype=torch.float32, **where).eval().requires_grad_(False),
        transformers.AutoTokenizer.from_pretrained(name, **where),
        transformers.AutoImageProcessor.from_pretrained(name, **where),
    )


def _current_revision(name: str) -> str:
    """The hub's cache keeps each file in a folder named after its commit."""
    return Path(huggingface_hub.hf_hub_download(name, "config.json")).parent.name
