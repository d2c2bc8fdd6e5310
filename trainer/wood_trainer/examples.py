"""Manifest rows to the vectors that the heads train on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wood_monitor.errors import UnreadableError
from wood_monitor.manifest import Row
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.factors.damage import Judges, Looks, look_at
from wood_monitor.model.images import Pixels
from wood_monitor.model.texts import normalise_text
from wood_monitor.terminal import in_batches, warn
from wood_trainer.cache import CachedEncoder
from wood_trainer.damage import PAPER_FAULTS, damage
from wood_trainer.links import Links, first_of_each, number

ENCODING_BATCH = 8


@dataclass(frozen=True)
class Examples:
    """N pairs. Vectors are (N, D)."""

    looks: Looks
    texts: Tensor
    terms: Tensor  # (N, TERM_BUCKETS)
    damaged_images: Tensor
    has_damaged_copy: Tensor  # (N,) false where `damaged_images` means nothing
    links: Links

    @property
    def images(self) -> Tensor:
        return self.looks.vectors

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
    rows: Sequence[Row], backbone: Backbone, encoder: CachedEncoder, label: str, judges: Judges | None = None
) -> Examples:
    """Encode each distinct image and text once. None has a damaged copy yet."""
    links = Links.of(rows)
    distinct = [rows[index] for index in first_of_each(links.image_ids)]
    looks = Looks.joined(
        look_at(encoder.images([backbone.decode(row.read_image()) for row in batch]), judges)
        for batch in in_batches(distinct, ENCODING_BATCH, f"Encoding images of the {label}")
    )[links.image_ids]
    texts = encode_texts([row.text for row in rows], encoder, label)
    terms = backbone.find_terms([normalise_text(row.text) for row in rows])
    return Examples(looks, texts, terms, looks.vectors, torch.zeros(len(rows), dtype=torch.bool), links)


def with_damaged_copies(
    examples: Examples, rows: Sequence[Row], backbone: Backbone, encoder: CachedEncoder, seed: int, limit: int | None
) -> Examples:
    """Give up to `limit` of the images the paper's faults. One image of each family comes before any other."""
    links, rng = examples.links, np.random.default_rng(seed)
    shuffled = first_of_each(links.image_ids)[rng.permutation(len(links.image_ids.unique()))]
    leaders = shuffled[first_of_each(links.family_ids[shuffled]).sort().values]
    chosen = torch.cat([leaders, shuffled[~torch.isin(shuffled, leaders)]])[:limit]

    def damaged(row: Row) -> Pixels:
        return damage(backbone.decode(row.read_image()), rng, PAPER_FAULTS).pixels

    batches = in_batches([rows[index] for index in chosen], ENCODING_BATCH, "Encoding damaged copies")
    vectors = torch.zeros(len(shuffled), examples.images.shape[1])
    vectors[links.image_ids[chosen]] = torch.cat(
        [encoder.images(list(map(damaged, batch))).vectors for batch in batches]
    )
    has_copy = torch.isin(links.image_ids, links.image_ids[chosen])
    return replace(examples, damaged_images=vectors[links.image_ids], has_damaged_copy=has_copy)


def encode_texts(texts: Sequence[str], encoder: CachedEncoder, label: str) -> Tensor:
    texts = [normalise_text(text) for text in texts]
    batches = in_batches(list(dict.fromkeys(texts)), ENCODING_BATCH, f"Encoding texts of the {label}")
    return torch.cat([encoder.texts(batch) for batch in batches])[number(texts)]
