"""A backbone whose weights can change. It runs transformers' own modules, which have gradients."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from wood_monitor.model.backbone import Backbone, Encoders
from wood_monitor.model.encoders.cpu_threads import Encode, Pending, Rows, Runner, joined, pieces
from wood_monitor.model.encoders.image import EncodedImages
from wood_monitor.model.hardware import Hardware
from wood_monitor.model.pretrained import Pretrained

LARGEST_PIECE = 64


class TunableBackbone(Backbone):
    """A backbone whose encoders can be trained.

    It merges no tokens. Its patches are empty, since a tuned model has no factors to read them.
    """

    def __init__(self, name: str, hardware: Hardware) -> None:
        super().__init__(name, hardware, lean=False)

    @property
    def execution_path(self) -> str:
        return self.hardware.describe("transformers")

    def thaw(self, last_layers: int | None) -> dict[str, nn.Parameter]:
        """Let both encoders' last layers learn, or all of each, and return those weights by name."""
        model = self._pretrained.model
        if last_layers is None:
            for part in model.children():
                part.requires_grad_(True)
        else:
            for encoder in (model.vision_model, model.text_model):
                encoder.encoder.layers[-last_layers:].requires_grad_(True)
        self.revision = None  # No published commit has these weights, so the model folder gets a copy.
        return {name: weights for name, weights in model.named_parameters() if weights.requires_grad}

    def freeze(self) -> None:
        """Stop every weight from learning, and drop the gradients."""
        self._pretrained.model.requires_grad_(False).zero_grad()

    def copy_to(self, folder: Path) -> None:
        """Save the backbone, with its weights as they are now, in `folder`."""
        self._pretrained.save(folder)

    def _build_encoders(self, pretrained: Pretrained) -> Encoders:
        self._pretrained, device = pretrained, self.hardware.device
        model, processor = pretrained.model.to(device), pretrained.processor
        mean, deviation = (torch.tensor(each, device=device) for each in (processor.image_mean, processor.image_std))
        if model.config.model_type == "siglip":
            model.vision_model.head.register_forward_pre_hook(_store_position_first)

        def no_patches(pixels: Tensor) -> Tensor:
            return torch.empty(len(pixels), 0, 0)

        def encode_image(pixels: Tensor, _kept: Sequence[int]) -> EncodedImages:
            scaled = ((pixels / 255 - mean) / deviation).permute(0, 3, 1, 2)
            return EncodedImages(self._embed(model.get_image_features, scaled), no_patches(pixels))

        return Encoders(encode_image, no_patches, lambda ids, _kept: self._embed(model.get_text_features, ids))

    def _embed(self, encoder: Any, inputs: Tensor) -> Tensor:
        """The weights stay in float32, where an update of 5e-6 does not vanish."""
        with torch.autocast(self.hardware.device.type, torch.bfloat16, enabled=self.hardware.dtype != torch.float32):
            vectors = encoder(inputs).pooler_output
        return functional.normalize(vectors.float())

    def _runner(self, encode: Encode, largest_piece: int) -> Runner:
        def run(rows: Rows) -> Pending:
            outputs = [each.cpu() for each in encode(torch.from_numpy(np.stack(rows)).to(self.hardware.device))]
            return lambda: outputs

        return lambda rows: joined([run(piece) for piece in pieces(rows, LARGEST_PIECE)])


def _store_position_first(_head: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """In any other memory layout, the pooling head's attention copies its weights once for each patch."""
    return inputs[0].transpose(0, 1).contiguous().transpose(0, 1)
