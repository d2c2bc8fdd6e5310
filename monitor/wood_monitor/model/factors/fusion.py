"""From all the cues to one log-likelihood ratio for each reason."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wood_monitor.messages import OOD_REASONS
from wood_monitor.model.factors.alignment import Alignment
from wood_monitor.model.factors.damage import Judges, Looks, worst_patches
from wood_monitor.model.factors.novelty import Novelty
from wood_monitor.model.heads import Outputs


@dataclass(frozen=True)
class Experts:
    """E linear log-likelihood ratios over K cues, each of one way to be faulty against being normal."""

    weights: Tensor  # (K, E)
    bias: Tensor  # (E,)
    knees: Tensor  # (E,) above its knee, a ratio grows only by its logarithm
    reasons: Tensor  # (E,) indexes into OOD_REASONS

    def ratios(self, cues: Tensor) -> Tensor:
        """(N, K) to (N, 3), in the order of OOD_REASONS. Their logsumexp is the score."""
        linear = cues.double() @ self.weights + self.bias
        bent = linear.minimum(self.knees) + (linear - self.knees).relu().log1p()
        return torch.stack([bent[:, self.reasons == reason].logsumexp(1) for reason in range(len(OOD_REASONS))], 1)


@dataclass(frozen=True)
class Factors:
    alignment: Alignment
    novelty: Novelty
    judges: Judges
    experts: Experts

    def ratios(self, looks: Looks, texts: Tensor, outputs: Outputs) -> Tensor:
        cues = [
            pairing_cues(self.alignment, looks.vectors, texts, outputs),
            self.novelty.cues(looks.vectors, looks.textures, texts),
            worst_patches(looks.heat.mean(2)),
        ]
        return self.experts.ratios(torch.cat(cues, 1))


def pairing_cues(alignment: Alignment, images: Tensor, texts: Tensor, outputs: Outputs) -> Tensor:
    """(N, 12): WOOD's two heads, and then the alignment's own cues."""
    return torch.column_stack([outputs.similarity, outputs.normal_logits, alignment.cues(images, texts)])
