"""The shape of the normal pairs, and the direction in which the outliers lie."""

import torch
from torch import Tensor
from torch.nn import functional

from wood_monitor.model.factors.novelty import Gaussian, Novelty
from wood_trainer.data.examples import Examples

BANK_SIZE = 2048
SHRINKAGE = 0.1
# Well above bfloat16's rounding, which would otherwise count as novelty where all the inputs are equal.
MIN_VARIANCE = 1e-5
MIN_TEXTURE_SPREAD, MIN_TEXTURE_VARIANCE = 0.01, 0.05


def fit_novelty(examples: Examples, outliers: Examples | None) -> Novelty:
    """Fit the `new_domain` factor: Gaussians, a bank of neighbours, the terms' rarity and the outliers' direction."""
    pictured, written = examples.one_for_each_image(), examples.one_for_each_text()
    images, texts = fit_gaussian(pictured.images, SHRINKAGE), fit_gaussian(written.texts, SHRINKAGE)
    surprises = -((count_terms(written.terms) + 0.5) / len(written)).log()
    spread = pictured.textures.std(0, correction=0).clamp(min=MIN_TEXTURE_SPREAD)
    scaled = fit_gaussian(pictured.textures / spread, SHRINKAGE, MIN_TEXTURE_VARIANCE)
    textures = Gaussian(scaled.centre * spread, scaled.whitening / spread[:, None])
    directions = torch.zeros(2, len(images.centre))
    if outliers:
        directions = torch.stack([images.whiten(outliers.images).mean(0), texts.whiten(outliers.texts).mean(0)])
    return Novelty(images, textures, texts, sample_of(pictured.images), functional.normalize(directions), surprises)


def count_terms(terms: Tensor) -> Tensor:
    """How many of the texts have each term. torch would first copy them all as 64-bit integers."""
    return torch.from_numpy(terms.numpy().sum(0))


def fit_gaussian(values: Tensor, shrinkage: float, min_variance: float = MIN_VARIANCE) -> Gaussian:
    """Fit the mean and the whitening matrix of (N, D) values.

    There are often fewer rows than features, so `shrinkage` times the mean variance is added to each.
    """
    centre = values.mean(0)
    covariance = ((values - centre).T @ (values - centre) / len(values)).double()
    identity = torch.eye(len(centre), dtype=torch.double)
    covariance += identity * max(shrinkage * float(covariance.diagonal().mean()), min_variance)
    root = torch.linalg.cholesky(covariance, upper=True)
    return Gaussian(centre, torch.linalg.solve_triangular(root, identity, upper=True).float())


def sample_of(vectors: Tensor) -> Tensor:
    """Up to BANK_SIZE of the vectors, drawn at random without replacement."""
    return vectors[torch.randperm(len(vectors))[:BANK_SIZE]]
