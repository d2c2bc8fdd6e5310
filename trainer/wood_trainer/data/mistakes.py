"""Encoded training pairs whose text has one word wrong."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wood_monitor.data.manifest import Row
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.inputs.texts import normalise_text
from wood_trainer.corruptions.wrong_words import Substitutes
from wood_trainer.data.examples import encode_texts

# Fewer would be learned by heart.
MIN_MISTAKES, MAX_MISTAKES = 100, 1200


class Mistakes(NamedTuple):
    """K rows of the training set, and each one's text with a wrong word."""

    rows: Tensor  # (K,)
    texts: Tensor  # (K, D)
    terms: Tensor  # (K, TERM_BUCKETS)


def make_mistakes(rows: Sequence[Row], backbone: Backbone, encoder: CachedEncoder, seed: int) -> Mistakes | None:
    """None if the texts are too few, or too unlike each other, to show which words stand in for which."""
    texts, rng = [normalise_text(row.text) for row in rows], np.random.default_rng(seed)
    substitutes, true_texts = Substitutes(dict.fromkeys(texts)), defaultdict(set)
    for row, text in zip(rows, texts, strict=True):
        true_texts[row.image_identity()].add(text)
    fitting = {(row.category, text) for row, text in zip(rows, texts, strict=True) if row.category}
    wrong: dict[int, str] = {}
    for index in rng.permutation(len(rows)).tolist():
        if len(wrong) == MAX_MISTAKES:
            break
        mistake = substitutes.mistake_in(texts[index], true_texts[rows[index].image_identity()], rng)
        if mistake and (rows[index].category, mistake) not in fitting:  # No text of its own category counts as wrong.
            wrong[index] = mistake
    if len(wrong) < MIN_MISTAKES:
        return None
    found = list(wrong.values())
    return Mistakes(torch.tensor(list(wrong)), encode_texts(found, encoder, "wrong words"), backbone.find_terms(found))
