"""What every preset does before and after training, and the `fast` preset, which leaves the backbone frozen."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

import torch

from wood_monitor.errors import WoodError
from wood_monitor.manifest import Row
from wood_monitor.model.artifact import Description, save_model
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.heads import Heads
from wood_monitor.terminal import notices, warn
from wood_trainer.cache import CachedEncoder
from wood_trainer.crossfit import FOLDS, Calibration, cross_fit
from wood_trainer.examples import Examples, encode_examples, readable_rows
from wood_trainer.links import Links
from wood_trainer.recipe import Recipe
from wood_trainer.training import train_heads

# The fewest from which the default false-alarm rate of 5% can be set.
MIN_PAIRS = 20
FEW_PAIRS = 500


@dataclass(frozen=True)
class Job:
    """What the user asked `fit` for."""

    rows: Sequence[Row]
    outlier_rows: Sequence[Row]
    out: Path
    preset: str = "fast"
    recipe: Recipe = field(default_factory=Recipe)
    seed: int = 0
    cache: Path | None = None

    def checked(self, backbone: Backbone) -> Self:
        """The same job with its readable rows alone, provided that they are enough."""
        rows = readable_rows(self.rows, backbone, "pairs")
        _check_enough(rows)
        outlier_rows = readable_rows(self.outlier_rows, backbone, "outliers")
        if self.outlier_rows and not outlier_rows:
            raise WoodError("none of the outliers can be read")
        notices.print(f"Fitting on {len(rows):,} pairs with {backbone.name} ({backbone.hardware})")
        return replace(self, rows=rows, outlier_rows=outlier_rows)

    def encode(self, rows: Sequence[Row], backbone: Backbone, damaged: bool = True) -> tuple[Examples, Examples | None]:
        """Encode `rows` and the outliers."""
        with closing(CachedEncoder(backbone, self.cache)) as encoder:
            examples = encode_examples(rows, backbone, encoder, "pairs", self.seed if damaged else None)
            if not self.outlier_rows:
                return examples, None
            return examples, encode_examples(self.outlier_rows, backbone, encoder, "outliers", None)

    def save(
        self, backbone: Backbone, heads: Heads, calibration: Calibration, details: Mapping[str, object]
    ) -> Description:
        if "misaligned" not in calibration.auroc:
            warn("the texts, categories or groups vary too little to test whether a wrong text is caught")
        training = {
            "preset": self.preset,
            "seed": self.seed,
            "pairs": len(self.rows),
            "outliers": len(self.outlier_rows),
            "hardware": str(backbone.hardware),
            "recipe": asdict(self.recipe),
            **details,
            "held_out_auroc": calibration.auroc,
        }
        return save_model(self.out, backbone, heads, calibration.scoring, calibration.reference_scores, training)


def fit_model(job: Job, backbone: Backbone) -> Description:
    examples, outliers = job.encode(job.rows, backbone)
    torch.manual_seed(job.seed)
    calibration = cross_fit(examples, outliers, job.recipe)
    notices.print("Training on all pairs")
    return job.save(backbone, train_heads(examples, outliers, job.recipe), calibration, {})


def _check_enough(rows: Sequence[Row]) -> None:
    if len(rows) < MIN_PAIRS:
        raise WoodError(f"fit needs at least {MIN_PAIRS} readable pairs, and the manifest has {len(rows)}")
    families = len(Links.of(rows).family_ids.unique())
    if families < FOLDS:
        raise WoodError(f"fit needs at least {FOLDS} different images or groups, and the manifest has {families}")
    if blank := [row.place for row in rows if not row.text.strip()]:
        warn(f"{len(blank)} pairs have an empty text (first: {blank[0]}), and the model will learn that as normal")
    if len(rows) < FEW_PAIRS:
        warn(f"with only {len(rows)} pairs the false-alarm rate will be rough; 2,000 or more are best")
