"""The factors as named tensors. A name is a path of fields, such as `novelty.texts.centre`."""

from collections.abc import Mapping
from typing import Any, TypeVar, get_type_hints

import torch
from torch import Tensor

Part = TypeVar("Part")

# Fields that model folders know by another name.
STORED_NAMES = {
    "patch_classifiers": "judges",
    "calibrators": "experts",
    "soft_caps": "knees",
    "by_terms": "wording",
    "tf_idf": "lexicon",
}


def to_tensors(part: Any, prefix: str = "") -> dict[str, Tensor]:
    """Flatten a dataclass of tensors and of other such dataclasses."""
    tensors = {}
    for field, kind in get_type_hints(type(part)).items():
        value, name = getattr(part, field), prefix + STORED_NAMES.get(field, field)
        if kind is Tensor:
            tensors[name] = value.clone(memory_format=torch.contiguous_format)
        else:
            tensors |= to_tensors(value, f"{name}.")
    return tensors


def from_tensors(part: type[Part], tensors: Mapping[str, Tensor], prefix: str = "") -> Part:
    """Rebuild what `to_tensors` flattened. Raises KeyError for a missing tensor."""
    fields = {}
    for field, kind in get_type_hints(part).items():
        name = prefix + STORED_NAMES.get(field, field)
        fields[field] = tensors[name] if kind is Tensor else from_tensors(kind, tensors, f"{name}.")
    return part(**fields)
