"""The shape of the normal pairs, and the direction in which the outliers lie."""

import torch
from torch import Tensor
from torch.nn import functional

from wood_monitor.model.factors.novelty import Categories, Gaussian, Novelty, log_distance
from wood_trainer.data.categories import common_categories
from wood_trainer.data.examples import Examples
from wood_trainer.factors.gaussians import count_terms, fit_gaussian, fit_texture_gaussian, sample_of

SHRINKAGE, CATEGORY_SHRINKAGE = 0.1, 0.5


def fit_novelty(examples: Examples, outliers: Examples | None) -> Novelty:
    """Fit the `new_domain` factor: Gaussians, a bank of neighbours, the terms' rarity and the outliers' direction."""
    pictured, written = examples.one_for_each_image(), examples.one_for_each_text()
    images, texts = fit_gaussian(pictured.images, SHRINKAGE), fit_gaussian(written.texts, SHRINKAGE)
    directions = torch.zeros(2, len(images.centre))
    if outliers:
        directions = torch.stack([images.whiten(outliers.images).mean(0), texts.whiten(outliers.texts).mean(0)])
    bank = pictured[sample_of(torch.arange(len(pictured)))]
    centred, families = functional.normalize(bank.images - images.centre), bank.links.family_ids
    return Novelty(
        images=images,
        textures=fit_texture_gaussian(pictured.textures),
        texts=texts,
        bank=bank.images,
        outlier_directions=functional.normalize(directions),
        surprises=-((count_terms(written.terms) + 0.5) / len(written)).log(),
        spacings=log_distance((centred @ centred.T).masked_fill(families[:, None] == families, -1)),
        categories=_fit_categories(pictured.images, common_categories(pictured.links.category_ids)),
    )


def _fit_categories(images: Tensor, classes: Tensor) -> Categories:
    centres = torch.stack([images[classes == each].mean(0) for each in classes.unique()])
    overall = fit_gaussian(images, CATEGORY_SHRINKAGE)
    within = Gaussian(overall.centre, fit_gaussian(images - centres[classes], CATEGORY_SHRINKAGE).whitening)
    return Categories(within, within.whiten(centres), overall)
