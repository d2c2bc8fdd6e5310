"""What each common word adds to a text's vector, and how well the pictures bear it out."""

import torch
from torch import Tensor

from wood_monitor.model.factors.details import Details
from wood_monitor.model.inputs.texts import TOKEN
from wood_trainer.data.examples import Examples
from wood_trainer.factors.gaussians import count_terms

MAX_TOKENS = 1024
# In texts: a token that fewer have is drawn towards adding nothing.
TOKEN_SHRINKAGE = 10
# A token counts as if this many more pictures showed it, each by one standard deviation.
PRIOR_PICTURES = 3
IMAGE_SHRINKAGE, TEXT_SHRINKAGE = 3.0, 1.0
MIN_SPREAD = 1e-4


def fit_details(examples: Examples) -> Details:
    """Regress the texts' vectors on their tokens, so that no word needs a pass of the encoder."""
    images, texts, is_token = examples.images, examples.texts, examples.terms == TOKEN
    buckets = count_terms(is_token).argsort(descending=True, stable=True)[:MAX_TOKENS]
    said, centre = is_token[:, buckets].float(), images.mean(0)
    directions = _ridge(said, texts, TOKEN_SHRINKAGE).T
    shown = (images - centre) @ directions
    spread = shown.std(0, correction=0).clamp(min=MIN_SPREAD)
    usual = ((said * shown / spread).sum(0) + PRIOR_PICTURES) / (said.sum(0) + PRIOR_PICTURES)
    cosines = (images * texts).sum(1)
    expected = [
        _ridge(side, cosines, shrinkage * len(side) * max(float(side.var(0, correction=0).mean()), MIN_SPREAD**2))
        for side, shrinkage in ((images, IMAGE_SHRINKAGE), (texts, TEXT_SHRINKAGE))
    ]
    return Details(buckets, centre, directions / spread, usual, 100 * spread, torch.stack(expected))


def _ridge(inputs: Tensor, targets: Tensor, penalty: float) -> Tensor:
    centred = inputs - inputs.mean(0)
    weights: Tensor = torch.linalg.solve(
        centred.T @ centred + penalty * torch.eye(inputs.shape[1]), centred.T @ (targets - targets.mean(0))
    )
    return weights
