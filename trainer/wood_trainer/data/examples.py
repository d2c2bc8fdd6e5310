"""Manifest rows to the vectors that the heads train on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wood_monitor.data.manifest import Row
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.factors.damage import ImageFeatures, PatchClassifiers, image_features_of
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.model.inputs.texts import normalise_text
from wood_monitor.terminal import in_batches
from wood_trainer.corruptions.damage import PAPER_FAULTS, damage
from wood_trainer.data.links import Links, first_of_each, number


@dataclass(frozen=True)
class Examples:
    """N encoded pairs, whose properties each give one row for each pair.

    Each distinct image and text is stored once, at its id in `links`, and subsets share the store.
    """

    image_features: ImageFeatures
    text_vectors: Tensor
    text_terms: Tensor
    damaged_vectors: Tensor
    damaged_image_ids: Tensor  # The images for which `damaged_vectors` means something.
    links: Links

    @property
    def images(self) -> Tensor:
        return self.image_features.vectors[self.links.image_ids]

    @property
    def textures(self) -> Tensor:
        return self.image_features.textures[self.links.image_ids]

    @property
    def heat(self) -> Tensor:
        """(N, GROUPS, HALVES, P) each patch classifier's log-odds that each patch is damaged."""
        return self.image_features.heat[self.links.image_ids]

    @property
    def texts(self) -> Tensor:
        return self.text_vectors[self.links.text_ids]

    @property
    def terms(self) -> Tensor:
        return self.text_terms[self.links.text_ids]

    @property
    def damaged_images(self) -> Tensor:
        """(N, D) the vector of each image's damaged copy, valid only where `has_damaged_copy`."""
        return self.damaged_vectors[self.links.image_ids]

    @property
    def has_damaged_copy(self) -> Tensor:
        return torch.isin(self.links.image_ids, self.damaged_image_ids)

    def one_for_each_image(self) -> Self:
        """The subset with the first pair of each distinct image."""
        return self[first_of_each(self.links.image_ids)]

    def one_for_each_text(self) -> Self:
        """The subset with the first pair of each distinct text."""
        return self[first_of_each(self.links.text_ids)]

    def __len__(self) -> int:
        return len(self.links)

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, links=self.links[rows])


def encode_examples(
    rows: Sequence[Row],
    backbone: Backbone,
    encoder: CachedEncoder,
    label: str,
    patch_classifiers: PatchClassifiers | None = None,
) -> Examples:
    """Encode each distinct image and text once. None has a damaged copy yet."""
    links = Links.of(rows)
    distinct = [rows[index] for index in first_of_each(links.image_ids)]
    features = ImageFeatures.joined(
        image_features_of(encoder.images([backbone.decode_row(row) for row in batch]), patch_classifiers)
        for batch in in_batches(distinct, encoder.batch_size, f"Encoding images of the {label}")
    )
    texts = [normalise_text(rows[index].text) for index in first_of_each(links.text_ids)]
    vectors, terms = encode_texts(texts, encoder, label), backbone.find_terms(texts)
    return Examples(features, vectors, terms, features.vectors, links.image_ids[:0], links)


def with_damaged_copies(
    examples: Examples, rows: Sequence[Row], backbone: Backbone, encoder: CachedEncoder, seed: int, limit: int | None
) -> Examples:
    """Encode a copy of up to `limit` images with the paper's faults. Every family gets one before any gets two."""
    links, rng = examples.links, np.random.default_rng(seed)
    shuffled = first_of_each(links.image_ids)[rng.permutation(len(links.image_ids.unique()))]
    leaders = shuffled[first_of_each(links.family_ids[shuffled]).sort().values]
    chosen = torch.cat([leaders, shuffled[~torch.isin(shuffled, leaders)]])[:limit]

    def damaged(row: Row) -> Pixels:
        return damage(backbone.decode_row(row), rng, PAPER_FAULTS).pixels

    batches = in_batches([rows[index] for index in chosen], encoder.batch_size, "Encoding damaged copies")
    vectors = torch.zeros_like(examples.image_features.vectors)
    vectors[links.image_ids[chosen]] = torch.cat(
        [encoder.images(list(map(damaged, batch))).vectors for batch in batches]
    )
    return replace(examples, damaged_vectors=vectors, damaged_image_ids=links.image_ids[chosen])


def encode_texts(texts: Sequence[str], encoder: CachedEncoder, label: str) -> Tensor:
    """Return an (N, D) vector for each text, encoding each distinct one once. `label` is for the progress bar."""
    texts = [normalise_text(text) for text in texts]
    batches = in_batches(list(dict.fromkeys(texts)), encoder.batch_size, f"Encoding texts of the {label}")
    return torch.cat([encoder.texts(batch) for batch in batches])[number(texts)]
