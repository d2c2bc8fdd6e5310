"""All that follows the encoders, on their device: WOOD's heads and the factors, from features to columns."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor

from wood_monitor.model.artifact import Model
from wood_monitor.model.factors.damage import ImageFeatures, damaged_boxes
from wood_monitor.model.factors.fusion import EncodedPairs
from wood_monitor.model.heads import Scoring, ood_log_odds


class Columns(NamedTuple):
    """What a model makes of N pairs. For one with no factors, the boxes are empty."""

    scores: Tensor  # (N,)
    evidence: Tensor  # (N, 3) for each of OOD_REASONS: the factors' ratios, or else the reason head's logits
    chances: Tensor  # (N, 3) P_ood, P_cl and P_bc
    cosines: Tensor  # (N,) by the pretrained encoders
    images: Tensor  # (N, K) in the spaces that were fitted to bring a pair together
    texts: Tensor  # (N, K)
    boxes: Tensor  # (N, 4) around the likeliest damage


class ScoringHead:
    """A model's heads and factors on one device. No shape in it depends on a value, so it never waits for that."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._device = device
        self._scoring = Scoring(model.description.temperature, model.description.without)
        self._heads, self.factors = model.heads, model.factors
        if device.type != "cpu":
            self._heads = copy.deepcopy(model.heads).to(device)
            self.factors = model.factors and model.factors.to(device)

    @torch.no_grad()
    def __call__(self, features: ImageFeatures, texts: Tensor, terms: Tensor) -> Columns:
        """It takes its input from any device, and leaves the columns on its own."""
        features, texts, terms = features.to(self._device), texts.to(self._device), terms.to(self._device)
        outputs = self._heads(features.vectors, texts)
        contrastive, classifier = self._scoring.logits(outputs.similarity.double(), outputs.normal_logits.double())
        log_odds = ood_log_odds(contrastive, classifier)
        chances = torch.stack([log_odds, contrastive, classifier], 1).sigmoid()
        cosines = (features.vectors * texts).sum(1)
        if (factors := self.factors) is None:
            return Columns(
                log_odds, outputs.reason_logits, chances, cosines, outputs.images, outputs.texts, cosines[:0]
            )
        ratios = factors.calibrators.ratios(factors.features(EncodedPairs(features, texts, terms, outputs)))
        views = [(outputs.images, outputs.texts), *factors.alignment.learned_views(features.vectors, texts, terms)]
        image_views, text_views = (torch.cat(side, 1) for side in zip(*views, strict=True))
        boxes = damaged_boxes(features.heat)
        return Columns(ratios.logsumexp(1), ratios, chances, cosines, image_views, text_views, boxes)
