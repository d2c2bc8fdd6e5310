"""Turns held-out cues into log-likelihood ratios, with examples of the fault or without."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from wood_monitor.messages import OOD_REASONS, OodReason
from wood_monitor.model.factors.fusion import Experts
from wood_monitor.model.factors.novelty import CUES

# Damage also looks foreign, and a foreign picture also fits its text badly. The knees rank these explanations.
KNEES: Mapping[OodReason, float] = {"misaligned": 2.5, "new_domain": 5, "noisy": 8}
TEXTURE_KNEE = 3
# With no examples, a new domain is supposed to raise one of these sums of cues.
DOMAIN_SUMS = (
    ("image", "neighbours"),
    ("image", "texture"),
    ("text",),
    ("neighbours", "texture", "wording"),
    ("image", "neighbours", "text", "wording"),
)
# A small kappa asks for much rarity before it speaks. Cues without examples are weak, and would drown the others.
KAPPA = 0.03
TAIL_SHARE = 0.1
GAUSSIAN_TAIL_LENGTH = 0.47
TEXTURE_ODDS = 0.1
MIN_NOVELTY_SPREAD = 0.05
MIN_SPREAD = 0.005
NEVER = -20.0
# The patch judges never saw a foreign scene, and may give one this ratio. Outliers can show that it is more.
FOREIGN_DAMAGE = 4.0


class Expert(NamedTuple):
    weights: Tensor  # (K,) over one block of cues
    bias: float
    knee: float
    reason: OodReason
    specific: bool = True


def learned(normal: Tensor, faulty: Tensor, reason: OodReason) -> Expert:
    """Logistic regression with balanced classes, whose logit is the ratio. With no examples it never speaks."""
    if not len(faulty):
        return Expert(torch.zeros(normal.shape[1], dtype=torch.double), NEVER, KNEES[reason], reason)
    cues = torch.cat([normal, faulty]).double()
    spread, centre = torch.std_mean(cues, 0)
    spread.clamp_(min=MIN_SPREAD)
    fitted = LogisticRegression(class_weight="balanced", max_iter=1000)
    fitted.fit(((cues - centre) / spread).numpy(), [0] * len(normal) + [1] * len(faulty))
    weights = torch.tensor(fitted.coef_[0]) / spread
    return Expert(weights, float(fitted.intercept_[0] - weights @ centre), KNEES[reason], reason)


def supposed(normal: Tensor) -> list[Expert]:
    """The experts on (N, 7) novelty cues that need no example of a fault."""
    share = math.log(len(DOMAIN_SUMS))
    domain = {names: _by_rarity(normal, names) for names in DOMAIN_SUMS}
    texture_weights, texture_bias = _by_rarity(normal, ["texture"])
    return [
        *(
            Expert(weights, bias - share, KNEES["new_domain"], "new_domain", specific=names == ("text",))
            for names, (weights, bias) in domain.items()
        ),
        Expert(texture_weights, texture_bias + math.log(TEXTURE_ODDS), TEXTURE_KNEE, "noisy", specific=False),
    ]


def foreign_damage(judges: Sequence[Expert], outliers: Tensor | None) -> float:
    if outliers is None:
        return FOREIGN_DAMAGE
    return max(FOREIGN_DAMAGE, float(joint_ratio(judges, outliers).median()))


def joint_ratio(experts: Sequence[Expert], cues: Tensor) -> Tensor:
    """(N,) the score from these experts alone. `cues` is (N, ...), with each one's cues in turn."""
    return assemble(*([expert] for expert in experts)).ratios(cues.flatten(1)).logsumexp(1)


def assemble(*blocks: Sequence[Expert], foreign_damage: float = FOREIGN_DAMAGE) -> Experts:
    """Each block has the experts for the next few cues."""
    experts = [expert for block in blocks for expert in block]
    return Experts(
        weights=torch.block_diag(*(torch.stack([expert.weights for expert in block], 1) for block in blocks)),
        bias=torch.tensor([expert.bias for expert in experts], dtype=torch.double),
        knees=torch.tensor([expert.knee for expert in experts], dtype=torch.double),
        reasons=torch.tensor([OOD_REASONS.index(expert.reason) for expert in experts]),
        specific=torch.tensor([expert.specific for expert in experts]),
        foreign_damage=torch.tensor(foreign_damage, dtype=torch.double),
        excused_damage=torch.tensor(foreign_damage, dtype=torch.double),
    )


def _by_rarity(normal: Tensor, names: Sequence[str]) -> tuple[Tensor, float]:
    """The ratio kappa * p^(kappa - 1), where p is the share of normal pairs whose sum of these cues is as high.

    Over normal pairs it averages 1, as any likelihood ratio does. Their tail is heavier than a Gaussian's, and is
    taken as exponential, which makes log p linear in the cues.
    """
    normal = normal.double()
    weights = torch.tensor([name in names for name in CUES]) / normal.std(0).clamp(min=MIN_NOVELTY_SPREAD)
    sums = normal @ weights
    tail_start = float(sums.quantile(1 - TAIL_SHARE))
    tail_length = max(float((sums - tail_start).relu().mean()) / TAIL_SHARE, GAUSSIAN_TAIL_LENGTH)
    slope = (1 - KAPPA) / tail_length
    return slope * weights, math.log(KAPPA) - (1 - KAPPA) * math.log(TAIL_SHARE) - slope * tail_start
