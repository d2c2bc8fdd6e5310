"""Cross-fits every cue, calibrates the experts on them, and then fits each part on all the pairs."""

from typing import NamedTuple

import torch
from torch import Tensor

from wood_monitor.messages import OodReason
from wood_monitor.model.factors.damage import Judges, worst_patches
from wood_monitor.model.factors.fusion import Factors, pairing_cues
from wood_monitor.model.factors.novelty import CUES
from wood_monitor.model.heads import Scoring
from wood_trainer.crossfit import Calibration, Fold, auroc, split_families
from wood_trainer.examples import Examples
from wood_trainer.factors import experts
from wood_trainer.factors.alignment import fit_alignment
from wood_trainer.factors.judges import held_out_cues, train_judges
from wood_trainer.factors.novelty import fit_novelty
from wood_trainer.factors.trials import GROUPS, Trials, half_of

# Distances shrink as the training set grows, so these folds must each train on nearly all of it.
NOVELTY_FOLDS = 12


class TriedJudges(NamedTuple):
    judges: Judges
    damaged: list[Tensor]  # for each group, (K, 1): the held-out cue of its visibly damaged trials


def fit_judges(trials: Trials) -> TriedJudges:
    judges = train_judges(trials)
    cues = held_out_cues(torch.cat([judges.heat(part.float()) for part in trials.patches.split(32)]), trials.halves)
    visible = trials.damaged.any(1)
    return TriedJudges(judges, [cues[visible & trials.groups[:, group], group, None] for group in range(GROUPS)])


def fit_factors(
    examples: Examples, outliers: Examples | None, folds: list[Fold], tried: TriedJudges, scoring: Scoring
) -> tuple[Factors, Calibration]:
    paired, (twins, mispaired) = _cross_fit_pairing(examples, folds)
    familiar, foreign = _cross_fit_novelty(examples, outliers)
    clean = held_out_cues(examples.looks.heat, half_of(examples.links)).split(1, 1)
    figures: dict[str, float] = {}

    def learn(normal: Tensor, faulty: Tensor, reason: OodReason, scenario: str | None = None) -> experts.Expert:
        expert = experts.learned(normal, faulty, reason)
        if len(faulty):
            figures[scenario or reason] = auroc(normal.double() @ expert.weights, faulty.double() @ expert.weights)
        return expert

    pairing = [learn(twins, mispaired, "misaligned")]
    novelty = [learn(familiar, foreign, "new_domain"), *experts.supposed(familiar)]
    faint = learn(clean[0], tried.damaged[0], "noisy")
    plain = learn(clean[1], tried.damaged[1], "noisy", "sensor_fault")
    allowance = experts.foreign_damage([faint, plain], worst_patches(outliers.looks.heat.mean(2)) if outliers else None)
    fusion = experts.assemble(pairing, novelty, [faint], [plain], foreign_damage=allowance)
    reference_scores = fusion.ratios(torch.cat([paired, familiar, *clean], 1)).logsumexp(1)
    factors = Factors(fit_alignment(examples), fit_novelty(examples, outliers), tried.judges, fusion)
    return factors, Calibration(scoring, reference_scores, figures)


def _cross_fit_pairing(examples: Examples, folds: list[Fold]) -> tuple[Tensor, Tensor]:
    """The cues of every pair, in order. Then (2, K, ...) those of the same K images with right and wrong texts."""
    own, twins = [], []
    for training_rows, held_out_rows, heads in folds:
        alignment, held_out = fit_alignment(examples[training_rows]), examples[held_out_rows]
        others, found = held_out.links.wrong_texts(torch.arange(len(held_out)))
        images, texts, swapped = held_out.images, held_out.texts, held_out.texts[others]
        own.append(pairing_cues(alignment, images, texts, heads(images, texts)))
        twins.append(torch.stack([own[-1], pairing_cues(alignment, images, swapped, heads(images, swapped))])[:, found])
    return torch.cat(own)[torch.cat([fold.held_out_rows for fold in folds]).argsort()], torch.cat(twins, 1)


def _cross_fit_novelty(examples: Examples, outliers: Examples | None) -> tuple[Tensor, Tensor]:
    """The cues of every pair, in order, and of held-out foreign images with their own texts and with local ones."""
    familiar, foreign = torch.empty(len(examples), len(CUES)), [torch.empty(0, len(CUES))]
    splits = split_families(examples.links, NOVELTY_FOLDS)
    for number, (training_rows, held_out_rows) in enumerate(splits):
        held_out, known, unknown = examples[held_out_rows], None, None
        if outliers and outliers.links.image_ids.any():
            links = outliers.links
            is_unknown = (links.family_ids if links.family_ids.any() else links.image_ids) % len(splits) == number
            known, unknown = outliers[~is_unknown], outliers[is_unknown]
        novelty = fit_novelty(examples[training_rows], known)
        familiar[held_out_rows] = novelty.cues(held_out.images, held_out.looks.textures, held_out.texts)
        if unknown:
            local_texts = held_out.texts[torch.randint(len(held_out), (len(unknown),))]
            foreign += [
                novelty.cues(unknown.images, unknown.looks.textures, texts) for texts in (unknown.texts, local_texts)
            ]
    return familiar, torch.cat(foreign)
