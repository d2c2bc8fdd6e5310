"""Training batches: normal pairs, some of them turned into the paper's three kinds of OOD pair."""

from typing import NamedTuple

import torch
from torch import Tensor

from wood_monitor.messages import OOD_REASONS
from wood_trainer.examples import Examples

NORMAL = -1
MISALIGNED, NEW_DOMAIN, NOISY = map(OOD_REASONS.index, ("misaligned", "new_domain", "noisy"))


class Batch(NamedTuple):
    images: Tensor  # (N, D)
    texts: Tensor  # (N, D)
    kinds: Tensor  # (N,) NORMAL, or an index into OOD_REASONS
    interchangeable: Tensor  # (N, N) true where text j also fits image i


def fits(examples: Examples, image_rows: Tensor, text_rows: Tensor) -> Tensor:
    """Whether each text could be that image's own. The two index tensors broadcast."""
    same_text, same_category, same_family = (
        ids[image_rows] == ids[text_rows] for ids in (examples.text_ids, examples.category_ids, examples.family_ids)
    )
    return same_text | same_category | same_family


def wrong_texts(examples: Examples, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Draw a row whose text does not fit each of `rows`, and say for which of them one was found."""
    candidates = torch.randint(len(examples), (len(rows), 32))
    found, column = (~fits(examples, rows[:, None], candidates)).max(1)
    return candidates.gather(1, column[:, None])[:, 0], found


def draw_batch(examples: Examples, outliers: Examples | None, size: int, ood_share: float) -> Batch:
    """Draw up to `size` pairs, and turn `ood_share` of them into each kind of fault."""
    rows = torch.randperm(len(examples))[:size]
    count = max(1, round(ood_share * len(rows)))
    noisy, misaligned, foreign = (slice(i * count, (i + 1) * count) for i in range(3))
    kinds = torch.full((len(rows),), NORMAL)

    text_rows = rows.clone()
    others, found = wrong_texts(examples, rows[misaligned])
    text_rows[misaligned] = others.where(found, rows[misaligned])
    kinds[misaligned] = torch.where(found, MISALIGNED, NORMAL)
    images, texts = examples.images[rows], examples.texts[text_rows]
    interchangeable = fits(examples, rows[:, None], text_rows[None, :])

    images[noisy] = examples.damaged_images[rows[noisy]]
    kinds[noisy] = NOISY

    if outliers is not None:
        picked = torch.randint(len(outliers), (count,))
        images[foreign] = outliers.images[picked]
        # Half keep the local text, as when a camera is knocked round and its notes carry on.
        both_foreign = torch.rand(count, 1) < 0.5
        texts[foreign] = outliers.texts[picked].where(both_foreign, texts[foreign])
        kinds[foreign] = NEW_DOMAIN
    return Batch(images, texts, kinds, interchangeable)
