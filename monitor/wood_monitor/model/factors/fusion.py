"""From all the features to one log-likelihood ratio for each reason."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from wood_monitor.messages import OOD_REASONS, OodReason
from wood_monitor.model.factors.alignment import Alignment
from wood_monitor.model.factors.damage import Distortions, ImageFeatures, PatchClassifiers
from wood_monitor.model.factors.novelty import Novelty
from wood_monitor.model.factors.storage import from_tensors, to_tensors
from wood_monitor.model.heads import Outputs

# A ratio made without examples is kept low, to spare the score. Naming the reason need not be so shy.
FOREIGN_HEAD_START = 1.5


@dataclass(frozen=True)
class Calibrators:
    """E linear log-likelihood ratios over K features, each of one way to be faulty against being normal."""

    weights: Tensor  # (K, E)
    bias: Tensor  # (E,)
    soft_caps: Tensor  # (E,) above its soft cap, a ratio grows only by its logarithm
    reasons: Tensor  # (E,) indexes into OOD_REASONS
    specific: Tensor  # (E,) false where it says only that the picture is rare
    foreign_damage: Tensor  # () the ratio that the patch classifiers may give to an undamaged foreign scene
    excused_damage: Tensor  # () up to this ratio, what they find in a foreign scene counts as foreign

    def ratios(self, features: Tensor) -> Tensor:
        """Turn (N, K) features into (N, 3) log-likelihood ratios, in the order of OOD_REASONS.

        Their logsumexp is the score.
        """
        total = partial(self._total, self._capped(features.double() @ self.weights + self.bias))
        # Where the normal pictures are much alike, a damaged one is as rare as a foreign one. So the two reasons
        # split the rarity, by what the specific calibrators say.
        foreign, damaged, rare = total("new_domain", True), total("noisy", True), total("new_domain", False)
        lead = damaged - self.foreign_damage - softplus(foreign)
        foreign = foreign.logaddexp(rare + logsigmoid(-lead))
        # They split the damage too, since the classifiers never saw a foreign scene.
        excused = torch.sigmoid(foreign + FOREIGN_HEAD_START) * torch.sigmoid(self.excused_damage - damaged)
        damaged = damaged.logaddexp(total("noisy", False))
        ratios = {
            "misaligned": total("misaligned", True),
            "new_domain": foreign.logaddexp(damaged + excused.log()),
            "noisy": (damaged + (-excused).log1p()).logaddexp(rare + logsigmoid(lead)),
        }
        return torch.stack([ratios[reason] for reason in OOD_REASONS], 1)

    def damage_ratio(self, features: Tensor) -> Tensor:
        """(N,) the ratio for `noisy` from the features of damage alone, which are the last ones."""
        linear = features.double() @ self.weights[-features.shape[1] :] + self.bias
        return self._total(self._capped(linear), "noisy", True)

    def _total(self, ratios: Tensor, reason: OodReason, specific: bool) -> Tensor:
        is_other = (self.reasons != OOD_REASONS.index(reason)) | (self.specific != specific)
        return ratios.masked_fill(is_other, -torch.inf).logsumexp(1)

    def _capped(self, linear: Tensor) -> Tensor:
        return linear.minimum(self.soft_caps) + (linear - self.soft_caps).relu().log1p()


class EncodedPairs(NamedTuple):
    """N pairs, as the encoders and WOOD's heads leave them."""

    images: ImageFeatures
    texts: Tensor  # (N, D)
    terms: Tensor  # (N, TERM_BUCKETS)
    outputs: Outputs


@dataclass(frozen=True)
class Factors:
    """What each factor has learned, and the calibrators that turn all their features into ratios."""

    alignment: Alignment
    novelty: Novelty
    patch_classifiers: PatchClassifiers
    distortions: Distortions
    calibrators: Calibrators

    def to(self, device: torch.device) -> "Factors":
        """A copy on another device."""
        moved = from_tensors(Factors, {name: values.to(device) for name, values in to_tensors(self).items()})
        return replace(moved, patch_classifiers=self.patch_classifiers.to(device))

    def features(self, pairs: EncodedPairs) -> Tensor:
        """(N, K) all that the calibrators weigh."""
        return torch.cat([measure(getattr(self, name), pairs) for name, measure in FEATURES.items()], 1)

    def damage_ratio(self, textures: Tensor, heat: Tensor) -> Tensor:
        """(N,) the ratio for `noisy` from the early layers alone, for pictures that have no text."""
        return self.calibrators.damage_ratio(damage_features(self.patch_classifiers, self.distortions, textures, heat))


# Each factor's field in `Factors`, and its (N, K) features. Model folders store a weight for each feature in this
# order, so a change takes a new format and a migration. Those of damage must stay last.
FEATURES: dict[str, Callable[[Any, EncodedPairs], Tensor]] = {
    "alignment": lambda part, pairs: pairing_features(
        part, pairs.images.vectors, pairs.texts, pairs.terms, pairs.outputs
    ),
    "novelty": lambda part, pairs: part.features(pairs.images.vectors, pairs.images.textures, pairs.texts, pairs.terms),
    "patch_classifiers": lambda part, pairs: part.features(pairs.images.heat.mean(2)).flatten(1),
    "distortions": lambda part, pairs: part.features(pairs.images.textures),
}


def pairing_features(alignment: Alignment, images: Tensor, texts: Tensor, terms: Tensor, outputs: Outputs) -> Tensor:
    """(N, 23) features for whether each text fits its image: WOOD's two heads, and then the alignment's own."""
    return torch.column_stack([outputs.similarity, outputs.normal_logits, alignment.features(images, texts, terms)])


def damage_features(patches: PatchClassifiers, distortions: Distortions, textures: Tensor, heat: Tensor) -> Tensor:
    """(N, K) the last of FEATURES, which need only the encoder's early layers."""
    return torch.cat([patches.features(heat.mean(2)).flatten(1), distortions.features(textures)], 1)
