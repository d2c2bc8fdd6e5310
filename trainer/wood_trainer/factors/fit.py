"""Cross-fits every feature, fits the calibrators on them, and then fits each part on all the pairs."""

from collections.abc import Callable
from dataclasses import astuple
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wood_monitor.model.factors.damage import Distortions
from wood_monitor.model.factors.details import DETAIL_FEATURES
from wood_monitor.model.factors.fusion import FEATURES, Factors, damage_features
from wood_monitor.model.heads import Scoring
from wood_trainer.corruptions.distortions import DISTORTIONS
from wood_trainer.data.categories import in_kinds
from wood_trainer.data.examples import Examples
from wood_trainer.data.links import first_of_each
from wood_trainer.data.mistakes import Mistakes
from wood_trainer.factors import calibrators
from wood_trainer.factors.alignment import fit_alignment
from wood_trainer.factors.calibrators import Calibrator
from wood_trainer.factors.distortions import BLUR, CLEAN, Textures, fit_distortions
from wood_trainer.factors.gaussians import sample_of
from wood_trainer.factors.held_out import cross_fit_novelty, cross_fit_pairing, withhold_kinds
from wood_trainer.factors.labelled_patches import GROUPS, half_of
from wood_trainer.factors.novelty import fit_novelty
from wood_trainer.factors.patch_classifiers import TestedClassifiers, held_out_heat
from wood_trainer.heads.crossfit import Calibration, Fold, auroc

# How common each is taken to be, beside any other fault. Many weak calibrators at full odds would hide the strong ones.
SUBTLE_TEXT_ODDS, BLUR_ODDS, DISTORTION_ODDS = 0.5, 0.5, 0.25
# The withheld kinds are few, however many pairs they have.
NEW_KIND_FREEDOM = 0.01


class Generated(NamedTuple):
    """What the faults that `fit` makes from the training pairs have given."""

    patches: TestedClassifiers
    textures: Textures
    mistakes: Mistakes | None


class FactorData(NamedTuple):
    """What every factor may be fitted on."""

    examples: Examples
    outliers: Examples | None
    folds: list[Fold]
    generated: Generated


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
    parts = {name: fit.fit_on_all() for name, fit in fits.items()}
    foreign = None
    if outliers := data.outliers:
        foreign = damage_features(parts["patch_classifiers"], parts["distortions"], outliers.textures, outliers.heat)
    of_damage = [each for name in ("patch_classifiers", "distortions") for (each,) in fits[name].blocks]
    allowance = calibrators.foreign_damage(of_damage, foreign)
    fusion = calibrators.assemble(*(block for fit in fits.values() for block in fit.blocks), foreign_damage=allowance)
    ratios = fusion.ratios(torch.cat([fit.held_out for fit in fits.values()], 1))
    figures = {
        scenario: auroc(calibrators.joint_ratio(own, normal), calibrators.joint_ratio(own, faulty))
        for fit in fits.values()
        for scenario, (own, normal, faulty) in fit.tests.items()
        if len(faulty)
    }
    return Factors(**parts, calibrators=fusion), Calibration(scoring, ratios.logsumexp(1), figures, ratios)


def _fit_alignment(data: FactorData) -> FactorFit:
    paired, (twins, swapped), near, worded = cross_fit_pairing(data.examples, data.folds, data.generated.mistakes)
    whole = calibrators.learned(twins[:, :-DETAIL_FEATURES], swapped[:, :-DETAIL_FEATURES], "misaligned")
    own = [
        whole.ignoring(DETAIL_FEATURES),
        calibrators.learned(near[0], near[1], "misaligned").with_odds(SUBTLE_TEXT_ODDS),
        calibrators.learned(worded[0], worded[1], "misaligned").with_odds(SUBTLE_TEXT_ODDS),
    ]
    return FactorFit(paired, [own], {"misaligned": (own[:1], twins, swapped)}, lambda: fit_alignment(data.examples))


def _fit_novelty(data: FactorData) -> FactorFit:
    examples = in_kinds(data.examples)
    familiar, foreign = cross_fit_novelty(examples, data.outliers)
    learned = calibrators.learned(familiar, foreign, "new_domain")
    near = calibrators.learned(*withhold_kinds(examples), "new_domain", NEW_KIND_FREEDOM)._replace(specific=False)
    blocks = [[learned, near, *calibrators.supposed(familiar)]]
    tests = {"new_domain": ([learned], familiar, foreign)}
    return FactorFit(familiar, blocks, tests, lambda: fit_novelty(examples, data.outliers))


def _fit_damage(data: FactorData) -> FactorFit:
    classifiers, harmless, damaged, groups = data.generated.patches
    clean = classifiers.features(held_out_heat(data.examples.heat, half_of(data.examples.links)))
    undamaged = torch.cat([clean, harmless])
    own = [
        calibrators.learned(undamaged[:, group], damaged[groups[:, group], group], "noisy") for group in range(GROUPS)
    ]
    tests = {"noisy": (own, clean, damaged[~groups[:, -1]]), "sensor_fault": (own, clean, damaged[groups[:, -1]])}
    return FactorFit(clean.flatten(1), [[each] for each in own], tests, lambda: classifiers)


def _fit_distortions(data: FactorData) -> FactorFit:
    """It serves the mean of the folds' discriminants, whose scale the calibrators were fitted to."""
    examples = data.examples
    rows, generated = sample_of(first_of_each(examples.links.image_ids)), data.generated.textures
    originals = Textures(examples[rows].textures, rows, torch.full_like(rows, CLEAN))
    # The distorted pictures are also relit and compressed. Half of the clean ones must be, or that would be learned.
    harmless = Textures(*(values[generated.kinds == CLEAN] for values in generated))
    copies = [harmless] * (len(rows) // len(harmless.rows) - 1)
    pictures = Textures(*map(torch.cat, zip(originals, generated, *copies, strict=True)))
    normal, tried = torch.empty(len(examples), len(DISTORTIONS)), torch.empty(len(pictures.rows), len(DISTORTIONS))
    parts = [fit_distortions(pictures.among(fold.training_rows)) for fold in data.folds]
    for part, (_, held_out_rows, _) in zip(parts, data.folds, strict=True):
        normal[held_out_rows] = part.features(examples[held_out_rows].textures)
        tried[torch.isin(pictures.rows, held_out_rows)] = part.features(pictures.among(held_out_rows).textures)
    is_clean = pictures.kinds == CLEAN
    own = [
        calibrators.learned(values[is_clean], values[pictures.kinds == kind], "noisy").with_odds(DISTORTION_ODDS)
        for kind, values in enumerate(tried.T[..., None])
    ]
    # Focus is lost by degrees. A boundary halfway to the generated blurs would let the first degrees pass.
    if (pictures.kinds == BLUR).any():
        own[BLUR] = calibrators.by_rarity(tried[is_clean, BLUR, None], torch.ones(1), "noisy").with_odds(BLUR_ODDS)
    blocks = [[each._replace(soft_cap=calibrators.TEXTURE_SOFT_CAP)] for each in own]
    mean = Distortions(*(torch.stack(each).mean(0) for each in zip(*map(astuple, parts), strict=True)))
    return FactorFit(normal, blocks, {}, lambda: mean)


# One row for each of the monitor's FEATURES.
FITTERS: dict[str, Callable[[FactorData], FactorFit]] = {
    "alignment": _fit_alignment,
    "novelty": _fit_novelty,
    "patch_classifiers": _fit_damage,
    "distortions": _fit_distortions,
}
