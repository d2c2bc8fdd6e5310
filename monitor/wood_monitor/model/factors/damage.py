"""Features for a damaged picture, and where the damage is, from the encoder's early patch tokens."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from wood_monitor.model.encoders.image import EncodedImages

MIN_DEVIATION = 1e-3


@dataclass(frozen=True)
class ImageFeatures:
    """What is kept of N images once their patch tokens are dropped. A model with no factors keeps the vectors alone."""

    vectors: Tensor  # (N, D)
    textures: Tensor  # (N, 2W) each token feature's mean and log-deviation over the picture
    heat: Tensor  # (N, G, J, P) each classifier's log-odds that a patch is damaged

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})

    def to(self, device: torch.device) -> Self:
        return type(self)(**{name: values.to(device) for name, values in vars(self).items()})

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Concatenate several batches into one."""
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True)
class PatchClassifiers:
    """For each of G groups of faults, J small networks that look at one patch at a time."""

    hidden_weights: Tensor  # (G, J, W, H)
    hidden_bias: Tensor  # (G, J, 1, H)
    output_weights: Tensor  # (G, J, H, 1)
    output_bias: Tensor  # (G, J, 1, 1)
    depths: Tensor  # (C,) how many of a picture's worst patches each feature averages

    def to(self, device: torch.device) -> Self:
        """A copy on another device. The `depths` stay, since they decide shapes."""
        return replace(self, **{name: values.to(device) for name, values in vars(self).items() if name != "depths"})

    def heat(self, patches: Tensor) -> Tensor:
        """Turn (N, P, W) patch tokens into (N, G, J, P): each classifier's log-odds that a patch is damaged."""
        hidden = torch.einsum("tw,gjwh->gjth", patches.flatten(0, 1), self.hidden_weights) + self.hidden_bias
        logits: Tensor = hidden.relu() @ self.output_weights + self.output_bias
        return logits.view(*logits.shape[:2], *patches.shape[:2]).movedim(2, 0)

    def features(self, heat: Tensor) -> Tensor:
        """Turn (N, G, P) heat into (N, G, C) features: the mean of the hottest patches, at each of the `depths`.

        One very hot patch and a lukewarm whole are both signs, of different faults.
        """
        return torch.stack([worst_patches(heat, depth) for depth in self.depths.tolist()], -1)


@dataclass(frozen=True)
class Distortions:
    """A linear discriminant for each of K mild distortions, which show in no one patch but do in the whole texture."""

    weights: Tensor  # (2W, K)
    bias: Tensor  # (K,)

    def features(self, textures: Tensor) -> Tensor:
        """(N, K) how far each picture lies from the clean ones, towards each distortion."""
        return textures @ self.weights + self.bias


def image_features_of(encoded: EncodedImages, patch_classifiers: PatchClassifiers | None) -> ImageFeatures:
    """Reduce the patch tokens to textures and heat, both of which are empty without patch classifiers."""
    if patch_classifiers is None:
        return ImageFeatures(encoded.vectors, encoded.vectors[:, :0], encoded.vectors[:, :0])
    return ImageFeatures(encoded.vectors, textures_of(encoded.patches), patch_classifiers.heat(encoded.patches))


def textures_of(patches: Tensor) -> Tensor:
    """Turn (N, P, W) patch tokens into (N, 2W): each feature's mean and log-deviation over the picture."""
    deviation, mean = torch.std_mean(patches, 1)
    return torch.cat([mean, (deviation + MIN_DEVIATION).log()], 1)


def worst_patches(heat: Tensor, count: int) -> Tensor:
    """The mean of the `count` highest values along the last axis, from (..., P) to (...)."""
    return heat.topk(min(count, heat.shape[-1])).values.mean(-1)


def worst_heat(heat: Tensor) -> Tensor:
    """(N, G, J, P) to (N, P): the classifiers' mean, for each patch's likeliest group of faults."""
    return heat.mean(2).amax(1)


def damaged_boxes(heat: Tensor) -> Tensor:
    """From (N, G, J, P) heat, the (N, 4) edges of a box around the hottest patches, in the order of Region's fields.

    Where no patch looks damaged, the fault is in the whole.
    """
    worst, side = worst_heat(heat), math.isqrt(heat.shape[-1])
    hot = (worst > worst.amax(1, keepdim=True) / 2).view(-1, side, side)
    lines = torch.stack([hot.any(1), hot.any(2)], 1).int()
    return (torch.cat([lines.argmax(2), side - lines.flip(2).argmax(2)], 1).double() / side).round(decimals=3)
