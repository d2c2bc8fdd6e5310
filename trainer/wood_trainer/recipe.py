"""What can be varied in training. It imports no torch, so that a bad option is refused at once."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    """The objective, and how the heads train on frozen encoders."""

    margin: float = 0.2
    classifier_weight: float = 0.4
    hinge: bool = True
    gates: bool = True
    sparsity: float = 1.0
    factors: bool = True
    omitted_faults: tuple[str, ...] = ()
    omitted_categories: tuple[str, ...] = ()
    ood_share: float = 0.15
    dropout: float = 0.3
    batch_size: int = 128
    epochs: int = 20
    min_steps: int = 60
    max_steps: int = 2000
    learning_rate: float = 5e-4
    adapter_learning_rate: float = 2e-4
    reason_learning_rate: float = 2e-2

    @property
    def without(self) -> Literal["classifier", "contrastive"] | None:
        """The head, if any, that has no weight in the objective and so is left out of the score."""
        if self.classifier_weight == 0:
            return "classifier"
        return "contrastive" if self.classifier_weight == 1 else None

    def steps(self, pairs: int) -> int:
        """How many batches the heads train for. With the factors they have less to learn, and get half the epochs."""
        epochs = self.epochs / 2 if self.factors else self.epochs
        return min(max(math.ceil(epochs * pairs / self.batch_size), self.min_steps), self.max_steps)


@dataclass(frozen=True)
class Tuning:
    """How the encoders train. `last_layers` is None for all of them, and `steps` for `epochs` passes."""

    last_layers: int | None
    steps: int | None = None
    warm_start: bool = True
    epochs: int = 5
    ood_share: float = 0.01
    learning_rate: float = 5e-6
    reason_learning_rate: float = 1e-3
    held_out_share: float = 0.2


def learning_rate_factor(step: int, steps: int) -> float:
    """The learning rate's multiplier, which falls from 1 to 0.3 after 60% of the steps, and to 0.09 after 85%."""
    return 0.3 ** sum(step >= max(1, int(share * steps)) for share in (0.6, 0.85))
