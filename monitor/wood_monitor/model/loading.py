"""Loads a scorer, on hardware that gives the scores which the CPU gives in float32."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import structlog
import torch
from PIL import Image

from wood_monitor.errors import WoodError
from wood_monitor.model.artifact import load_model
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.scorer import Scorer
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

# Two scores are the same within this much, plus this share of their size.
SAME_SCORE, SAME_SHARE = 0.2, 0.03
TEST_CARDS = 8


def load_scorer(settings: Settings, folder: Path | None = None, beside: Scorer | None = None) -> Scorer:
    """Load the settings' model, or the one in `folder`. Raises WoodError if its scores would be wrong.

    Where the settings say `auto`, a GPU whose scores differ gives way to float32, and then to the CPU. A model that is
    to serve `beside` another gets only that one's hardware.
    """
    folder = folder or settings.model_folder()
    chosen = (
        beside.hardware if beside else choose_hardware(settings.device, settings.precision, settings.compile_encoders)
    )
    choices = [chosen]
    if not beside and chosen.device.type == "cuda":
        if settings.precision == "auto":
            choices.append(replace(chosen, dtype=torch.float32))
        if settings.device == "auto":
            choices.append(choose_hardware("cpu", settings.precision))
    for hardware in dict.fromkeys(choices):
        try:
            model = load_model(folder, hardware, beside.backbone if beside else None)
            scorer = Scorer(model, beside.batch_size if beside else settings.batch_size)
            if hardware.device.type == "cpu":
                return scorer
            gap = disagreement(scorer, folder)
        except RuntimeError as error:  # A GPU that is full fails in many ways.
            if hardware.device.type == "cpu":
                raise
            failure = f"the GPU fails with {folder} ({error!r:.200}); try another"
            log.error("gpu_unusable", cause=failure)
            continue
        if gap <= 1:
            log.info("scores_match_the_cpu", share_of_tolerance=round(gap, 2))
            return scorer
        log.error("scores_differ_from_the_cpu", hardware=str(hardware), times_the_tolerance=f"{gap:.1f}")
        failure = f"the GPU's scores for {folder} differ from the CPU's; try `precision: float32`"
    raise WoodError(f"{failure}, or `device: cpu`")


def disagreement(scorer: Scorer, folder: Path) -> float:
    """How far the scorer is from the model in `folder` on the CPU, where 1 is the most that counts as the same.

    It is the median over a few test cards, since rounding alone now and then moves one score further.
    """
    rng, side = np.random.default_rng(0), scorer.backbone.side
    blots = (Image.fromarray(rng.integers(0, 256, (4 + card, 4 + card, 3), np.uint8)) for card in range(TEST_CARDS))
    images = [np.asarray(each.resize((side, side))) for each in blots]
    texts = [f"a test card with {4 + card} rows of blots" for card in range(TEST_CARDS)]
    exact = Scorer(load_model(folder, choose_hardware("cpu", "float32")))
    found, expected = (np.array([scores.score for scores in each.score(images, texts)]) for each in (scorer, exact))
    gaps = np.abs(found - expected) / (SAME_SCORE + SAME_SHARE * np.abs(expected))
    return float(np.median(np.nan_to_num(gaps, nan=np.inf)))
