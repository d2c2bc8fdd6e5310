"""Whether a device gives the scores that the CPU gives in float32."""

from pathlib import Path

import numpy as np
from PIL import Image

from wood_monitor.model.artifact import load_model
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.scorer import Scorer

# Two scores are the same within this much, plus this share of their size.
SAME_SCORE, SAME_SHARE = 0.2, 0.03
TEST_CARDS = 8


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
