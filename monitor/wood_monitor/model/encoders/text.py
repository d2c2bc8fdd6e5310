"""The text encoder."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from wood_monitor.model.encoders.layers import Dense, Layer, norm_of
from wood_monitor.model.encoders.merging import through_layers
from wood_monitor.model.hardware import Hardware

# CLIP's first published configurations name this id, which is not their closing token's.
MISSTATED_CLIP_END = 2


class TextEncoder:
    """A CLIP or SigLIP text tower, from (N, T) token ids to (N, D) float32 unit vectors."""

    def __init__(self, model: Any, hardware: Hardware) -> None:
        text = model.text_model
        self._is_clip: bool = model.config.model_type == "clip"
        self._end: int = text.config.eos_token_id
        self._words = text.embeddings.token_embedding.weight.to(hardware.device)
        self._positions = text.embeddings.position_embedding.weight.to(hardware.device, copy=True)
        self._layers = [Layer(layer, hardware) for layer in text.encoder.layers]
        self._last_norm = norm_of(text.final_layer_norm, hardware)
        self._project = Dense.of(model.text_projection if self._is_clip else text.head, hardware)

    def __call__(self, ids: Tensor, kept: Sequence[int] = ()) -> Tensor:
        """Padding is not masked: SigLIP was trained without a mask, and CLIP never looks ahead."""
        count, length = ids.shape
        tokens = functional.embedding(ids, self._words) + self._positions
        *layers, last = self._layers
        mask = tokens.new_full((length, length), -torch.inf).triu(1) if self._is_clip else None
        tokens, bias = through_layers(layers, tokens, kept, pinned=-1, mask=mask)
        read = ids.new_full((count,), tokens.shape[1] - 1)
        if self._is_clip:
            read = (ids if self._end == MISSTATED_CLIP_END else (ids == self._end).int()).argmax(1)
        return functional.normalize(self._project(self._last_norm(last(tokens, bias, read)[:, 0])).float())
