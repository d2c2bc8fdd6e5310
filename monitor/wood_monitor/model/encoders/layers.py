"""Transformer layers, made from the weights of transformers' own modules."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from wood_monitor.model.encoders.compiled import Compiled
from wood_monitor.model.hardware import Hardware

# By transformers' name, the kinds of GELU that oneDNN applies while a product is still in registers.
FUSED_GELUS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}
# oneDNN chooses the weights' layout for about this many rows.
USUAL_ROWS = 256


class Dense:
    """A linear layer in the hardware's precision, with an optional GELU.

    Only these drop precision: rounding the residual stream too moves scores more.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, hardware: Hardware, gelu: str | None = None) -> None:
        self._hardware, self._gelu = hardware, gelu
        self._weight = weight.to(hardware.device, hardware.dtype)
        self._bias = None if bias is None else bias.to(hardware.device, hardware.dtype, copy=True)
        if hardware.has_onednn:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight.contiguous(), USUAL_ROWS)

    @classmethod
    def of(cls, linear: nn.Linear, hardware: Hardware, gelu: str | None = None) -> "Dense":
        return cls(linear.weight, linear.bias, hardware, gelu)

    def __call__(self, values: Tensor) -> Tensor:
        values = values.to(self._hardware.dtype)
        if self._hardware.has_onednn:
            then, how = ("gelu", self._gelu) if self._gelu else ("none", "")
            product: Tensor = torch.ops.mkldnn._linear_pointwise(values, self._weight, self._bias, then, [], how)
            return product
        product = functional.linear(values, self._weight, self._bias)
        return functional.gelu(product, approximate=self._gelu) if self._gelu else product


def norm_of(norm: nn.LayerNorm, hardware: Hardware) -> Callable[[Tensor], Tensor]:
    """Return a function that applies the layer norm, with its weights copied to the device."""
    weight, bias = (values.to(hardware.device, copy=True) for values in (norm.weight, norm.bias))
    epsilon = norm.eps
    return lambda tokens: functional.layer_norm(tokens, weight.shape, weight, bias, epsilon)


class FeedForward:
    """The second half of a transformer layer: layer norm, MLP and residual connection."""

    def __init__(self, norm: nn.LayerNorm, mlp: Any, hardware: Hardware) -> None:
        gelu = FUSED_GELUS.get(mlp.config.hidden_act)
        self._norm = norm_of(norm, hardware)
        self._widen = Dense.of(mlp.fc1, hardware, gelu)
        self._activate = nn.Identity() if gelu else mlp.activation_fn
        self._narrow = Dense.of(mlp.fc2, hardware)

    def __call__(self, tokens: Tensor) -> Tensor:
        return tokens + self._narrow(self._activate(self._widen(self._norm(tokens))))


class Layer:
    """A pre-norm transformer layer for inference, with its queries, keys and values in one matrix product."""

    def __init__(self, layer: Any, hardware: Hardware) -> None:
        attention = layer.self_attn
        query, key, value = attention.q_proj, attention.k_proj, attention.v_proj
        self._heads: int = attention.num_heads
        self._norm = norm_of(layer.layer_norm1, hardware)
        self._project = Dense(
            torch.cat([query.weight * attention.scale, key.weight, value.weight]),
            torch.cat([query.bias * attention.scale, key.bias, value.bias]),
            hardware,
        )
        self._combine = Dense.of(attention.out_proj, hardware)
        self.feed_forward = FeedForward(layer.layer_norm2, layer.mlp, hardware)
        self._forward = _compiled_forward() if hardware.compiles else Layer.forward

    def __call__(self, tokens: Tensor, bias: Tensor | None = None, read: Tensor | None = None) -> Tensor:
        """`bias` is added to the (N, H, T, T) logits. With `read`, only the token at each of N places is returned."""
        return self._forward(self, tokens, bias, read)

    def forward(self, tokens: Tensor, bias: Tensor | None, read: Tensor | None) -> Tensor:
        queries, keys, values = self._by_head(tokens)
        if read is not None:
            rows = torch.arange(len(tokens), device=tokens.device)
            if bias is not None:
                bias = bias.expand(len(rows), 1, tokens.shape[1], -1)[rows, :, read].unsqueeze(2)
            tokens, queries = tokens[rows, read].unsqueeze(1), queries[rows, :, read].unsqueeze(2)
        if queries.is_cpu and queries.dtype == torch.bfloat16:  # Here torch's fused kernel takes twice as long.
            gathered = _attention(queries, keys, bias) @ values
        else:
            bias = None if bias is None else bias.to(queries.dtype)
            gathered = functional.scaled_dot_product_attention(queries, keys, values, bias, scale=1)
        return self.feed_forward(tokens + self._combine(_side_by_side(gathered)))

    def attend_with_weights(self, tokens: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Run the attention half alone, for merging.

        Return the tokens, the (N, T, W) keys, and the (N, T) attention that each token got.
        """
        queries, keys, values = self._by_head(tokens)
        attention = _attention(queries, keys, bias)
        tokens = tokens + self._combine(_side_by_side(attention @ values))
        return tokens, _side_by_side(keys), attention.sum(2).float().sum(1)

    def _by_head(self, tokens: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values, each (N, H, T, W / H)."""
        projected: Tensor = self._project(self._norm(tokens)).unflatten(2, (3, self._heads, -1))
        return projected.permute(2, 0, 3, 1, 4).unbind()


@functools.cache
def _compiled_forward() -> Callable[..., Tensor]:
    """All layers share the code, which takes a fraction of the time to build that a whole encoder would."""
    return Compiled(Layer.forward)


def _attention(queries: Tensor, keys: Tensor, bias: Tensor | None) -> Tensor:
    logits = queries @ keys.mT
    return (logits if bias is None else logits.add_(bias.to(logits.dtype))).softmax(-1)


def _side_by_side(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).flatten(2)
