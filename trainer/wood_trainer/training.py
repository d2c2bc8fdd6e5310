"""Train the heads on encoded examples."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from wood_monitor.model.heads import Heads
from wood_trainer.batches import NEW_DOMAIN, NORMAL, Batch, draw_batch
from wood_trainer.examples import Examples
from wood_trainer.losses import classifier_loss, contrastive_loss, joint_loss


@dataclass(frozen=True)
class Recipe:
    margin: float = 0.2
    classifier_weight: float = 0.4
    sparsity: float = 1.0
    ood_share: float = 0.15
    dropout: float = 0.3
    batch_size: int = 128
    epochs: int = 20
    min_steps: int = 60
    max_steps: int = 2000
    learning_rate: float = 5e-4
    adapter_learning_rate: float = 2e-4
    reason_learning_rate: float = 2e-2

    def steps(self, pairs: int) -> int:
        return min(max(math.ceil(self.epochs * pairs / self.batch_size), self.min_steps), self.max_steps)


def train_heads(examples: Examples, outliers: Examples | None, recipe: Recipe) -> Heads:
    """Randomness comes from torch's global generator, which the caller seeds."""
    heads = Heads(examples.images.shape[1], recipe.dropout)
    heads.image_tower.standardise_on(examples.images)
    heads.text_tower.standardise_on(examples.texts)
    heads.known_reasons[NEW_DOMAIN] = outliers is not None

    def learning_rate(name: str) -> float:
        if name.startswith("reason."):
            return recipe.reason_learning_rate
        return recipe.adapter_learning_rate if ".adapter." in name else recipe.learning_rate

    groups = [{"params": [weights], "lr": learning_rate(name)} for name, weights in heads.named_parameters()]
    optimiser = torch.optim.Adam(groups, fused=True)
    steps = recipe.steps(len(examples))
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [int(0.6 * steps), int(0.85 * steps)], 0.3)
    for _ in range(steps):
        optimiser.zero_grad()
        _loss(heads, draw_batch(examples, outliers, recipe.batch_size, recipe.ood_share), recipe).backward()
        optimiser.step()
        schedule.step()
    return heads.eval().requires_grad_(False)


def _loss(heads: Heads, batch: Batch, recipe: Recipe) -> Tensor:
    outputs = heads(batch.images, batch.texts)
    is_ood = batch.kinds != NORMAL
    contrastive = contrastive_loss(outputs.images @ outputs.texts.T, is_ood, batch.interchangeable, recipe.margin)
    classifier = classifier_loss(outputs.normal_logits, is_ood, outputs.gates, recipe.sparsity)
    naming = functional.cross_entropy(outputs.reason_logits[is_ood], batch.kinds[is_ood])
    return joint_loss(contrastive, classifier, recipe.classifier_weight) + naming
