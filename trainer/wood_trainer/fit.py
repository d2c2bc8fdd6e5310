"""The `fast` preset: encode each input once with the frozen backbone, then train and calibrate the heads."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import torch

from wood_monitor.errors import WoodError
from wood_monitor.manifest import Row, related_rows
from wood_monitor.model.artifact import Description, save_model
from wood_monitor.model.backbone import Backbone
from wood_monitor.terminal import notices, warn
from wood_trainer.cache import CachedEncoder
from wood_trainer.crossfit import FOLDS, cross_fit
from wood_trainer.examples import encode_examples, readable_rows
from wood_trainer.training import Recipe, train_heads

# The fewest from which the default false-alarm rate of 5% can be set.
MIN_PAIRS = 20
FEW_PAIRS = 500


def fit_model(
    rows: Sequence[Row],
    outlier_rows: Sequence[Row] | None,
    backbone: Backbone,
    out: Path,
    seed: int = 0,
    cache: Path | None = None,
) -> Description:
    rows = readable_rows(rows, backbone, "pairs")
    _check_enough(rows)
    if outlier_rows is not None:
        outlier_rows = readable_rows(outlier_rows, backbone, "outliers")
        if not outlier_rows:
            raise WoodError("none of the outliers can be read")
    notices.print(f"Fitting on {len(rows):,} pairs with {backbone.name} ({backbone.hardware})")
    with closing(CachedEncoder(backbone, cache)) as encoder:
        examples = encode_examples(rows, backbone, encoder, "pairs", damage_seed=seed)
        outliers = encode_examples(outlier_rows, backbone, encoder, "outliers", None) if outlier_rows else None

    torch.manual_seed(seed)
    recipe = Recipe()
    calibration = cross_fit(examples, outliers, recipe)
    if "misaligned" not in calibration.auroc:
        warn("the texts, categories or groups vary too little to test whether a wrong text is caught")
    notices.print("Training on all pairs")
    heads = train_heads(examples, outliers, recipe)
    training = {
        "preset": "fast",
        "seed": seed,
        "pairs": len(examples),
        "outliers": len(outliers) if outliers else 0,
        "hardware": str(backbone.hardware),
        "recipe": asdict(recipe),
        "held_out_auroc": calibration.auroc,
    }
    return save_model(out, backbone, heads, calibration.temperature, calibration.reference_scores, training)


def _check_enough(rows: Sequence[Row]) -> None:
    if len(rows) < MIN_PAIRS:
        raise WoodError(f"fit needs at least {MIN_PAIRS} readable pairs, and the manifest has {len(rows)}")
    families = set(related_rows([row.image_identity() for row in rows], [row.group for row in rows]))
    if len(families) < FOLDS:
        raise WoodError(f"fit needs at least {FOLDS} different images or groups, and the manifest has {len(families)}")
    if blank := [row.place for row in rows if not row.text.strip()]:
        warn(f"{len(blank)} pairs have an empty text (first: {blank[0]}), and the model will learn that as normal")
    if len(rows) < FEW_PAIRS:
        warn(f"with only {len(rows)} pairs the false-alarm rate will be rough; 2,000 or more are best")
