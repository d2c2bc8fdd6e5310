"""The objective of the WOOD paper: equations 1 to 4, 6 and 7."""

import torch
from torch import Tensor
from torch.nn import functional


def softmax_loss(similarity: Tensor, is_ood: Tensor, interchangeable: Tensor) -> Tensor:
    """Equation 1, which the hinges replace: CLIP's cross-entropy, lowered among normal pairs and raised among OOD."""
    own_text = torch.eye(len(similarity), dtype=torch.bool, device=similarity.device)
    is_rival = (is_ood[:, None] == is_ood) & ~interchangeable
    cross_entropy = -similarity.masked_fill(~(own_text | is_rival), -torch.inf).log_softmax(1).diagonal()
    return cross_entropy[~is_ood].mean() - cross_entropy[is_ood].mean()


def id_hinge(similarity: Tensor, is_ood: Tensor, interchangeable: Tensor, margin: float) -> Tensor:
    """Equation 2: a normal image must be closer to its own text than to any other, by `margin`.

    `similarity` is (N, N) with images in rows and own texts on the diagonal. `is_ood` is (N,).
    `interchangeable` is (N, N), and true where a text also fits that image, so is no negative.
    """
    shortfall = (margin - similarity.diagonal()[:, None] + similarity).relu()
    own_text = torch.eye(len(similarity), dtype=torch.bool, device=similarity.device)
    return shortfall.masked_fill(own_text | interchangeable, 0.0)[~is_ood].sum() / len(similarity)


def ood_hinge(similarity: Tensor, is_ood: Tensor, margin: float) -> Tensor:
    """Equation 3: the image of an OOD pair must be no closer than `margin` to any text."""
    return (similarity[is_ood] - margin).relu().sum() / len(similarity)


def contrastive_loss(similarity: Tensor, is_ood: Tensor, interchangeable: Tensor, margin: float) -> Tensor:
    """Equation 4: the sum of the two hinges, divided by the batch size."""
    total = id_hinge(similarity, is_ood, interchangeable, margin) + ood_hinge(similarity, is_ood, margin)
    return total / len(similarity)


def classifier_loss(normal_logits: Tensor, is_ood: Tensor, gates: Tensor, sparsity: float) -> Tensor:
    """Equation 6: cross-entropy on (N,) logits, plus a penalty on open (N, 2D) gates.

    The paper sums the gates, which would outweigh the cross-entropy a thousandfold. This takes their mean.
    """
    cross_entropy = functional.binary_cross_entropy_with_logits(normal_logits, (~is_ood).float())
    return cross_entropy + sparsity * gates.mean()


def joint_loss(contrastive: Tensor, classifier: Tensor, classifier_weight: float) -> Tensor:
    """Equation 7: the weighted mean of the two heads' losses, where `classifier_weight` is lambda."""
    return (1 - classifier_weight) * contrastive + classifier_weight * classifier
