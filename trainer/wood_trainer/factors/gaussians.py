"""The statistics that several factors share."""

import torch
from torch import Tensor

from wood_monitor.model.factors.novelty import Gaussian

BANK_SIZE = 2048
# Well above bfloat16's rounding, which would otherwise count as novelty where all the inputs are equal.
MIN_VARIANCE = 1e-5
TEXTURE_SHRINKAGE = 0.1
MIN_TEXTURE_SPREAD, MIN_TEXTURE_VARIANCE = 0.01, 0.05


def count_terms(terms: Tensor) -> Tensor:
    """How many of the texts have each term. torch would first copy them all as 64-bit integers."""
    return torch.from_numpy((terms.numpy() > 0).sum(0))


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


def fit_texture_gaussian(textures: Tensor) -> Gaussian:
    """Like `fit_gaussian`, with the shrinkage in each feature's own scale, since those differ widely."""
    spread = textures.std(0, correction=0).clamp(min=MIN_TEXTURE_SPREAD)
    scaled = fit_gaussian(textures / spread, TEXTURE_SHRINKAGE, MIN_TEXTURE_VARIANCE)
    return Gaussian(scaled.centre * spread, scaled.whitening / spread[:, None])


def sample_of(vectors: Tensor) -> Tensor:
    """Up to BANK_SIZE of the vectors, drawn at random without replacement."""
    return vectors[torch.randperm(len(vectors))[:BANK_SIZE]]
