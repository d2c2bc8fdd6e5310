"""The pairs to test on: labelled by the user, or normal ones with faults generated from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from wood_monitor.data.manifest import Row
from wood_monitor.errors import WoodError
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.terminal import warn
from wood_trainer.corruptions.damage import ALL_FAULTS, PAPER_FAULTS, damage
from wood_trainer.data.links import Links
from wood_trainer.evaluation.slips import with_a_slip

NORMAL, WRONG_WORD, WITHHELD = "normal", "wrong_word", "withheld_category"
NORMAL_LABELS = (NORMAL, "ok", "id")
GENERATED_DAMAGE = {
    "noisy": PAPER_FAULTS,
    "sensor_fault": {kind: fault for kind, fault in ALL_FAULTS.items() if kind not in PAPER_FAULTS},
}


@dataclass(frozen=True)
class Case:
    """One pair to test on.

    `scenario` is NORMAL or the name of a fault. With `damage_seed`, the image is damaged as it is read.
    """

    row: Row
    scenario: str = NORMAL
    damage_seed: int | None = None

    def reading(self, text: str) -> "Case":
        """The same case with another text."""
        return replace(self, row=replace(self.row, text=text))

    def pixels(self, backbone: Backbone) -> Pixels:
        """Decode the image, and apply its generated fault if it has one."""
        return self.damaged(backbone.decode_row(self.row))

    def damaged(self, pixels: Pixels) -> Pixels:
        if self.damage_seed is None:
            return pixels
        return damage(pixels, np.random.default_rng(self.damage_seed), GENERATED_DAMAGE[self.scenario]).pixels


def labelled_cases(rows: Sequence[Row]) -> list[Case]:
    """Make a case of each row, with its label as the scenario. A row with no label is skipped with a warning."""
    cases = []
    for row in rows:
        if label := row.label.lower():
            cases.append(Case(row, NORMAL if label in NORMAL_LABELS else label))
        else:
            warn(f"skipping {row.place} of the pairs: it has no label")
    return cases


def generated_cases(rows: Sequence[Row]) -> list[Case]:
    """Each pair as it is, with another's text, and damaged. Randomness comes from torch's global generator."""
    if not (misaligned := with_wrong_texts(rows)) and any(row.has_text for row in rows):
        warn("the texts, categories or groups vary too little to generate misaligned pairs")
    return [
        *(Case(row) for row in rows),
        *misaligned,
        *(Case(row, scenario, int(torch.randint(2**32, ()))) for scenario in GENERATED_DAMAGE for row in rows),
    ]


def with_wrong_texts(rows: Sequence[Row]) -> list[Case]:
    """Each pair with the text of another that does not fit it, where there is one."""
    others, found = Links.of(rows).wrong_texts(torch.arange(len(rows)))
    drawn = zip(rows, others.tolist(), found.tolist(), strict=True)
    return [Case(row, "misaligned").reading(rows[other].text) for row, other, is_wrong in drawn if is_wrong]


def wrong_word_cases(rows: Sequence[Row]) -> list[Case]:
    """Each pair whose text has a word with a plain contrary, with that in its place."""
    return [Case(row, WRONG_WORD).reading(text) for row in rows if (text := with_a_slip(row.text))]


def check_both_classes(cases: Sequence[Case]) -> None:
    """Raise `WoodError` unless there are both normal and faulty cases."""
    scenarios = {case.scenario for case in cases}
    remedy = "if all the pairs are normal, pass --generate"
    if NORMAL not in scenarios:
        raise WoodError(f"no readable pair has one of the normal labels, {', '.join(NORMAL_LABELS)}; {remedy}")
    if len(scenarios) == 1:
        raise WoodError(f"no readable pair is labelled as a fault; {remedy}")
