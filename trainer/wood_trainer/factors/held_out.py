"""The features of normal and faulty pairs, each from a fit that never saw the pair."""

from typing import NamedTuple

import torch
from torch import Tensor

from wood_monitor.model.factors.alignment import Alignment
from wood_monitor.model.factors.fusion import pairing_features
from wood_monitor.model.factors.novelty import NOVELTY_FEATURES
from wood_monitor.model.heads import Heads
from wood_trainer.data.categories import common_categories
from wood_trainer.data.examples import Examples
from wood_trainer.data.mistakes import Mistakes
from wood_trainer.factors.alignment import fit_alignment
from wood_trainer.factors.novelty import fit_novelty
from wood_trainer.heads.crossfit import FOLDS, Fold, split_families

# Distances shrink as the training set grows, so these folds must each train on nearly all of it.
NOVELTY_FOLDS = 12


class Pairings(NamedTuple):
    """Every pair's features, in order. The others are (2, K, ...): those of K images with right and wrong texts."""

    paired: Tensor
    swapped: Tensor  # with any other picture's text
    near: Tensor  # with that of a picture that is described alike
    worded: Tensor  # with one word wrong


def cross_fit_pairing(examples: Examples, folds: list[Fold], mistakes: Mistakes | None) -> Pairings:
    """Try each fold's held-out images with their own texts, and with three kinds of wrong one."""
    parts = []
    for training_rows, held_out_rows, heads in folds:
        alignment, held_out = fit_alignment(examples[training_rows]), examples[held_out_rows]
        right = _pairing(alignment, heads, held_out, held_out)
        links = held_out.links
        swapped, near = (
            torch.stack([right, _pairing(alignment, heads, held_out, held_out[others])])[:, found]
            for others, found in (links.wrong_texts(torch.arange(len(links))), links.near_misses(held_out.texts))
        )
        worded = swapped[:, :0]
        if mistakes:
            own = Mistakes(*(values[torch.isin(mistakes.rows, held_out_rows)] for values in mistakes))
            true = examples[own.rows]
            worded = torch.stack([_pairing(alignment, heads, true, source) for source in (true, own)])
        parts.append((right, swapped, near, worded))
    paired, *twins = (torch.cat(each, -2) for each in zip(*parts, strict=True))
    return Pairings(paired[torch.cat([fold.held_out_rows for fold in folds]).argsort()], *twins)


def _pairing(alignment: Alignment, heads: Heads, pictured: Examples, written: Examples | Mistakes) -> Tensor:
    images, texts = pictured.images, written.texts
    return pairing_features(alignment, images, texts, written.terms, heads(images, texts))


def cross_fit_novelty(examples: Examples, outliers: Examples | None) -> tuple[Tensor, Tensor]:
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


def withhold_kinds(examples: Examples) -> tuple[Tensor, Tensor]:
    """The features of held-out pairs, and of whole categories that were withheld to stand in for a near domain."""
    kinds, none = common_categories(examples.links.category_ids), torch.empty(0, len(NOVELTY_FEATURES))
    familiar, withheld = [none], [none]
    for number, (training_rows, held_out_rows) in enumerate(split_families(examples.links, FOLDS)):
        is_withheld = kinds % FOLDS == number
        known, tried = (examples[rows[~is_withheld[rows]]] for rows in (training_rows, held_out_rows))
        if is_withheld.any() and len(known) and len(tried):
            novelty = fit_novelty(known, None)
            for found, pairs in ((familiar, tried), (withheld, examples[is_withheld])):
                found.append(novelty.features(pairs.images, pairs.textures, pairs.texts, pairs.terms))
    return torch.cat(familiar), torch.cat(withheld)
