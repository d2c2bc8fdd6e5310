"""The factors as named tensors. A name is a path of fields, such as `novelty.texts.centre`."""

from collections.abc import Mapping
from typing import Any, TypeVar, get_type_hints

import torch
from torch import Tensor

Part = TypeVar("Part")


def to_tensors(part: Any, prefix: str = "") -> dict[str, Tensor]:
    tensors = {}
    for name, kind in get_type_hints(type(part)).items():
        value = getattr(part, name)
        if kind is Tensor:
            tensors[prefix + name] = value.clone(memory_format=torch.contiguous_format)
        else:
            tensors |= to_tensors(value, f"{prefix}{name}.")
    return tensors


def from_tensors(part: type[Part], tensors: Mapping[str, Tensor], prefix: str = "") -> Part:
    fields = {
        name: tensors[prefix + name] if kind is Tensor else from_tensors(kind, tensors, f"{prefix}{name}.")
        for name, kind in get_type_hints(part).items()
    }
    return part(**fields)
