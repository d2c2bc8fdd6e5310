"""AUROC and the paper's FPR95, in percent. Higher scores are more out of distribution."""

import math

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from sklearn.metrics import roc_auc_score

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]
Counts = NDArray[np.int32]

RESAMPLES, RESAMPLES_AT_ONCE = 1000, 100
ACCEPTED_SHARE = 0.95


class Estimate(BaseModel):
    """A figure, and its 95% bootstrap interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1f} ({self.low:.1f} to {self.high:.1f})"


class Separation(BaseModel):
    """How well one method's scores tell one scenario's faulty pairs from normal ones, in percent."""

    auroc: Estimate
    fpr95: Estimate


def resample(family_ids: NDArray[np.int64], seed: int) -> Counts:
    """Draw bootstrap samples, as (RESAMPLES, N) counts of how often each pair is drawn.

    A family is drawn whole, since its pairs' scores go together.
    """
    families, family_of_pair = np.unique(family_ids, return_inverse=True)
    chances = np.full(len(families), 1 / len(families))
    draws = np.random.default_rng(seed).multinomial(len(families), chances, RESAMPLES)
    return draws.astype(np.int32)[:, family_of_pair]


def separation(scores: Values, normal: Mask, faulty: Mask, counts: Counts) -> Separation:
    """Measure AUROC and FPR95, with intervals from the bootstrap samples in `counts`.

    FPR95 is the share of faulty pairs accepted at the threshold that accepts 95% of normal ones.
    """
    auroc = roc_auc_score(faulty[normal | faulty], scores[normal | faulty])
    fpr95 = np.mean(scores[faulty] <= np.quantile(scores[normal], ACCEPTED_SHARE))
    usable = np.flatnonzero(counts[:, normal].any(1) & counts[:, faulty].any(1))
    parts = (counts[part] for part in np.array_split(usable, math.ceil(len(usable) / RESAMPLES_AT_ONCE)))
    figures = [resampled_figures(scores[normal], part[:, normal], scores[faulty], part[:, faulty]) for part in parts]
    aurocs, fpr95s = np.concatenate(figures, 1)
    return Separation(auroc=_estimate(auroc, aurocs), fpr95=_estimate(float(fpr95), fpr95s))


def resampled_figures(
    normal: Values, normal_counts: Counts, faulty: Values, faulty_counts: Counts
) -> tuple[Values, Values]:
    """AUROC and FPR95, as shares, for many resamples at once. One library call for each would take minutes."""
    order = normal.argsort()
    normal, running = normal[order], normal_counts[:, order].cumsum(1)
    share_below = np.pad(running / running[:, -1:], ((0, 0), (1, 0)))
    # Averaging the two sides counts a tie as half.
    beaten = (share_below[:, normal.searchsorted(faulty)] + share_below[:, normal.searchsorted(faulty, "right")]) / 2

    place = ACCEPTED_SHARE * (running[:, -1:] - 1)
    lower, upper = (normal[(running > rank).argmax(1)][:, None] for rank in (np.floor(place), np.ceil(place)))
    accepted = faulty <= lower + (upper - lower) * (place % 1)
    return np.average(beaten, 1, faulty_counts), np.average(accepted, 1, faulty_counts)


def _estimate(share: float, resampled: Values) -> Estimate:
    value, low, high = np.round(100 * np.array([share, *np.quantile(resampled, [0.025, 0.975])]), 2).tolist()
    return Estimate(value=value, low=low, high=high)
