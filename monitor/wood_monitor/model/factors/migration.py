"""Older model folders' factors, as tensors of the current format that give the same scores."""

from collections.abc import Mapping

import torch
from torch import Tensor

from wood_monitor.model.inputs.texts import TERM_BUCKETS

FORMAT_1_PAIRING_FEATURES, FORMAT_1_NOVELTY_FEATURES = 12, 6
FORMAT_1_WORST_PATCHES = 4


def from_format_1(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Convert the factors' tensors from format 1 to the current one.

    Format 1 had one feature for each group of patch classifiers, and none for the terms. The features that are added
    get no weight.
    """
    width, categories = len(tensors["alignment.image.centre"]), len(tensors["alignment.category_shares"])
    shapes = {
        "lexicon.rarity": (1,),
        "image.centre": (width,),
        "image.axes": (width, 1),
        "text.centre": (1,),
        "text.axes": (1, 1),
        "text_bank": (1, 1),
        "category_weights": (categories, 1),
        "category_bias": (categories,),
    }
    weights = tensors["experts.weights"]
    pairing, novelty, damage = weights.tensor_split(
        [FORMAT_1_PAIRING_FEATURES, FORMAT_1_PAIRING_FEATURES + FORMAT_1_NOVELTY_FEATURES]
    )
    unused = torch.zeros_like(weights[:1])
    return {
        **tensors,
        **{f"alignment.wording.{name}": torch.zeros(shape) for name, shape in shapes.items()},
        "alignment.wording.lexicon.buckets": torch.tensor([0]),
        "novelty.surprises": torch.zeros(TERM_BUCKETS),
        "judges.depths": torch.tensor([FORMAT_1_WORST_PATCHES]),
        "experts.weights": torch.cat([pairing, *[unused] * 4, novelty, unused, damage]),
        "experts.excused_damage": torch.tensor(-torch.inf),
    }
