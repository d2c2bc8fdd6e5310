"""Manifest rows to the vectors that the heads train on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from wood_monitor.errors import UnreadableError
from wood_monitor.manifest import Row
from wood_monitor.model.backbone import Backbone, normalise_text
from wood_monitor.terminal import in_batches, warn
from wood_trainer.cache import CachedEncoder
from wood_trainer.damage import damage
from wood_trainer.links import Links, number

Item = TypeVar("Item")

ENCODING_BATCH = 8


@dataclass(frozen=True)
class Examples:
    """N pairs. Vectors are (N, D)."""

    images: Tensor
    texts: Tensor
    damaged_images: Tensor
    links: Links

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})


def readable_rows(rows: Sequence[Row], backbone: Backbone, label: str) -> list[Row]:
    """Leave out, and name, each row that cannot be used, before the slow work starts."""
    usable = []
    for row in rows:
        try:
            backbone.decode(row.read_image())
        except UnreadableError as error:
            warn(f"skipping {row.place} of the {label}: {error.detail}")
        else:
            usable.append(row)
    return usable


def encode_examples(
    rows: Sequence[Row], backbone: Backbone, encoder: CachedEncoder, label: str, damage_seed: int | None
) -> Examples:
    """Encode each distinct image and text once. Without `damage_seed`, no damaged copies are made."""
    identities = [row.image_identity() for row in rows]
    distinct_images = list(dict(zip(identities, rows, strict=True)).values())

    def clean(batch: Sequence[Row]) -> Tensor:
        return encoder.images([backbone.decode(row.read_image()) for row in batch])

    def damaged(batch: Sequence[Row]) -> Tensor:
        return encoder.images([damage(backbone.decode(row.read_image()), rng) for row in batch])

    rng = np.random.default_rng(damage_seed)
    image_ids = number(identities)
    images = _encode_all(clean, distinct_images, f"Encoding images of the {label}")
    damaged_images = images
    if damage_seed is not None:
        damaged_images = _encode_all(damaged, distinct_images, "Encoding damaged copies")
    texts = encode_texts([row.text for row in rows], encoder, label)
    return Examples(images[image_ids], texts, damaged_images[image_ids], Links.of(rows))


def encode_texts(texts: Sequence[str], encoder: CachedEncoder, label: str) -> Tensor:
    texts = [normalise_text(text) for text in texts]
    return _encode_all(encoder.texts, list(dict.fromkeys(texts)), f"Encoding texts of the {label}")[number(texts)]


def _encode_all(encode: Callable[[Sequence[Item]], Tensor], items: Sequence[Item], label: str) -> Tensor:
    return torch.cat([encode(batch) for batch in in_batches(items, ENCODING_BATCH, label)])
