"""Cross-fits every feature, fits the calibrators on them, and then fits each part on all the pairs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wood_monitor.model.factors.fusion import FEATURES, Factors, pairing_features
from wood_monitor.model.factors.novelty import NOVELTY_FEATURES
from wood_monitor.model.heads import Scoring
from wood_trainer.data.examples import Examples
from wood_trainer.factors import calibrators
from wood_trainer.factors.alignment import fit_alignment
from wood_trainer.factors.calibrators import Calibrator
from wood_trainer.factors.labelled_patches import GROUPS, half_of
from wood_trainer.factors.novelty import fit_novelty
from wood_trainer.factors.patch_classifiers import TestedClassifiers, held_out_heat
from wood_trainer.heads.crossfit import Calibration, Fold, auroc, split_families

# Distances shrink as the training set grows, so these folds must each train on nearly all of it.
NOVELTY_FOLDS = 12


class FactorData(NamedTuple):
    """What every factor may be fitted on."""

    examples: Examples
    outliers: Examples | None
    folds: list[Fold]
    patches: TestedClassifiers


class FactorFit(NamedTuple):
    """One factor, cross-fitted."""

    held_out: Tensor  # (N, K) the features of each normal pair, from a fit that never saw it
    blocks: list[list[Calibrator]]  # Each block has the calibrators for the next few of those features.
    tests: dict[str, tuple[list[Calibrator], Tensor, Tensor]]  # By scenario: calibrators, normal and faulty features.
    fit_on_all: Callable[[], Any]  # Returns the factor's part of `Factors`.


def fit_factors(data: FactorData, scoring: Scoring) -> tuple[Factors, Calibration]:
    """Fit the factors and their calibrators.

    The `Calibration` has every pair's held-out score, and each factor's AUROC on its own faults.
    """
    fits = {name: FITTERS[name](data) for name in FEATURES}
    foreign = data.patches.classifiers.features(data.outliers.heat.mean(2)) if data.outliers else None
    allowance = calibrators.foreign_damage([each for (each,) in fits["patch_classifiers"].blocks], foreign)
    fusion = calibrators.assemble(*(block for fit in fits.values() for block in fit.blocks), foreign_damage=allowance)
    reference_scores = fusion.ratios(torch.cat([fit.held_out for fit in fits.values()], 1)).logsumexp(1)
    figures = {
        scenario: auroc(calibrators.joint_ratio(own, normal), calibrators.joint_ratio(own, faulty))
        for fit in fits.values()
        for scenario, (own, normal, faulty) in fit.tests.items()
        if len(faulty)
    }
    parts = {name: fit.fit_on_all() for name, fit in fits.items()}
    return Factors(**parts, calibrators=fusion), Calibration(scoring, reference_scores, figures)


def _fit_alignment(data: FactorData) -> FactorFit:
    paired, (twins, mispaired) = _cross_fit_pairing(data.examples, data.folds)
    own = [calibrators.learned(twins, mispaired, "misaligned")]
    return FactorFit(paired, [own], {"misaligned": (own, twins, mispaired)}, lambda: fit_alignment(data.examples))


def _fit_novelty(data: FactorData) -> FactorFit:
    familiar, foreign = _cross_fit_novelty(data.examples, data.outliers)
    learned = calibrators.learned(familiar, foreign, "new_domain")
    blocks, tests = [[learned, *calibrators.supposed(familiar)]], {"new_domain": ([learned], familiar, foreign)}
    return FactorFit(familiar, blocks, tests, lambda: fit_novelty(data.examples, data.outliers))


def _fit_damage(data: FactorData) -> FactorFit:
    classifiers, harmless, damaged, groups = data.patches
    clean = classifiers.features(held_out_heat(data.examples.heat, half_of(data.examples.links)))
    undamaged = torch.cat([clean, harmless])
    own = [
        calibrators.learned(undamaged[:, group], damaged[groups[:, group], group], "noisy") for group in range(GROUPS)
    ]
    tests = {"noisy": (own, clean, damaged[~groups[:, -1]]), "sensor_fault": (own, clean, damaged[groups[:, -1]])}
    return FactorFit(clean.flatten(1), [[each] for each in own], tests, lambda: classifiers)


# One row for each of the monitor's FEATURES.
FITTERS: dict[str, Callable[[FactorData], FactorFit]] = {
    "alignment": _fit_alignment,
    "novelty": _fit_novelty,
    "patch_classifiers": _fit_damage,
}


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
