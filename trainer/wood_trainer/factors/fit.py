"""Cross-fits every feature, fits the calibrators on them, and then fits each part on all the pairs."""

from typing import NamedTuple

import torch
from torch import Tensor

from wood_monitor.model.factors.damage import PatchClassifiers
from wood_monitor.model.factors.fusion import Factors, pairing_features
from wood_monitor.model.factors.novelty import NOVELTY_FEATURES
from wood_monitor.model.heads import Scoring
from wood_trainer.data.examples import Examples
from wood_trainer.factors import calibrators
from wood_trainer.factors.alignment import fit_alignment
from wood_trainer.factors.labelled_patches import GROUPS, LabelledPatches, half_of
from wood_trainer.factors.novelty import fit_novelty
from wood_trainer.factors.patch_classifiers import held_out_heat, train_classifiers
from wood_trainer.heads.crossfit import Calibration, Fold, auroc, split_families

# Distances shrink as the training set grows, so these folds must each train on nearly all of it.
NOVELTY_FOLDS = 12


class TestedClassifiers(NamedTuple):
    patch_classifiers: PatchClassifiers
    harmless: Tensor  # (H, G, C) the held-out features of the pictures with no fault
    damaged: Tensor  # (K, G, C) those of the visibly damaged ones
    groups: Tensor  # (K, G) which group's fault each has


def fit_patch_classifiers(pictures: LabelledPatches) -> TestedClassifiers:
    patch_classifiers = train_classifiers(pictures)
    heat = held_out_heat(
        torch.cat([patch_classifiers.heat(part.float()) for part in pictures.patches.split(32)]), pictures.halves
    )
    features, visible = patch_classifiers.features(heat), pictures.damaged.any(1)
    return TestedClassifiers(
        patch_classifiers, features[pictures.groups.all(1)], features[visible], pictures.groups[visible]
    )


def fit_factors(
    examples: Examples, outliers: Examples | None, folds: list[Fold], tested: TestedClassifiers, scoring: Scoring
) -> tuple[Factors, Calibration]:
    paired, (twins, mispaired) = _cross_fit_pairing(examples, folds)
    familiar, foreign = _cross_fit_novelty(examples, outliers)
    clean = tested.patch_classifiers.features(held_out_heat(examples.heat, half_of(examples.links)))

    pairing = calibrators.learned(twins, mispaired, "misaligned")
    novelty = calibrators.learned(familiar, foreign, "new_domain")
    undamaged = torch.cat([clean, tested.harmless])
    damage = [
        calibrators.learned(undamaged[:, group], tested.damaged[tested.groups[:, group], group], "noisy")
        for group in range(GROUPS)
    ]
    allowance = calibrators.foreign_damage(
        damage, tested.patch_classifiers.features(outliers.heat.mean(2)) if outliers else None
    )
    blocks = [pairing], [novelty, *calibrators.supposed(familiar)], *([calibrator] for calibrator in damage)
    fusion = calibrators.assemble(*blocks, foreign_damage=allowance)
    reference_scores = fusion.ratios(torch.cat([paired, familiar, clean.flatten(1)], 1)).logsumexp(1)

    tests = {
        "misaligned": ([pairing], twins, mispaired),
        "new_domain": ([novelty], familiar, foreign),
        "noisy": (damage, clean, tested.damaged[~tested.groups[:, -1]]),
        "sensor_fault": (damage, clean, tested.damaged[tested.groups[:, -1]]),
    }
    figures = {
        scenario: auroc(calibrators.joint_ratio(judging, normal), calibrators.joint_ratio(judging, faulty))
        for scenario, (judging, normal, faulty) in tests.items()
        if len(faulty)
    }
    factors = Factors(fit_alignment(examples), fit_novelty(examples, outliers), tested.patch_classifiers, fusion)
    return factors, Calibration(scoring, reference_scores, figures)


def _cross_fit_pairing(examples: Examples, folds: list[Fold]) -> tuple[Tensor, Tensor]:
    """The features of every pair, in order. Then (2, K, ...) those of the same K images with right and wrong texts."""
    own, twins = [], []
    for training_rows, held_out_rows, heads in folds:
        alignment, held_out = fit_alignment(examples[training_rows]), examples[held_out_rows]
        others, found = held_out.links.wrong_texts(torch.arange(len(held_out)))
        right, wrong = (
            pairing_features(
                alignment, held_out.images, source.texts, source.terms, heads(held_out.images, source.texts)
            )
            for source in (held_out, held_out[others])
        )
        own.append(right)
        twins.append(torch.stack([right, wrong])[:, found])
    return torch.cat(own)[torch.cat([fold.held_out_rows for fold in folds]).argsort()], torch.cat(twins, 1)


def _cross_fit_novelty(examples: Examples, outliers: Examples | None) -> tuple[Tensor, Tensor]:
    """The features of every pair, in order, and of held-out foreign images with their own texts and with local ones."""
    familiar, foreign = torch.empty(len(examples), len(NOVELTY_FEATURES)), [torch.empty(0, len(NOVELTY_FEATURES))]
    splits = split_families(examples.links, NOVELTY_FOLDS)
    for number, (training_rows, held_out_rows) in enumerate(splits):
        held_out, known, unknown = examples[held_out_rows], None, None
        if outliers and outliers.links.image_ids.any():
            links = outliers.links
            is_unknown = (links.family_ids if links.family_ids.any() else links.image_ids) % len(splits) == number
            known, unknown = outliers[~is_unknown], outliers[is_unknown]
        novelty = fit_novelty(examples[training_rows], known)
        familiar[held_out_rows] = novelty.features(held_out.images, held_out.textures, held_out.texts, held_out.terms)
        if unknown:
            local = held_out[torch.randint(len(held_out), (len(unknown),))]
            foreign += [
                novelty.features(unknown.images, unknown.textures, source.texts, source.terms)
                for source in (unknown, local)
            ]
    return familiar, torch.cat(foreign)
