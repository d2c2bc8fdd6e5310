"""Trains patch classifiers on each half of the families, so that each can be calibrated on the other half."""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wood_monitor.model.factors.damage import PatchClassifiers, worst_patches
from wood_monitor.terminal import progress
from wood_trainer.factors.labelled_patches import GROUPS, HALVES, LabelledPatches

WIDTH = 64
BATCH_SIZE = 16
EPOCHS = 16
MIN_STEPS = 100
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.5
PICTURE_LOSS_WEIGHT = 0.5
WORST_PATCHES = 4
CERTAINLY_CLEAN = -30.0


class TestedClassifiers(NamedTuple):
    """Trained patch classifiers, and their features for pictures that they never saw."""

    classifiers: PatchClassifiers
    harmless: Tensor  # (H, G, C) the held-out features of the pictures with no fault
    damaged: Tensor  # (K, G, C) those of the visibly damaged ones
    groups: Tensor  # (K, G) which group's fault each has


def fit_patch_classifiers(pictures: LabelledPatches) -> TestedClassifiers:
    """Train patch classifiers on each half of the pictures, and compute their features on the other half."""
    classifiers = train_classifiers(pictures)
    heat = held_out_heat(
        torch.cat([classifiers.heat(part.float()) for part in pictures.patches.split(32)]), pictures.halves
    )
    features, visible = classifiers.features(heat), pictures.damaged.any(1)
    return TestedClassifiers(classifiers, features[pictures.groups.all(1)], features[visible], pictures.groups[visible])


def train_classifiers(pictures: LabelledPatches) -> PatchClassifiers:
    """Train one small network for each group of faults and each half of the pictures."""
    spread, centre = torch.std_mean(pictures.patches[:100].float(), (0, 1))
    spread.clamp_(min=1e-3)
    patch_classifiers = [
        _train_classifier(
            pictures, (pictures.groups[:, group] & (pictures.halves == half)).nonzero()[:, 0], centre, spread
        )
        for group, half in progress(product(range(GROUPS), range(HALVES)), GROUPS * HALVES, "Learning to find damage")
    ]
    hidden_weights, hidden_bias, output_weights, output_bias = (
        torch.stack(parts).unflatten(0, (GROUPS, HALVES)) for parts in zip(*patch_classifiers, strict=True)
    )
    depths = torch.tensor([1, WORST_PATCHES, WORST_PATCHES**2, pictures.patches.shape[1]])
    return PatchClassifiers(hidden_weights, hidden_bias, output_weights, output_bias, depths)


def held_out_heat(heat: Tensor, halves: Tensor) -> Tensor:
    """Keep each picture's patch logits from the classifiers that never saw it: (N, G, HALVES, P) to (N, G, P)."""
    return heat[torch.arange(len(heat)), :, 1 - halves]


def _train_classifier(pictures: LabelledPatches, rows: Tensor, centre: Tensor, spread: Tensor) -> list[Tensor]:
    hidden, output = nn.Linear(len(centre), WIDTH), nn.Linear(WIDTH, 1)

    def standardising() -> tuple[Tensor, Tensor]:
        """Scaling the weights is the same as scaling the tokens, and far less work."""
        weights = hidden.weight / spread
        return weights, hidden.bias - weights @ centre

    steps = max(EPOCHS * len(rows) // BATCH_SIZE, MIN_STEPS)
    parameters = [*hidden.parameters(), *output.parameters()]
    optimiser = torch.optim.AdamW(parameters, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, steps, pct_start=0.1)
    for _ in range(steps):
        batch = rows[torch.randint(len(rows), (BATCH_SIZE,))]
        heat = output(functional.linear(pictures.patches[batch].float(), *standardising()).relu())[..., 0]
        optimiser.zero_grad()
        _loss(heat, pictures.damaged[batch], pictures.clean[batch]).backward()
        optimiser.step()
        schedule.step()
    weights, bias = standardising()
    return [part.detach() for part in (weights.T, bias[None], output.weight.T, output.bias[None])]


def _loss(heat: Tensor, damaged: Tensor, clean: Tensor) -> Tensor:
    """A picture is scored by its worst patches, so those count a second time."""
    each = functional.binary_cross_entropy_with_logits(heat, damaged.float(), (damaged | clean).float())
    false_alarms = functional.softplus(worst_patches(heat.masked_fill(~clean, CERTAINLY_CLEAN), WORST_PATCHES))
    misses = functional.softplus(-worst_patches(heat.masked_fill(clean, CERTAINLY_CLEAN), WORST_PATCHES))
    return each + PICTURE_LOSS_WEIGHT * (false_alarms + misses * damaged.any(1)).mean()
