"""Turns held-out features into log-likelihood ratios, with examples of the fault or without."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional

from wood_monitor.messages import OOD_REASONS, OodReason
from wood_monitor.model.factors.fusion import Calibrators
from wood_monitor.model.factors.novelty import NOVELTY_FEATURES

# Damage also looks foreign, and a foreign picture also fits its text badly. The soft caps rank these explanations.
SOFT_CAPS: Mapping[OodReason, float] = {"misaligned": 2.5, "new_domain": 5, "noisy": 8}
TEXTURE_SOFT_CAP = 3
# A far domain, of which there are no examples, is assumed to raise one of these sums of features.
DOMAIN_SUMS = (("text",), ("neighbours", "texture", "wording"), ("image", "neighbours", "text", "wording"))
# With a small kappa, only a very rare pair gets a high ratio. Calibrators without examples are weak, and would
# otherwise drown the others.
KAPPA = 0.03
TAIL_SHARE = 0.1
GAUSSIAN_TAIL_LENGTH = 0.47
TEXTURE_ODDS = 0.1
MIN_NOVELTY_SPREAD = 0.05
MIN_SPREAD = 0.005
NEVER = -20.0
# The patch classifiers never saw a foreign scene, and may give one this ratio. Outliers can show that it is more.
FOREIGN_DAMAGE = 4.0


class Calibrator(NamedTuple):
    """A linear map from features to the log-likelihood ratio of one fault against normal.

    Above `soft_cap`, the ratio grows only by its logarithm. One that is not `specific` says only that the pair is rare.
    """

    weights: Tensor  # (K,) over one block of features
    bias: float
    soft_cap: float
    reason: OodReason
    specific: bool = True

    def with_odds(self, odds: float) -> "Calibrator":
        """The same for a fault that is taken to be `odds` times as common as a plain one."""
        return self._replace(bias=self.bias + math.log(odds))

    def ignoring(self, count: int) -> "Calibrator":
        """The same in a block that has `count` more features."""
        return self._replace(weights=functional.pad(self.weights, (0, count)))


def learned(normal: Tensor, faulty: Tensor, reason: OodReason, freedom: float = 1) -> Calibrator:
    """Fit a calibrator by logistic regression with balanced classes, whose logit is the log-likelihood ratio.

    With no faulty examples, it gives a constant ratio too low to count. `freedom` weighs the examples against the
    penalty, as does the C that scikit-learn is withdrawing.
    """
    if not len(faulty):
        return Calibrator(torch.zeros(normal.shape[1], dtype=torch.double), NEVER, SOFT_CAPS[reason], reason)
    features = torch.cat([normal, faulty]).double()
    spread, centre = torch.std_mean(features, 0)
    spread.clamp_(min=MIN_SPREAD)
    fitted = LogisticRegression(class_weight="balanced", max_iter=1000)
    fitted.fit(((features - centre) / spread).numpy(), [0] * len(normal) + [1] * len(faulty), sample_weight=freedom)
    weights = torch.tensor(fitted.coef_[0]) / spread
    return Calibrator(weights, float(fitted.intercept_[0] - weights @ centre), SOFT_CAPS[reason], reason)


def supposed(normal: Tensor) -> list[Calibrator]:
    """Build calibrators from how rare (N, K) novelty features are among normal pairs, with no example of a fault."""

    def of(names: Sequence[str], reason: OodReason) -> Calibrator:
        return by_rarity(normal, torch.tensor([name in names for name in NOVELTY_FEATURES]), reason)

    return [
        *(
            of(names, "new_domain").with_odds(1 / len(DOMAIN_SUMS))._replace(specific=names == ("text",))
            for names in DOMAIN_SUMS
        ),
        of(["texture"], "noisy").with_odds(TEXTURE_ODDS)._replace(soft_cap=TEXTURE_SOFT_CAP, specific=False),
    ]


def foreign_damage(of_damage: Sequence[Calibrator], outliers: Tensor | None) -> float:
    """The damage ratio that an undamaged foreign scene may get: FOREIGN_DAMAGE, or the outliers' median if higher."""
    if outliers is None:
        return FOREIGN_DAMAGE
    return max(FOREIGN_DAMAGE, float(joint_ratio(of_damage, outliers).median()))


def joint_ratio(calibrators: Sequence[Calibrator], features: Tensor) -> Tensor:
    """(N,) the score from these calibrators alone. `features` is (N, ...), with each one's features in turn."""
    return assemble(*([calibrator] for calibrator in calibrators)).ratios(features.flatten(1)).logsumexp(1)


def assemble(*blocks: Sequence[Calibrator], foreign_damage: float = FOREIGN_DAMAGE) -> Calibrators:
    """Join calibrators into the form that the monitor serves. Each block has those for the next few features."""
    calibrators = [calibrator for block in blocks for calibrator in block]
    return Calibrators(
        weights=torch.block_diag(*(torch.stack([calibrator.weights for calibrator in block], 1) for block in blocks)),
        bias=torch.tensor([calibrator.bias for calibrator in calibrators], dtype=torch.double),
        soft_caps=torch.tensor([calibrator.soft_cap for calibrator in calibrators], dtype=torch.double),
        reasons=torch.tensor([OOD_REASONS.index(calibrator.reason) for calibrator in calibrators]),
        specific=torch.tensor([calibrator.specific for calibrator in calibrators]),
        foreign_damage=torch.tensor(foreign_damage, dtype=torch.double),
        excused_damage=torch.tensor(foreign_damage, dtype=torch.double),
    )


def by_rarity(normal: Tensor, summed: Tensor, reason: OodReason) -> Calibrator:
    """The ratio kappa * p^(kappa - 1), where p is the share of normal pairs whose `summed` features are as high.

    Over normal pairs it averages 1, as any likelihood ratio does. Their tail is heavier than a Gaussian's, and is
    taken as exponential, which makes log p linear in the features.
    """
    normal = normal.double()
    weights = summed / normal.std(0).clamp(min=MIN_NOVELTY_SPREAD)
    sums = normal @ weights
    tail_start = float(sums.quantile(1 - TAIL_SHARE))
    tail_length = max(float((sums - tail_start).relu().mean()) / TAIL_SHARE, GAUSSIAN_TAIL_LENGTH)
    slope = (1 - KAPPA) / tail_length
    bias = math.log(KAPPA) - (1 - KAPPA) * math.log(TAIL_SHARE) - slope * tail_start
    return Calibrator(slope * weights, bias, SOFT_CAPS[reason], reason)
