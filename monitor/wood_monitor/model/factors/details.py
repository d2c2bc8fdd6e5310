"""Features for a text that fits its picture in all but one word."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from wood_monitor.model.inputs.texts import TOKEN

DETAIL_FEATURES = 7
# One word's log-odds count up to this, since a picture may well hide what a true word names.
MAX_DOUBT = 8


@dataclass(frozen=True)
class Details:
    """For each of the V commonest tokens, how strongly the pictures whose texts have it usually show it."""

    buckets: Tensor  # (V,)
    centre: Tensor  # (D,) of the images
    directions: Tensor  # (D, V) what each token adds to a text's vector, scaled to give images a unit variance
    usual: Tensor  # (V,) where along its direction the token's own pictures lie, on average
    importance: Tensor  # (V,) how far one unit along it moves a pair's cosine, in hundredths
    expected_cosine: Tensor  # (2, D) predicts a true pair's cosine from its image alone, and from its text alone

    def features(self, image_vectors: Tensor, text_vectors: Tensor, terms: Tensor) -> Tensor:
        """(N, DETAIL_FEATURES). The cosine averages over the words, so most of these follow the worst ones."""
        said, shown = terms[:, self.buckets] == TOKEN, (image_vectors - self.centre) @ self.directions
        shortfalls = said * (self.usual - shown).relu() * self.importance
        # The log-odds of a unit Gaussian at 0, where any picture lies, against one at `usual`.
        doubts = (self.usual * (self.usual / 2 - shown)).clamp(max=MAX_DOUBT)
        features = [
            shortfalls.amax(1),
            shortfalls.norm(dim=1),
            (said * softplus(doubts)).sum(1).log1p(),
            ((1 + (said * doubts.exp()).sum(1)) / (1 + said.sum(1))).log(),
            (said * self.usual.square()).sum(1).log1p(),
            image_vectors @ self.expected_cosine[0],
            text_vectors @ self.expected_cosine[1],
        ]
        return torch.stack(features, 1)
