"""The image encoder."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wood_monitor.model.encoders.layers import Dense, FeedForward, Layer, norm_of
from wood_monitor.model.encoders.merging import PATCH_LAYERS, through_layers
from wood_monitor.model.hardware import Hardware

# A pixel less this is exact in bfloat16, where a scaled one would be rounded.
MID_GREY = 128


class EncodedImages(NamedTuple):
    """What one pass of the image encoder gives, in float32."""

    vectors: Tensor  # (N, D) of unit length
    patches: Tensor  # (N, P, W) tokens of an early layer, row by row


class ImageEncoder:
    """A CLIP or SigLIP vision tower, from (N, side, side, 3) bytes to unit vectors and early patch tokens."""

    def __init__(self, model: Any, processor: Any, hardware: Hardware) -> None:
        vision = model.vision_model
        self._dtype = hardware.dtype
        self._patch_side: int = vision.embeddings.patch_size
        self._class_tokens: int = vision.embeddings.num_positions - vision.embeddings.num_patches
        self._embed = _patch_embedding(vision.embeddings.patch_embedding, processor, hardware)
        self._positions = vision.embeddings.position_embedding.weight.to(hardware.device, copy=True)
        layers = [Layer(layer, hardware) for layer in vision.encoder.layers]
        self._early, self._late = layers[:PATCH_LAYERS], layers[PATCH_LAYERS:]
        self._last_norm = norm_of(vision.post_layernorm, hardware)
        self._first_norm: Callable[[Tensor], Tensor] = nn.Identity()
        self._pool: Callable[[Tensor, Tensor | None], Tensor]
        if model.config.model_type == "clip":
            self._positions[0] += vision.embeddings.class_embedding.to(hardware.device)
            self._first_norm = norm_of(vision.pre_layrnorm, hardware)
            project = Dense.of(model.visual_projection, hardware)
            self._pool = lambda tokens, _: project(tokens[:, 0])
        else:
            self._pool = _AttentionPool(vision.head, hardware)

    def __call__(self, pixels: Tensor, kept: Sequence[int] = ()) -> EncodedImages:
        early = self._early_tokens(pixels)
        tokens, bias = through_layers(self._late, early, kept, pinned=0 if self._class_tokens else None)
        return EncodedImages(
            functional.normalize(self._pool(self._last_norm(tokens), bias).float()), self._patches_of(early)
        )

    def patches(self, pixels: Tensor) -> Tensor:
        """(N, P, W) patch tokens, for which only the early layers run."""
        return self._patches_of(self._early_tokens(pixels))

    def _early_tokens(self, pixels: Tensor) -> Tensor:
        side = self._patch_side
        squares = pixels.unfold(1, side, side).unfold(2, side, side).movedim(3, 5)
        centred = squares.to(self._dtype, memory_format=torch.contiguous_format).sub_(MID_GREY)
        embedded = functional.pad(self._embed(centred.flatten(3).flatten(1, 2)), (0, 0, self._class_tokens, 0))
        tokens = self._first_norm(embedded + self._positions)
        for layer in self._early:
            tokens = layer(tokens)
        return tokens

    def _patches_of(self, tokens: Tensor) -> Tensor:
        """CLIP's class token comes first, and is no patch. Training keeps tokens in float16, so all are rounded."""
        return tokens[:, self._class_tokens :].half().float()


def _patch_embedding(convolution: nn.Conv2d, processor: Any, hardware: Hardware) -> Dense:
    """With the processor's scaling folded into it."""
    mean, deviation = (torch.tensor(values).view(3, 1, 1) for values in (processor.image_mean, processor.image_std))
    weight = convolution.weight / deviation
    bias = (weight * (MID_GREY / 255 - mean)).sum((1, 2, 3))
    by_pixel = weight.movedim(1, 3).flatten(1) / 255
    return Dense(by_pixel, bias if convolution.bias is None else bias + convolution.bias, hardware)


class _AttentionPool:
    """SigLIP's head. Its one query never changes, so no token needs a key or a value of its own."""

    def __init__(self, head: Any, hardware: Hardware) -> None:
        attention = head.attention
        query, key, value = attention.in_proj_weight.unflatten(0, (3, attention.num_heads, -1))
        query_bias, _, value_bias = attention.in_proj_bias.chunk(3)
        asked = (query @ head.probe.flatten() + query_bias.view(len(query), -1)) * attention.head_dim**-0.5
        self._asked = torch.einsum("hd,hdw->hw", asked, key).to(hardware.device)
        self._value = value.to(hardware.device, copy=True)
        self._combine = Dense(attention.out_proj.weight, attention.out_proj(value_bias), hardware)
        self._feed_forward = FeedForward(head.layernorm, head.mlp, hardware)

    def __call__(self, tokens: Tensor, bias: Tensor | None) -> Tensor:
        logits = self._asked @ tokens.mT
        gathered = (logits if bias is None else logits + bias[:, 0]).softmax(-1) @ tokens
        values = torch.einsum("nhw,hdw->nhd", gathered, self._value)
        return self._feed_forward(self._combine(values.flatten(1)).float())
