"""Older model folders' factors, as tensors of the current format that give the same scores."""

from collections.abc import Mapping

import torch
from torch import Tensor

from wood_monitor.model.inputs.texts import TERM_BUCKETS

FORMAT_1_PAIRING_FEATURES, FORMAT_1_NOVELTY_FEATURES = 12, 6
FORMAT_1_WORST_PATCHES = 4
FORMAT_4_PAIRING_FEATURES, FORMAT_4_NOVELTY_FEATURES = 16, 7
FORMAT_5_DETAIL_FEATURES, FORMAT_5_NEAR_DOMAIN_FEATURES = 7, 2


def migrated(tensors: Mapping[str, Tensor], format_version: int) -> Mapping[str, Tensor]:
    """Convert the factors' tensors to the current format. The features that are added get no weight."""
    if format_version == 1:
        tensors = _from_format_1(tensors)
    return _from_format_4(tensors) if format_version <= 4 else tensors


def _from_format_4(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Formats 2 to 4 had no features for single words, for a new category, or for distortions."""
    images, width = tensors["novelty.bank"].shape
    shapes = {
        "alignment.details.centre": (width,),
        "alignment.details.directions": (width, 1),
        "alignment.details.usual": (1,),
        "alignment.details.importance": (1,),
        "alignment.details.expected_cosine": (2, width),
        "novelty.spacings": (images,),
        "novelty.categories.centres": (1, 1),
        **{f"novelty.categories.{name}.centre": (width,) for name in ("within", "overall")},
        **{f"novelty.categories.{name}.whitening": (width, 1) for name in ("within", "overall")},
        "distortions.weights": (len(tensors["novelty.textures.centre"]), 1),
        "distortions.bias": (1,),
    }
    weights = tensors["experts.weights"]
    pairing, novelty, damage = weights.tensor_split(
        [FORMAT_4_PAIRING_FEATURES, FORMAT_4_PAIRING_FEATURES + FORMAT_4_NOVELTY_FEATURES]
    )
    details, near_domain, distortion = (
        weights.new_zeros(count, weights.shape[1])
        for count in (FORMAT_5_DETAIL_FEATURES, FORMAT_5_NEAR_DOMAIN_FEATURES, 1)
    )
    return {
        **tensors,
        **{name: torch.zeros(shape) for name, shape in shapes.items()},
        "alignment.details.buckets": torch.tensor([0]),
        "experts.weights": torch.cat([pairing, details, novelty, near_domain, damage, distortion]),
    }


def _from_format_1(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Format 1 had one feature for each group of patch classifiers, and none for the terms."""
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
