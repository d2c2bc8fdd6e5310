"""The `fast` preset, which leaves the backbone frozen."""

from contextlib import closing

import torch

from wood_monitor.model.artifact import Description
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.terminal import notices
from wood_trainer.factors.fit import FactorData, fit_factors
from wood_trainer.factors.labelled_patches import make_labelled_patches
from wood_trainer.factors.patch_classifiers import fit_patch_classifiers
from wood_trainer.heads.crossfit import calibrate, cross_fit, try_heads
from wood_trainer.heads.training import train_heads
from wood_trainer.job import Job


def fit_model(job: Job, backbone: Backbone) -> Description:
    """Train and calibrate the heads, and the factors if the recipe has them, and save the model to `job.out`."""
    backbone = backbone.with_scales(job.scales or backbone.scales)
    torch.manual_seed(job.seed)
    tested, factors = None, None
    if job.recipe.factors:
        with closing(CachedEncoder(backbone, job.cache)) as encoder:
            tested = fit_patch_classifiers(
                make_labelled_patches(job.rows, backbone, encoder, job.seed, job.recipe.omitted_faults)
            )
    examples, outliers = job.encode(job.rows, backbone, patch_classifiers=tested.classifiers if tested else None)
    torch.manual_seed(job.seed)  # The heads are then the same whichever faults were omitted.
    folds = cross_fit(examples, outliers, job.recipe)
    calibration = calibrate([try_heads(fold.heads, examples[fold.held_out_rows]) for fold in folds], job.recipe)
    if tested:
        notices.print("Calibrating the factors")
        factors, calibration = fit_factors(FactorData(examples, outliers, folds, tested), calibration.scoring)
    notices.print("Training on all pairs")
    return job.save(backbone, train_heads(examples, outliers, job.recipe), factors, calibration, {}, examples)
