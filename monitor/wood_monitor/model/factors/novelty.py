"""Features for how far a pair lies from the training pairs."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

NEIGHBOURS, SURROUNDINGS = 5, 10
# Keeps the logarithm steady for a picture that is as good as a copy of its neighbours.
MIN_NEIGHBOUR_DISTANCE = 0.01
NOVELTY_FEATURES = (
    *("image", "neighbours", "texture", "text", "image like outliers", "text like outliers", "wording"),
    *("isolation", "category"),
)


@dataclass(frozen=True)
class Gaussian:
    """A fitted normal distribution, as its mean and the matrix that whitens values from it."""

    centre: Tensor  # (D,)
    whitening: Tensor  # (D, D)

    def whiten(self, values: Tensor) -> Tensor:
        return (values - self.centre) @ self.whitening


@dataclass(frozen=True)
class Categories:
    """A Gaussian around each of C categories' images, with one shared covariance, and one around them all."""

    within: Gaussian
    centres: Tensor  # (C, D) whitened by `within`
    overall: Gaussian

    def relative_distance(self, image_vectors: Tensor) -> Tensor:
        """(N,) the relative Mahalanobis distance (Ren et al., 2021), which ignores what sets no category apart."""
        nearest = torch.cdist(self.within.whiten(image_vectors), self.centres).amin(1).square()
        return (nearest / self.centres.shape[1]).log1p() - _mahalanobis(self.overall.whiten(image_vectors))


@dataclass(frozen=True)
class Novelty:
    """The factor for unfamiliar pairs: the distributions of the training images, textures, texts and terms."""

    images: Gaussian
    textures: Gaussian
    texts: Gaussian
    bank: Tensor  # (M, D) a sample of the distinct training images
    outlier_directions: Tensor  # (2, D) where whitened foreign images and texts lie, or zeros
    surprises: Tensor  # (TERM_BUCKETS,) minus the log of the share of training texts that have each term
    spacings: Tensor  # (M,) each of the bank's images' `log_distance` from the others, centred
    categories: Categories

    def features(self, image_vectors: Tensor, textures: Tensor, text_vectors: Tensor, terms: Tensor) -> Tensor:
        """(N, 9) measures of how unusual each pair is, in the order of NOVELTY_FEATURES."""
        images, texts = self.images.whiten(image_vectors), self.texts.whiten(text_vectors)
        centred = functional.normalize(image_vectors - self.images.centre) @ self._centred_bank.T
        around = centred.topk(min(SURROUNDINGS, len(self.bank)))
        terms = terms.bool().float()
        features = [
            _mahalanobis(images),
            log_distance(image_vectors @ self.bank.T),
            _mahalanobis(self.textures.whiten(textures)),
            _mahalanobis(texts),
            images @ self.outlier_directions[0],
            texts @ self.outlier_directions[1],
            terms @ self.surprises / terms.sum(1).clamp(min=1),
            # As in the local outlier factor: a gap that is usual among varied pictures is wide among uniform ones.
            log_distance(around.values) - self.spacings[around.indices].mean(1),
            self.categories.relative_distance(image_vectors),
        ]
        return torch.stack(features, 1)

    @cached_property
    def _centred_bank(self) -> Tensor:
        return functional.normalize(self.bank - self.images.centre)


def log_distance(cosines: Tensor) -> Tensor:
    """From (N, M) cosines, the (N,) log of the mean distance to the nearest few."""
    return (1 + MIN_NEIGHBOUR_DISTANCE - cosines.topk(min(NEIGHBOURS, cosines.shape[1])).values.mean(1)).log()


def _mahalanobis(whitened: Tensor) -> Tensor:
    """The logarithm makes normal pairs' distances about Gaussian."""
    return whitened.square().mean(1).log1p()
