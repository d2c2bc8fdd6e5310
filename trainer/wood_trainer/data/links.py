"""Which rows are alike, so that a text which could be an image's own is never called wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wood_monitor.data.groups import related_rows
from wood_monitor.data.manifest import Row
from wood_monitor.model.inputs.texts import normalise_text

NEAR_MISSES, MAX_CANDIDATES = 10, 1024


@dataclass(frozen=True)
class Links:
    """The ids of N rows' images, texts and so on: each is (N,), and equal where two rows share that thing.

    A family is a set of rows linked by shared images or groups, however indirectly.
    """

    image_ids: Tensor
    text_ids: Tensor
    category_ids: Tensor
    family_ids: Tensor
    camera_ids: Tensor  # 0 for a row that is no fixed camera's
    has_text: Tensor

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        """Number the rows' images, texts, categories and families, each from 0."""
        images = [row.image_identity() for row in rows]
        return cls(
            image_ids=number(images),
            text_ids=number([normalise_text(row.text) for row in rows]),
            # A row with no category is in one of its own.
            category_ids=number([row.category or index for index, row in enumerate(rows)]),
            family_ids=number(related_rows(images, [row.group for row in rows])),
            camera_ids=torch.tensor([row.camera for row in rows]),
            has_text=torch.tensor([row.has_text for row in rows], dtype=torch.bool),
        )

    def __len__(self) -> int:
        return len(self.text_ids)

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def shuffled_families(self) -> Tensor:
        """Each row's family id, renumbered by a fixed permutation.

        Families are dealt to folds in turn. Unshuffled, cameras or categories that also take turns would each land in
        one fold.
        """
        return torch.from_numpy(np.random.default_rng(0).permutation(int(self.family_ids.max()) + 1))[self.family_ids]

    def fits(self, image_rows: Tensor, text_rows: Tensor) -> Tensor:
        """Whether each text could be that image's own. The two index tensors broadcast."""
        return self._describes(image_rows, text_rows) | (self.family_ids[image_rows] == self.family_ids[text_rows])

    def wrong_texts(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Draw a row whose text does not fit each of `rows`, and say for which of them one was found.

        Where no other family offers one, as when a group is a whole camera, it comes from another image of its own.
        A fixed camera's frames take turns to get another of its own notes, which is the harder and likelier mistake.
        """
        candidates = torch.randint(len(self), (len(rows), 32))
        merit = (~self._describes(rows[:, None], candidates)).int() + ~self.fits(rows[:, None], candidates)
        cameras = self.camera_ids[rows, None] * (rows[:, None] % 2)
        merit += 2 * (
            (cameras > 0) & (cameras == self.camera_ids[candidates]) & ~self._describes(rows[:, None], candidates)
        )
        best, column = merit.max(1)
        return candidates.gather(1, column[:, None])[:, 0], best > 0

    def near_misses(self, texts: Tensor) -> tuple[Tensor, Tensor]:
        """Like `wrong_texts` for every row, but drawn from the wrong texts most like its own, by (N, D) `texts`."""
        rows, centred = torch.arange(len(self)), texts - texts.mean(0)
        candidates = torch.randperm(len(self))[:MAX_CANDIDATES]
        likeness = (centred @ centred[candidates].T).masked_fill(self.fits(rows[:, None], candidates), -torch.inf)
        best = likeness.topk(min(NEAR_MISSES, len(candidates)))
        chosen = torch.randint(best.values.shape[1], (len(self),))
        return candidates[best.indices[rows, chosen]], best.values[rows, chosen].isfinite()

    def _describes(self, image_rows: Tensor, text_rows: Tensor) -> Tensor:
        """Whether some row pairs that image with that text, they share a category, or either has no note to go by."""
        known, asked = self._known_pairs, _pair_ids(self.image_ids[image_rows], self.text_ids[text_rows])
        is_known = known[torch.searchsorted(known, asked).clamp(max=len(known) - 1)] == asked
        is_unnoted = ~(self.has_text[image_rows] & self.has_text[text_rows])
        return is_known | is_unnoted | (self.category_ids[image_rows] == self.category_ids[text_rows])

    @cached_property
    def _known_pairs(self) -> Tensor:
        return _pair_ids(self.image_ids, self.text_ids).sort().values


def _pair_ids(image_ids: Tensor, text_ids: Tensor) -> Tensor:
    return image_ids * 2**32 + text_ids


def first_of_each(ids: Tensor) -> Tensor:
    """The first row that has each id, in the order of the ids."""
    return torch.from_numpy(np.unique(ids.numpy(), return_index=True)[1])


def number(values: Sequence[object]) -> Tensor:
    """Replace each value by the order of its first appearance."""
    numbers: dict[object, int] = {}
    return torch.tensor([numbers.setdefault(value, len(numbers)) for value in values])
