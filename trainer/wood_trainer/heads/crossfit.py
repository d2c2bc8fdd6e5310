"""Reference scores and the temperature, from pairs that the heads never saw."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold
from torch import Tensor

from wood_monitor.model.heads import Heads, Scoring, ood_log_odds
from wood_monitor.terminal import progress
from wood_trainer.data.examples import Examples
from wood_trainer.data.links import Links
from wood_trainer.heads.training import train_heads
from wood_trainer.recipe import Recipe

FOLDS = 4
TEMPERATURES = (0.03, 0.04, 0.05, 0.07, 0.1, 0.14, 0.2)

# For each kind of pair, (N, 2): the cosine and the classifier's logit.
HeldOut = dict[str, Tensor]


class Calibration(NamedTuple):
    """How the heads are scored, the held-out normal pairs' scores, and the AUROC on each kind of fault."""

    scoring: Scoring
    reference_scores: Tensor
    auroc: dict[str, float]
    factors: Tensor | None = None  # (N, 3) of every training pair, each held out.


class Fold(NamedTuple):
    """One split of the pairs, and the heads that were trained on its training rows."""

    training_rows: Tensor
    held_out_rows: Tensor
    heads: Heads


def split_families(links: Links, folds: int) -> list[tuple[Tensor, Tensor]]:
    """Split into up to `folds` pairs of training and held-out rows.

    Each family is held out once, so that every pair gives a reference score.
    """
    families = links.shuffled_families()
    splits = GroupKFold(min(folds, len(families.unique()))).split(families, groups=families)
    return [(torch.from_numpy(training), torch.from_numpy(held_out)) for training, held_out in splits]


def cross_fit(examples: Examples, outliers: Examples | None, recipe: Recipe) -> list[Fold]:
    """Train a set of heads for each fold, without that fold's held-out families."""
    return [
        Fold(training_rows, held_out_rows, train_heads(examples[training_rows], outliers, recipe))
        for training_rows, held_out_rows in progress(split_families(examples.links, FOLDS), FOLDS, "Cross-fitting")
    ]


def try_heads(heads: Heads, examples: Examples) -> HeldOut:
    """Run the heads on held-out pairs as they are, with wrong texts, and with damaged images."""
    others, found = examples.links.wrong_texts(torch.arange(len(examples)))
    damaged = examples.has_damaged_copy
    outputs = {
        "normal": heads(examples.images, examples.texts),
        "misaligned": heads(examples.images[found], examples.texts[others[found]]),
        "noisy": heads(examples.damaged_images[damaged], examples.texts[damaged]),
    }
    return {kind: torch.stack([output.similarity, output.normal_logits], 1) for kind, output in outputs.items()}


def calibrate(parts: Sequence[HeldOut], recipe: Recipe) -> Calibration:
    """Choose the temperature that best separates held-out pairs from faults generated out of them."""
    outputs = {kind: torch.cat([part[kind] for part in parts]) for kind in parts[0]}

    def at(temperature: float) -> Calibration:
        scoring = Scoring(temperature, recipe.without)
        scores = {kind: ood_log_odds(*scoring.logits(*pairs.T)) for kind, pairs in outputs.items()}
        normal = scores.pop("normal")
        figures = {kind: auroc(normal, faulty) for kind, faulty in scores.items() if len(faulty)}
        return Calibration(scoring, normal, figures)

    return max(map(at, TEMPERATURES), key=lambda calibration: sum(calibration.auroc.values()))


def auroc(normal: Tensor, faulty: Tensor) -> float:
    """The chance, from 0 to 1, that a faulty pair scores above a normal one."""
    return float(roc_auc_score([0] * len(normal) + [1] * len(faulty), torch.cat([normal, faulty])))
