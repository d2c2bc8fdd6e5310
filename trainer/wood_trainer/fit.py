"""The `fast` preset, which leaves the backbone frozen."""

from contextlib import closing

import torch

from wood_monitor.model.artifact import Description
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.terminal import notices, planned
from wood_trainer.data.links import Links
from wood_trainer.data.mistakes import MAX_MISTAKES, make_mistakes
from wood_trainer.factors import distortions, labelled_patches
from wood_trainer.factors.distortions import make_textures
from wood_trainer.factors.fit import FactorData, Generated, fit_factors
from wood_trainer.factors.labelled_patches import make_labelled_patches
from wood_trainer.factors.patch_classifiers import fit_patch_classifiers
from wood_trainer.heads.crossfit import calibrate, cross_fit, try_heads
from wood_trainer.heads.training import train_heads
from wood_trainer.job import DAMAGED_COPIES_WITH_FACTORS, Job


def fit_model(job: Job, backbone: Backbone) -> Description:
    """Train and calibrate the heads, and the factors if the recipe has them, and save the model to `job.out`."""
    with planned(_work_in(job, backbone)):
        return _fit(job, backbone)


def _work_in(job: Job, backbone: Backbone) -> dict[str, float]:
    """Roughly, on a CPU, in passes of one picture through the early layers."""
    links, image = Links.of(job.rows), 2 if backbone.kept_tokens else 4
    images, texts, text = len(links.image_ids.unique()), len(links.text_ids.unique()), image / 3
    faults = job.recipe.factors * min(labelled_patches.COPIES_PER_IMAGE * images, labelled_patches.MAX_PICTURES)
    return {
        "Generating sensor faults": faults,
        "Learning to find damage": faults / 4,
        "Generating distortions": job.recipe.factors
        * min(distortions.COPIES_PER_IMAGE * images, distortions.MAX_PICTURES),
        "Encoding texts of the wrong words": job.recipe.factors * text * min(texts, MAX_MISTAKES),
        "Encoding images of the pairs": image * images,
        "Encoding texts of the pairs": text * texts,
        "Encoding damaged copies": image * (min(images, DAMAGED_COPIES_WITH_FACTORS) if job.recipe.factors else images),
        "Cross-fitting": len(job.rows) / 8,
        "the rest": 50 + len(job.rows) / 8,
    }


def _fit(job: Job, backbone: Backbone) -> Description:
    backbone = backbone.with_scales(job.scales or backbone.scales)
    torch.manual_seed(job.seed)
    generated, factors = None, None
    if job.recipe.factors:
        with closing(CachedEncoder(backbone, job.cache)) as encoder:
            source, omitted = (job.rows, backbone, encoder, job.seed), job.recipe.omitted_faults
            patches = fit_patch_classifiers(make_labelled_patches(*source, omitted))
            generated = Generated(patches, make_textures(*source, omitted), make_mistakes(*source))
    classifiers = generated.patches.classifiers if generated else None
    examples, outliers = job.encode(job.rows, backbone, patch_classifiers=classifiers)
    torch.manual_seed(job.seed)  # The heads are then the same whichever faults were omitted.
    folds = cross_fit(examples, outliers, job.recipe)
    calibration = calibrate([try_heads(fold.heads, examples[fold.held_out_rows]) for fold in folds], job.recipe)
    if generated:
        notices.print("Calibrating the factors")
        factors, calibration = fit_factors(FactorData(examples, outliers, folds, generated), calibration.scoring)
    notices.print("Training on all pairs")
    return job.save(backbone, train_heads(examples, outliers, job.recipe), factors, calibration, {}, examples)
