"""Training batches: normal pairs, some of them turned into the paper's three kinds of OOD pair."""

from typing import NamedTuple

import torch
from torch import Tensor

from wood_monitor.messages import OOD_REASONS
from wood_trainer.data.links import Links

NORMAL = -1
MISALIGNED, NEW_DOMAIN, NOISY = map(OOD_REASONS.index, ("misaligned", "new_domain", "noisy"))


class Batch(NamedTuple):
    """A training batch as row numbers, in which outliers follow the normal pairs. A NOISY pair's image is damaged."""

    image_rows: Tensor  # (N,)
    text_rows: Tensor  # (N,)
    kinds: Tensor  # (N,) NORMAL, or an index into OOD_REASONS
    interchangeable: Tensor  # (N, N) true where text j also fits image i


def draw_batch(
    links: Links, outlier_count: int, size: int, ood_share: float, damaged_rows: Tensor | None = None
) -> Batch:
    """Draw up to `size` pairs, and turn `ood_share` of them, or at least one, into each kind of fault.

    The noisy ones come from `damaged_rows`, if only those have a damaged image.
    """
    rows = torch.randperm(len(links))[:size]
    count = max(1, round(ood_share * len(rows)))
    noisy, misaligned, foreign = (slice(i * count, (i + 1) * count) for i in range(3))
    kinds = torch.full((len(rows),), NORMAL)
    kinds[noisy] = NOISY
    if damaged_rows is not None:
        rows[noisy] = damaged_rows[torch.randint(len(damaged_rows), (count,))]

    text_rows = rows.clone()
    others, found = links.wrong_texts(rows[misaligned])
    text_rows[misaligned] = others.where(found, rows[misaligned])
    kinds[misaligned] = torch.where(found, MISALIGNED, NORMAL)
    interchangeable = links.fits(rows[:, None], text_rows[None, :])

    if outlier_count:
        rows[foreign] = len(links) + torch.randint(outlier_count, (count,))
        # Half keep the local text, as when a camera is knocked round and its notes carry on.
        text_rows[foreign] = rows[foreign].where(torch.rand(count) < 0.5, text_rows[foreign])
        kinds[foreign] = NEW_DOMAIN
    return Batch(rows, text_rows, kinds, interchangeable)
