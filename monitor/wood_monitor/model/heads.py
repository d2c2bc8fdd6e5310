"""WOOD's trainable parts, on top of the backbone's vectors, and its score."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wood_monitor.messages import OOD_REASONS

CLASSIFIER_WIDTHS = (1024, 512, 128)


class Outputs(NamedTuple):
    """What WOOD's heads make of N pairs."""

    images: Tensor  # (N, D) adapted unit vectors
    texts: Tensor  # (N, D)
    gates: Tensor  # (N, 2D) in (0, 1)
    normal_logits: Tensor  # (N,) the logit of P_bc
    reason_logits: Tensor  # (N, 3) in the order of OOD_REASONS

    @property
    def similarity(self) -> Tensor:
        """(N,) cosine of each image with its own text."""
        return (self.images * self.texts).sum(-1)


class Tower(nn.Module):
    """One modality's adapter and feature gate. The residual adapter stands in for tuning the frozen encoder."""

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(()))
        self.adapter = nn.Linear(width, width, bias=False)
        self.gate = nn.Linear(width, width)
        nn.init.zeros_(self.adapter.weight)

    def standardise_on(self, vectors: Tensor) -> None:
        """Set the centre and the spread from these training vectors.

        Vectors of one domain crowd into a narrow cone. Removing what they share leaves what differs.
        """
        self.centre.copy_(vectors.mean(0))
        self.spread.copy_((vectors - self.centre).square().mean().sqrt().clamp(min=0.005))

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the adapted unit vectors, the gated features and the gates, each (N, D)."""
        features = (vectors - self.centre) / self.spread
        gates = self.gate(features).sigmoid()
        return functional.normalize(features + self.adapter(features), dim=-1), features * gates, gates


class Heads(nn.Module):
    """WOOD's network over a pair's vectors: a tower for each modality, a classifier, and a head for the reason."""

    known_reasons: Tensor

    def __init__(self, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.image_tower = Tower(width)
        self.text_tower = Tower(width)
        self.dropout = nn.Dropout(dropout)
        layers: list[nn.Module] = []
        for inputs, outputs in zip((2 * width, *CLASSIFIER_WIDTHS), CLASSIFIER_WIDTHS, strict=False):
            layers += [nn.Linear(inputs, outputs), nn.ReLU()]
        self.classifier = nn.Sequential(*layers)
        self.normal = nn.Linear(CLASSIFIER_WIDTHS[-1], 1)
        self.reason = nn.Linear(CLASSIFIER_WIDTHS[-1] + 1, len(OOD_REASONS))
        self.register_buffer("known_reasons", torch.ones(len(OOD_REASONS), dtype=torch.bool))

    def forward(self, image_vectors: Tensor, text_vectors: Tensor) -> Outputs:
        images, gated_images, image_gates = self.image_tower(image_vectors)
        texts, gated_texts, text_gates = self.text_tower(text_vectors)
        hidden = self.classifier(self.dropout(torch.cat([gated_images, gated_texts], -1)))
        # Detached, so that learning to name a fault does not change the score.
        evidence = torch.cat([hidden, 10 * (images * texts).sum(-1, keepdim=True)], -1).detach()
        return Outputs(
            images=images,
            texts=texts,
            gates=torch.cat([image_gates, text_gates], -1),
            normal_logits=self.normal(hidden).squeeze(-1),
            reason_logits=self.reason(evidence).masked_fill(~self.known_reasons, -torch.inf),
        )


class Scoring(NamedTuple):
    """How the heads' outputs become the two logits of equation 8."""

    temperature: float
    without: Literal["classifier", "contrastive"] | None = None

    def logits(self, similarity: Tensor, normal_logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the contrastive and the classifier logits. A head that is left out finds every pair normal."""
        certain = torch.full_like(similarity, torch.inf)
        return (
            certain if self.without == "contrastive" else similarity / self.temperature,
            certain if self.without == "classifier" else normal_logits,
        )


def ood_log_odds(contrastive_logits: Tensor, classifier_logits: Tensor) -> Tensor:
    """The log-odds of the paper's equation 8, P_ood = 1 - P_cl P_bc, from the two (N,) logits.

    With P = sigmoid(logit), the odds are exp(-a) + exp(-b) + exp(-a - b), which is finite in logs.
    """
    a, b = contrastive_logits, classifier_logits
    return torch.stack([-a, -b, -a - b]).logsumexp(0)
