"""An evaluation's figures, as JSON and as terminal tables. docs/training.md describes the fields."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from rich import box
from rich.table import Table
from rich.text import Text

from wood_monitor.messages import OOD_REASONS, OodReason
from wood_monitor.terminal import warn
from wood_monitor.text import printable
from wood_trainer.data.checks import FEW_FAMILIES
from wood_trainer.data.links import Links, number
from wood_trainer.evaluation.cases import NORMAL, Case
from wood_trainer.evaluation.metrics import Mask, Separation, Values, resample, separation
from wood_trainer.evaluation.site import HEADINGS, SourceResult

MODEL = "this model"


class Scenario(BaseModel):
    """How many of one scenario's pairs the model flagged, and for which reasons."""

    pairs: int
    flagged_percent: float
    reasons: dict[OodReason, int]


class Summary(BaseModel):
    """What `evaluate` prints. `methods` is keyed by method, and then by scenario."""

    schema_version: Literal[1] = 1
    model_version: str
    threshold: float
    conclusion: str
    sources: dict[str, SourceResult]
    generated: bool
    skipped_rows: int
    scenarios: dict[str, Scenario]
    methods: dict[str, dict[str, Separation]]

    def tables(self) -> Iterator[Table | Text]:
        """Yield the conclusion, each source's figures, the model's, its reasons, and every method's."""
        yield Text(f"{printable(self.conclusion)}\n")
        table = _table("What the daemon would have done", *HEADINGS)
        for name, result in self.sources.items():
            table.add_row(Text(printable(name)), *result.cells())
        yield table
        title = f"Model {self.model_version}, in percent, with 95% intervals"
        table = _table(title, "Scenario", "Pairs", "Flagged", "AUROC", "FPR95")
        for name, scenario in self.scenarios.items():
            figures = self.methods[MODEL].get(name)
            estimates = (str(figures.auroc), str(figures.fpr95)) if figures else ()
            table.add_row(Text(printable(name)), str(scenario.pairs), f"{scenario.flagged_percent:.1f}", *estimates)
        yield table
        table = _table("Reasons given to the flagged pairs", "Scenario", *OOD_REASONS)
        for name, scenario in self.scenarios.items():
            table.add_row(Text(printable(name)), *map(str, scenario.reasons.values()))
        yield table
        for field, title in {"auroc": "AUROC: higher is better", "fpr95": "FPR95: lower is better"}.items():
            table = _table(title, "Method", *(name.replace("_", " ") for name in self.methods[MODEL]))
            for method, row in self.methods.items():
                table.add_row(method, *(f"{getattr(figures, field).value:.1f}" for figures in row.values()))
            yield table


def scenario_masks(cases: Sequence[Case]) -> dict[str, Mask]:
    """A mask over the cases for each scenario that occurs, the normal one first."""
    names = np.array([case.scenario for case in cases])
    order = dict.fromkeys([NORMAL, *OOD_REASONS, *np.unique(names).tolist()])
    return {name: names == name for name in order if name in names}


def normal_peers(cases: Sequence[Case], faulty: Mask) -> Mask:
    """The normal cases to compare the `faulty` ones with: those that they were generated from, or else all.

    Only some texts can take a wrong word, and those pairs may score unlike the rest before any word is changed.
    """
    origins = number([(case.row.place, case.row.image_identity()) for case in cases]).numpy()
    normal = np.array([case.scenario == NORMAL for case in cases])
    twins: Mask = normal & np.isin(origins, origins[faulty])
    return twins if twins.any() else normal


def measure(
    cases: Sequence[Case],
    scores: Mapping[str, Values],
    reasons: Sequence[str | None],
    threshold: float,
    seed: int,
    unpooled: Sequence[str] = (),
) -> tuple[dict[str, Scenario], dict[str, dict[str, Separation]]]:
    """Return what the model flagged in each scenario, and each method's AUROC and FPR95 on each kind of fault.

    The faults but `unpooled` are also pooled as `all_faults`, and as `paper_faults` where there are the paper's three
    and more.
    """
    masks = scenario_masks(cases)
    faults = [name for name in masks if name != NORMAL and name not in unpooled]
    if set(OOD_REASONS) < set(faults):
        masks["paper_faults"] = np.any([masks[name] for name in OOD_REASONS], axis=0)
    masks["all_faults"] = np.any([masks[name] for name in faults], axis=0)
    flagged = scores[MODEL] > threshold
    scenarios = {
        name: Scenario(
            pairs=mask.sum(),
            flagged_percent=round(100 * flagged[mask].mean(), 2),
            reasons={reason: (mask & flagged & (np.array(reasons) == reason)).sum() for reason in OOD_REASONS},
        )
        for name, mask in masks.items()
    }
    counts = resample(_drawn_together(cases), seed)
    sides = {name: (normal_peers(cases, mask), mask) for name, mask in masks.items() if name != NORMAL}
    methods = {
        method: {name: separation(values, normal, faulty, counts) for name, (normal, faulty) in sides.items()}
        for method, values in scores.items()
    }
    return scenarios, methods


def _drawn_together(cases: Sequence[Case]) -> NDArray[np.int64]:
    """With a few groups, the resamples would be nearly all alike, and the intervals far too narrow."""
    links = Links.of([case.row for case in cases])
    families, images = len(links.family_ids.unique()), len(links.image_ids.unique())
    if families >= min(FEW_FAMILIES, images):
        return links.family_ids.numpy()
    warn(f"with too few groups to resample ({families}), the intervals hold only for new images from these groups")
    return links.image_ids.numpy()


def _table(title: str, first: str, *others: str) -> Table:
    table = Table(first, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for header in others:
        table.add_column(Text(printable(header)), justify="right", overflow="fold")
    return table
