"""Cues for whether a text belongs to its image."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

# For the pretrained, centred and correlated views: about the reciprocal of each one's spread of cosines.
SHARPNESS = (100, 20, 10)
MIN_CATEGORY_AGREEMENT = 1e-3


@dataclass(frozen=True)
class Side:
    """What is known of the images, or of the texts."""

    bank: Tensor  # (M, D) a sample of the training vectors
    centre: Tensor  # (D,)
    correlated: Tensor  # (D, K) the directions that vary with the other side
    category_weights: Tensor  # (C, D)
    category_bias: Tensor  # (C,)

    def views(self, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        centred = functional.normalize(vectors - self.centre)
        return vectors, centred, functional.normalize(centred @ self.correlated)

    @cached_property
    def bank_views(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.views(self.bank)

    def category_chances(self, centred: Tensor) -> Tensor:
        return functional.linear(centred, self.category_weights, self.category_bias).softmax(1)


@dataclass(frozen=True)
class Alignment:
    image: Side
    text: Side
    category_shares: Tensor  # (C,)

    def cues(self, image_vectors: Tensor, text_vectors: Tensor) -> Tensor:
        """(N, 10). A vague text or a plain image is close to everything, so each cosine comes with its rivals'."""
        images, texts = self.image.views(image_vectors), self.text.views(text_vectors)
        cues = []
        for view, sharpness in enumerate(SHARPNESS):
            cues += [
                (images[view] * texts[view]).sum(1),
                _soft_maximum(images[view] @ self.text.bank_views[view].T, sharpness),
                _soft_maximum(texts[view] @ self.image.bank_views[view].T, sharpness),
            ]
        chances = self.image.category_chances(images[1]) * self.text.category_chances(texts[1])
        agreement = (chances / self.category_shares).sum(1) + MIN_CATEGORY_AGREEMENT
        return torch.stack([*cues, agreement.log()], 1)


def _soft_maximum(cosines: Tensor, sharpness: float) -> Tensor:
    return ((sharpness * cosines).logsumexp(1) - math.log(cosines.shape[1])) / sharpness
