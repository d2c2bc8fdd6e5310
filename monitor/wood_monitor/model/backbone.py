"""The pretrained dual encoder: pixels and text to unit vectors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from wood_monitor.errors import WoodError
from wood_monitor.model.hardware import Hardware
from wood_monitor.model.images import Pixels, decode
from wood_monitor.model.texts import Chunker, Chunks

MODEL_TYPES = ("clip", "siglip")
# Early patch tokens still describe texture, where later ones describe content.
PATCH_LAYERS = 3
CHUNK_BATCH = 64


class Seen(NamedTuple):
    """What one pass of the image encoder gives, in float32 on the CPU."""

    vectors: Tensor  # (N, D) of unit length
    patches: Tensor  # (N, P, W) tokens of an early layer, row by row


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
        self.chunker = Chunker(self._tokenizer, config.text_config.max_position_embeddings)
        self._patch_count: int = (self.side // config.vision_config.patch_size) ** 2
        self._early_layers = self._model.vision_model.encoder.layers[:PATCH_LAYERS]
        self._mean = torch.tensor(self._processor.image_mean, device=hardware.device).view(3, 1, 1)
        self._deviation = torch.tensor(self._processor.image_std, device=hardware.device).view(3, 1, 1)
        if config.model_type == "siglip":
            self._model.vision_model.head.register_forward_pre_hook(_store_position_first)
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
        return self._embed(self._model.get_image_features, pixel_values=self._scaled(images))

    def see(self, images: Sequence[Pixels]) -> Seen:
        tokens: list[Tensor] = []
        with self._early_layers[-1].register_forward_hook(lambda _layer, _input, output: tokens.append(output)):
            return Seen(self.encode_images(images), self._patches_of(tokens[0]))

    def encode_patches(self, images: Sequence[Pixels]) -> Tensor:
        """The patches of `see` alone, for a quarter of the work."""
        vision = self._model.vision_model
        with self._mixed_precision():
            tokens = vision.embeddings(self._scaled(images))
            if self._model.config.model_type == "clip":
                tokens = vision.pre_layrnorm(tokens)
            for layer in self._early_layers:
                tokens = layer(tokens, None)
        return self._patches_of(tokens)

    def encode_texts(self, texts: Sequence[str]) -> Tensor:
        """Return (N, D) float32 unit vectors on the CPU, for texts that `normalise_text` returned."""
        return self.encode_chunks([self.chunker.split(text) for text in texts])

    def encode_chunks(self, texts: Sequence[Chunks]) -> Tensor:
        """A long text's vector is the mean of its chunks'. No mask is passed: SigLIP had none, and CLIP is causal."""
        chunks = [text.token_ids for text in texts]
        ids = torch.tensor([chunk for text in chunks for chunk in text], device=self.hardware.device)
        vectors = [self._embed(self._model.get_text_features, input_ids=part) for part in ids.split(CHUNK_BATCH)]
        means = [part.mean(0) for part in torch.cat(vectors).split(list(map(len, chunks)))]
        return nn.functional.normalize(torch.stack(means), dim=-1)

    def find_terms(self, texts: Sequence[str]) -> Tensor:
        """(N, TERM_BUCKETS), for texts that `normalise_text` returned."""
        return torch.from_numpy(np.stack([self.chunker.split(text).terms for text in texts]))

    def probe(self) -> tuple[Tensor, Tensor]:
        """Encode a fixed pair. Model folders store the result, so this pair can never change."""
        rows, columns = np.mgrid[: self.side, : self.side]
        pixels = np.stack([rows * 3, columns * 5, rows ^ columns], axis=-1).astype(np.uint8)
        return self.encode_images([pixels]), self.encode_texts(["a test card with 3 coloured stripes"])

    def _scaled(self, images: Sequence[Pixels]) -> Tensor:
        pixels = torch.from_numpy(np.stack(images)).to(self.hardware.device).permute(0, 3, 1, 2)
        return (pixels / 255 - self._mean) / self._deviation

    def _patches_of(self, tokens: Tensor) -> Tensor:
        """CLIP's class token comes first, and is no patch. Training keeps tokens in float16, so all are rounded."""
        return tokens[:, -self._patch_count :].half().cpu().float()

    def _mixed_precision(self) -> torch.autocast:
        return torch.autocast(self.hardware.device.type, torch.bfloat16, enabled=self.hardware.dtype != torch.float32)

    def _embed(self, encoder: Any, **inputs: Tensor) -> Tensor:
        with self._mixed_precision():
            vectors = encoder(**inputs).pooler_output
        return nn.functional.normalize(vectors.float(), dim=-1).cpu()


def _store_position_first(_head: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """In any other memory layout, the pooling head's attention copies its weights once for each patch."""
    return inputs[0].transpose(0, 1).contiguous().transpose(0, 1)


def _current_revision(name: str) -> str:
    """The hub's cache keeps each file in a folder named after its commit."""
    return Path(huggingface_hub.hf_hub_download(name, "config.json")).parent.name
