"""Features for how far a pair lies from the training pairs."""

from dataclasses import dataclass

import torch
from torch import Tensor

NEIGHBOURS = 5
# Keeps the logarithm steady for a picture that is as good as a copy of its neighbours.
MIN_NEIGHBOUR_DISTANCE = 0.01
NOVELTY_FEATURES = ("image", "neighbours", "texture", "text", "image like outliers", "text like outliers", "wording")


@dataclass(frozen=True)
class Gaussian:
    """A fitted normal distribution, as its mean and the matrix that whitens values from it."""

    centre: Tensor  # (D,)
    whitening: Tensor  # (D, D)

    def whiten(self, values: Tensor) -> Tensor:
        return (values - self.centre) @ self.whitening


@dataclass(frozen=True)
class Novelty:
    """The factor for unfamiliar pairs: the distributions of the training images, textures, texts and terms."""

    images: Gaussian
    textures: Gaussian
    texts: Gaussian
    bank: Tensor  # (M, D) a sample of the distinct training images
    outlier_directions: Tensor  # (2, D) where whitened foreign images and texts lie, or zeros
    surprises: Tensor  # (TERM_BUCKETS,) minus the log of the share of training texts that have each term

    def features(self, image_vectors: Tensor, textures: Tensor, text_vectors: Tensor, terms: Tensor) -> Tensor:
        """(N, 7) measures of how unusual each pair is, in the order of NOVELTY_FEATURES."""
        images, texts = self.images.whiten(image_vectors), self.texts.whiten(text_vectors)
        nearest = (image_vectors @ self.bank.T).topk(min(NEIGHBOURS, len(self.bank))).values.mean(1)
        terms = terms.float()
        features = [
            _mahalanobis(images),
            (1 + MIN_NEIGHBOUR_DISTANCE - nearest).log(),
            _mahalanobis(self.textures.whiten(textures)),
            _mahalanobis(texts),
            images @ self.outlier_directions[0],
            texts @ self.outlier_directions[1],
            terms @ self.surprises / terms.sum(1).clamp(min=1),
        ]
        return torch.stack(features, 1)


def _mahalanobis(whitened: Tensor) -> Tensor:
    """The logarithm makes normal pairs' distances about Gaussian."""
    return whitened.square().mean(1).log1p()
