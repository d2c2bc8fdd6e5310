"""Fewer tokens in the later layers, for a lean model. Model folders rely on these very steps."""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import BaseModel, PositiveInt
from torch import Tensor
from torch.nn import functional

from wood_monitor.model.encoders.layers import Layer

# Early patch tokens still describe texture, where later ones describe content. None of them is merged.
PATCH_LAYERS = 3
# The default backbone's tokens, and how many leave each layer. Other backbones get the same shares.
IMAGE_TOKENS = (196, 112, 72, 56, 44, 36, 36, 32, 32, 32)
TEXT_TOKENS = (64, 64, 48, 40, 32, 32, 32, 24, 24, 24, 16, 16)
UNRIVALLED = 1e9


class KeptTokens(BaseModel):
    """How many tokens leave each of the image layers after the early ones, and each text layer but the last."""

    image: tuple[PositiveInt, ...] = ()
    text: tuple[PositiveInt, ...] = ()

    @classmethod
    def lean(cls, config: Any) -> "KeptTokens":
        """Scale the default backbone's counts to the backbone with this configuration.

        CLIP's text is left whole: no token there may see a later one.
        """
        vision, text = config.vision_config, config.text_config
        patches, text_layers = (vision.image_size // vision.patch_size) ** 2, text.num_hidden_layers - 1
        return cls(
            image=_counts(IMAGE_TOKENS, patches, vision.num_hidden_layers - PATCH_LAYERS),
            text=_counts(TEXT_TOKENS, text.max_position_embeddings, 0 if config.model_type == "clip" else text_layers),
        )


def _counts(pattern: Sequence[int], tokens: int, layers: int) -> tuple[int, ...]:
    whole, *kept = pattern
    return tuple(max(1, round(tokens * kept[layer * len(kept) // layers] / whole)) for layer in range(layers))


def through_layers(
    layers: Sequence[Layer], tokens: Tensor, kept: Sequence[int], pinned: int | None, mask: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """Run tokens through the layers, and merge them down to the `kept` count in each.

    Return the (N, T, W) tokens, and the bias for any later attention to them. With no `kept`, that is `mask`. Otherwise
    it is (N, 1, 1, T), and makes each token count for all that it stands for. The token at `pinned`, the first or the
    last, stays itself and keeps its place.
    """
    if not kept:
        for layer in layers:
            tokens = layer(tokens, mask)
        return tokens, mask
    sizes = tokens.new_ones(tokens.shape[:2])
    for layer, count in zip(layers, kept, strict=True):
        bias = sizes.log()[:, None, None]
        if count < tokens.shape[1]:
            tokens, keys, attention = layer.attend_with_weights(tokens, bias)
            if pinned is not None:
                attention[:, pinned] = UNRIVALLED
            tokens, sizes = merge(tokens, sizes, keys, attention, count)
            tokens = layer.feed_forward(tokens)
        else:
            tokens = layer(tokens, bias)
    return tokens, sizes.log()[:, None, None]


def merge(tokens: Tensor, sizes: Tensor, keys: Tensor, attention: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Keep `count` tokens that get much attention and are unlike those that get more. The rest join the likest.

    `tokens` and `keys` are (N, T, W), and `sizes` and `attention` (N, T). A plain mean would dilute the few tokens
    that the model keeps its notes in, so it is weighted by attention.
    """
    keys = functional.normalize(keys.float(), dim=-1)
    likeness = keys @ keys.mT
    ranks = attention.argsort(stable=True).argsort()  # Copies tie, and yet only one of them is worth keeping.
    rival = likeness.masked_fill(ranks[:, None] <= ranks[..., None], -1).amax(-1)
    chosen = (attention * (1 - rival)).topk(count).indices.sort().values
    groups = likeness.take_along_dim(chosen[:, None], 2).argmax(2)
    # Even where two of the chosen are equal, so that no group is empty.
    groups.scatter_(1, chosen, torch.arange(count, device=chosen.device).expand_as(chosen))
    members = groups[:, None] == torch.arange(count, device=groups.device)[:, None]
    weights = members * (attention[:, None] + torch.finfo().eps)
    return (weights / weights.sum(2, keepdim=True)) @ tokens, (members * sizes[:, None]).sum(2)
