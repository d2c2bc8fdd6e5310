"""A whole tuning run: hold pairs out, start or resume, train, calibrate and save."""

import hashlib
import json
import math
import shutil
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import torch
from sklearn.model_selection import GroupShuffleSplit

from wood_monitor.data.manifest import Row
from wood_monitor.errors import WoodError
from wood_monitor.model.artifact import Description
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.heads import Heads
from wood_monitor.terminal import notices, progress, warn
from wood_trainer.data.checks import FEW_PAIRS, MIN_PAIRS
from wood_trainer.data.examples import encode_examples, with_damaged_copies
from wood_trainer.data.links import Links
from wood_trainer.heads.crossfit import calibrate, try_heads
from wood_trainer.heads.training import adapt_to_data, new_heads, train_heads
from wood_trainer.job import Job
from wood_trainer.recipe import Tuning, learning_rate_factor
from wood_trainer.tuning.checkpoint import Checkpoint
from wood_trainer.tuning.encoders import TunableBackbone
from wood_trainer.tuning.process_group import ProcessGroup
from wood_trainer.tuning.steps import Tuner


def tune_model(
    job: Job, backbone: TunableBackbone, tuning: Tuning, processes: ProcessGroup, checkpoint_every_s: float
) -> Description | None:
    """Train the encoders with the heads, resuming from any checkpoint, and then calibrate and save the model.

    Only the leading process writes the model and returns its description. The others return None.
    """
    backbone = backbone.with_scales(job.scales or backbone.scales)
    rows, held_out_rows = _hold_out(job.rows, tuning.held_out_share, job.seed)
    batch_size = min(job.recipe.batch_size, len(rows))
    if processes.size > batch_size:
        raise WoodError(f"{processes.size} processes cannot share a batch of {batch_size} pairs")
    steps = tuning.steps or math.ceil(tuning.epochs * len(rows) / batch_size)
    details = {"tuning": asdict(tuning) | {"steps": steps}, "pretrained_revision": backbone.revision}
    folder = Path(f"{job.out.resolve()}.checkpoint")
    checkpoint = Checkpoint(folder, _identify(job, backbone.name, details), checkpoint_every_s)

    torch.manual_seed(job.seed)
    heads = new_heads(backbone.probe()[0].shape[1], job.recipe)
    starts = processes.leads and not checkpoint.exists()
    if starts:
        _start_heads(heads, job, rows, backbone, tuning.warm_start)
    tuner = Tuner(rows, job.outlier_rows, backbone, heads, job.recipe, tuning, processes, job.seed)
    if starts:
        checkpoint.save(0, tuner.weights, tuner.optimiser)
    processes.wait_for_all()
    speed = _train(tuner, steps, checkpoint, processes)
    processes.wait_for_all()
    if not processes.leads:
        return None
    if speed:
        notices.print(f"Tuned at {speed * batch_size:.2f} pairs a second")

    backbone.freeze()
    with closing(CachedEncoder(backbone, None)) as encoder:
        held_out = encode_examples(held_out_rows, backbone, encoder, "held-out pairs")
        held_out = with_damaged_copies(held_out, held_out_rows, backbone, encoder, job.seed, None)
    torch.manual_seed(job.seed)
    calibration = calibrate([try_heads(heads.eval().requires_grad_(False), held_out)], job.recipe)
    description = job.save(backbone, heads, None, calibration, details)
    shutil.rmtree(checkpoint.folder)
    return description


def _hold_out(rows: Sequence[Row], share: float, seed: int) -> tuple[list[Row], list[Row]]:
    """Cross-fitting would tune the encoders five times over, so one share of the families is set aside."""
    families = Links.of(rows).family_ids
    splitter = GroupShuffleSplit(1, test_size=share, random_state=seed % 2**32)
    training, held_out = ([rows[index] for index in part] for part in next(splitter.split(families, groups=families)))
    if min(len(training), len(held_out)) < MIN_PAIRS:
        raise WoodError(
            f"this preset holds out {share:.0%} of the images or groups, which leaves {len(training)} pairs to train "
            f"on and {len(held_out)} to calibrate on, and each needs {MIN_PAIRS}; add pairs, or use --preset fast"
        )
    if len(held_out) < FEW_PAIRS <= len(rows):
        warn(f"this preset sets the threshold from {len(held_out)} held-out pairs, so the false-alarm rate is rough")
    return training, held_out


def _identify(job: Job, backbone: str, details: object) -> str:
    pairs = [
        [(row.image_identity(), row.text, row.category, row.group) for row in rows]
        for rows in (job.rows, job.outlier_rows)
    ]
    scales = job.scales.model_dump(exclude_defaults=True) if job.scales else None
    run = [pairs, job.seed, asdict(job.recipe), backbone, details, scales]
    return hashlib.sha256(json.dumps(run).encode()).hexdigest()


def _start_heads(heads: Heads, job: Job, rows: Sequence[Row], backbone: TunableBackbone, warm: bool) -> None:
    examples, outliers = job.encode(rows, backbone, damaged=warm)
    if warm:
        notices.print("Training the heads on the frozen encoders")
        heads.load_state_dict(train_heads(examples, outliers, job.recipe).state_dict())
    else:
        adapt_to_data(heads, examples, outliers is not None)


def _train(tuner: Tuner, steps: int, checkpoint: Checkpoint, processes: ProcessGroup) -> float:
    """Go on from the checkpoint, and return the steps taken each second."""
    first = checkpoint.restore(tuner.weights, tuner.optimiser)
    if first:
        notices.print(f"Resuming after step {first} of {steps}, from {checkpoint.folder}")
    started = saved = time.monotonic()
    for step in progress(range(first, steps), steps - first, f"Tuning for {steps - first} steps"):
        if not math.isfinite(tuner.step(step, learning_rate_factor(step, steps))):
            raise WoodError(f"training diverged at step {step + 1}; try WOOD_PRECISION=float32")
        if processes.leads and (time.monotonic() - saved >= checkpoint.every_s or step + 1 == steps):
            checkpoint.save(step + 1, tuner.weights, tuner.optimiser)
            saved = time.monotonic()
    return (steps - first) / (time.monotonic() - started)
