"""The pretrained dual encoder: pixels and text to unit vectors."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from wood_monitor.errors import WoodError
from wood_monitor.model.hardware import Hardware
from wood_monitor.model.images import Pixels, decode

MODEL_TYPES = ("clip", "siglip")
# Far more than any encoder reads. It bounds the tokenizer's work and the text cache's keys.
MAX_TEXT_CHARACTERS = 4_000


def normalise_text(text: str) -> str:
    """Fold case, spacing and Unicode form. SigLIP 2 was trained on lower case, but does not convert to it."""
    return " ".join(unicodedata.normalize("NFC", text).lower().split())[:MAX_TEXT_CHARACTERS]


class Backbone:
    """A frozen CLIP or SigLIP model. `revision` is a Hugging Face commit, or None for a folder."""

    def __init__(self, name: str, hardware: Hardware, revision: str | None = None) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.name = name
        self.hardware = hardware
        try:
            self.revision = None if Path(name).is_dir() else revision or _current_revision(name)
            self._model, self._tokenizer, self._processor = self._load()
        except Exception as error:  # The hub client and each file's parser raise their own types.
            cause = str(error).strip().partition("\n")[0]
            raise WoodError(f"cannot load the backbone {name}: {cause}") from error
        config = self._model.config
        self.side: int = config.vision_config.image_size
        self._max_tokens: int = config.text_config.max_position_embeddings
        self._mean = torch.tensor(self._processor.image_mean, device=hardware.device).view(3, 1, 1)
        self._deviation = torch.tensor(self._processor.image_std, device=hardware.device).view(3, 1, 1)
        self._round_weights()
        self._model.to(hardware.device).eval().requires_grad_(False)

    def _round_weights(self) -> None:
        """Only the matrix products drop precision. Rounding the residual stream too moves scores more."""
        for module in self._model.modules():
            if isinstance(module, nn.Linear):
                module.to(self.hardware.dtype)

    def _load(self) -> tuple[Any, Any, Any]:
        try:
            return self._load_parts(local_files_only=True)
        except (OSError, ValueError):
            return self._load_parts(local_files_only=False)

    def _load_parts(self, local_files_only: bool) -> tuple[Any, Any, Any]:
        where: dict[str, Any] = {"revision": self.revision or "main", "local_files_only": local_files_only}
        config = transformers.AutoConfig.from_pretrained(self.name, trust_remote_code=False, **where)
        if config.model_type not in MODEL_TYPES:
            raise WoodError(f"its type is {config.model_type}, not one of {', '.join(MODEL_TYPES)}")
        return (
            transformers.AutoModel.from_pretrained(self.name, dtype=torch.float32, **where),
            transformers.AutoTokenizer.from_pretrained(self.name, **where),
            transformers.AutoImageProcessor.from_pretrained(self.name, **where),
        )

    def copy_to(self, folder: Path) -> None:
        """Write a copy that needs no other file, with full-precision weights in safetensors."""
        for part in self._load():
            part.save_pretrained(folder)

    def decode(self, data: bytes) -> Pixels:
        return decode(data, self.side, Image.Resampling(self._processor.resample))

    def encode_images(self, images: Sequence[Pixels]) -> Tensor:
        """Return (N, D) float32 unit vectors on the CPU."""
        pixels = torch.from_numpy(np.stack(images)).to(self.hardware.device).permute(0, 3, 1, 2)
        values = (pixels / 255 - self._mean) / self._deviation
        return self._embed(self._model.get_image_features, pixel_values=values)

    def encode_texts(self, texts: Sequence[str]) -> Tensor:
        """Return (N, D) float32 unit vectors on the CPU, for texts that `normalise_text` returned."""
        # SigLIP reads the last position and was trained on unmasked padding, so the length is fixed and
        # there is no mask. CLIP's attention is causal and needs none.
        tokens = self._tokenizer(
            list(texts),
            padding="max_length",
            max_length=self._max_tokens,
            truncation=True,
            split_special_tokens=True,
            return_tensors="pt",
        )
        return self._embed(self._model.get_text_features, input_ids=tokens.input_ids.to(self.hardware.device))

    def probe(self) -> tuple[Tensor, Tensor]:
        """Encode a fixed pair. Model folders store the result, so this pair can never change."""
        rows, columns = np.mgrid[: self.side, : self.side]
        pixels = np.stack([rows * 3, columns * 5, rows ^ columns], axis=-1).astype(np.uint8)
        return self.encode_images([pixels]), self.encode_texts(["a test card with 3 coloured stripes"])

    def _embed(self, encoder: Any, **inputs: Tensor) -> Tensor:
        reduced = self.hardware.dtype != torch.float32
        with torch.autocast(self.hardware.device.type, torch.bfloat16, enabled=reduced):
            vectors = encoder(**inputs).pooler_output
        return nn.functional.normalize(vectors.float(), dim=-1).cpu()


def _current_revision(name: str) -> str:
    """The hub's cache keeps each file in a folder named after its commit."""
    return Path(huggingface_hub.hf_hub_download(name, "config.json")).parent.name
