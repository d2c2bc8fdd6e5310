"""Held-out scores for every training pair, from heads that never saw it."""

from typing import NamedTuple

import torch
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold
from torch import Tensor

from wood_monitor.model.heads import Heads, ood_log_odds
from wood_monitor.terminal import progress
from wood_trainer.batches import wrong_texts
from wood_trainer.examples import Examples
from wood_trainer.training import Recipe, train_heads

FOLDS = 4
TEMPERATURES = (0.03, 0.04, 0.05, 0.07, 0.1, 0.14, 0.2)


class Calibration(NamedTuple):
    temperature: float
    reference_scores: Tensor
    auroc: dict[str, float]


def cross_fit(examples: Examples, outliers: Examples | None, recipe: Recipe) -> Calibration:
    """Choose the temperature that best separates held-out pairs from faults generated out of them."""
    folds = GroupKFold(FOLDS).split(examples.family_ids, groups=examples.family_ids)
    parts = []
    for training_rows, held_out_rows in progress(folds, FOLDS, "Cross-fitting"):
        heads = train_heads(examples[torch.from_numpy(training_rows)], outliers, recipe)
        parts.append(_evaluate(heads, examples[torch.from_numpy(held_out_rows)]))
    outputs = {kind: torch.cat([part[kind] for part in parts]) for kind in parts[0]}

    def calibrate(temperature: float) -> Calibration:
        scores = {kind: ood_log_odds(pairs[:, 0] / temperature, pairs[:, 1]) for kind, pairs in outputs.items()}
        normal = scores.pop("normal")
        auroc = {kind: _auroc(normal, faulty) for kind, faulty in scores.items() if len(faulty)}
        return Calibration(temperature, normal, auroc)

    return max(map(calibrate, TEMPERATURES), key=lambda calibration: sum(calibration.auroc.values()))


def _evaluate(heads: Heads, examples: Examples) -> dict[str, Tensor]:
    """For each kind of pair, (N, 2): the cosine and the classifier's logit."""
    others, found = wrong_texts(examples, torch.arange(len(examples)))
    outputs = {
        "normal": heads(examples.images, examples.texts),
        "misaligned": heads(examples.images[found], examples.texts[others[found]]),
        "noisy": heads(examples.damaged_images, examples.texts),
    }
    return {kind: torch.stack([output.similarity, output.normal_logits], 1) for kind, output in outputs.items()}


def _auroc(normal: Tensor, faulty: Tensor) -> float:
    return float(roc_auc_score([0] * len(normal) + [1] * len(faulty), torch.cat([normal, faulty])))
