"""Features for whether a text belongs to its image."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from wood_monitor.model.factors.details import Details

# For the pretrained, centred and correlated views: about the reciprocal of each one's spread of cosines.
SHARPNESS = (100, 20, 10)
MIN_CATEGORY_AGREEMENT = 1e-3


@dataclass(frozen=True)
class Side:
    """What the alignment factor has learned about one side of the pairs: the images, or the texts."""

    bank: Tensor  # (M, D) a sample of the training vectors
    centre: Tensor  # (D,)
    correlated: Tensor  # (D, K) the directions that vary with the other side
    category_weights: Tensor  # (C, D)
    category_bias: Tensor  # (C,)

    def views(self, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The unit vectors in three spaces: as pretrained, centred, and projected on the correlated directions."""
        centred = functional.normalize(vectors - self.centre)
        return vectors, centred, functional.normalize(centred @ self.correlated)

    @cached_property
    def bank_views(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.views(self.bank)

    def category_chances(self, centred: Tensor) -> Tensor:
        """(N, C) the probability of each category, from centred unit vectors."""
        return functional.linear(centred, self.category_weights, self.category_bias).softmax(1)


@dataclass(frozen=True)
class Projection:
    """Centres vectors, projects them on fitted axes, and scales them to unit length."""

    centre: Tensor  # (D,)
    axes: Tensor  # (D, K)

    def __call__(self, values: Tensor) -> Tensor:
        return functional.normalize((values - self.centre) @ self.axes)


@dataclass(frozen=True)
class TfIdf:
    """The terms that the training texts use often, and each one's inverse document frequency."""

    buckets: Tensor  # (V,)
    rarity: Tensor  # (V,)

    def weigh(self, terms: Tensor) -> Tensor:
        """Turn (N, TERM_BUCKETS) terms into (N, V) TF-IDF vectors of unit length."""
        return functional.normalize(terms[:, self.buckets].bool() * self.rarity)


@dataclass(frozen=True)
class TermAlignment:
    """Matches images with texts by their TF-IDF terms.

    The text encoder blurs what it seldom met, such as jargon and codes.
    """

    tf_idf: TfIdf
    image: Projection
    text: Projection
    text_bank: Tensor  # (M, K) a sample of the training texts, projected
    category_weights: Tensor  # (C, V)
    category_bias: Tensor  # (C,)

    def category_chances(self, weighed: Tensor) -> Tensor:
        """(N, C) the probability of each category, from TF-IDF vectors."""
        centred = functional.normalize(weighed - self.text.centre)
        return functional.linear(centred, self.category_weights, self.category_bias).softmax(1)


@dataclass(frozen=True)
class Alignment:
    """The factor for mismatched pairs: how close an image and its text are, and whether their categories agree."""

    image: Side
    text: Side
    by_terms: TermAlignment
    category_shares: Tensor  # (C,)
    details: Details

    def features(self, image_vectors: Tensor, text_vectors: Tensor, terms: Tensor) -> Tensor:
        """(N, 21): three for each of `Side.views`, one for the categories, four for the terms, then the details."""
        images, texts = self.image.views(image_vectors), self.text.views(text_vectors)
        features = []
        for view in zip(images, texts, self.image.bank_views, self.text.bank_views, SHARPNESS, strict=True):
            features += _closeness(*view)
        pictured = self.image.category_chances(images[1])
        features.append(self._agreement(pictured, self.text.category_chances(texts[1])))

        by_terms, weighed = self.by_terms, self.by_terms.tf_idf.weigh(terms)
        pair = by_terms.image(image_vectors), by_terms.text(weighed)
        features += _closeness(*pair, self._term_image_bank, by_terms.text_bank, SHARPNESS[-1])
        features.append(self._agreement(pictured, by_terms.category_chances(weighed)))
        return torch.column_stack([*features, self.details.features(image_vectors, text_vectors, terms)])

    def learned_views(self, image_vectors: Tensor, text_vectors: Tensor, terms: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The images' and the texts' unit vectors, in each space that was fitted to bring a pair together."""
        by_terms = self.by_terms
        return [
            (self.image.views(image_vectors)[-1], self.text.views(text_vectors)[-1]),
            (by_terms.image(image_vectors), by_terms.text(by_terms.tf_idf.weigh(terms))),
        ]

    @cached_property
    def _term_image_bank(self) -> Tensor:
        return self.by_terms.image(self.image.bank)

    def _agreement(self, pictured: Tensor, written: Tensor) -> Tensor:
        return ((pictured * written / self.category_shares).sum(1) + MIN_CATEGORY_AGREEMENT).log()


def _closeness(images: Tensor, texts: Tensor, image_bank: Tensor, text_bank: Tensor, sharpness: float) -> list[Tensor]:
    """A vague text or a plain image is close to everything, so each cosine comes with its rivals'."""
    return [
        (images * texts).sum(1),
        _soft_maximum(images @ text_bank.T, sharpness),
        _soft_maximum(texts @ image_bank.T, sharpness),
    ]


def _soft_maximum(cosines: Tensor, sharpness: float) -> Tensor:
    return ((sharpness * cosines).logsumexp(1) - math.log(cosines.shape[1])) / sharpness
