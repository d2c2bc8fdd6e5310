"""What a run of `retrain` leaves behind. Fields may be added, but never removed or redefined."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from pydantic import BaseModel
from rich import box
from rich.table import Table

from wood_monitor.model.registry import Outcome
from wood_monitor.terminal import notices
from wood_monitor.text import printable

Measure = Literal["false alarms", "AUROC", "caught"]
Rival = Literal["current", "original"]

EXIT_STATUSES: dict[Outcome, int] = {"promoted": 0, "shadowed": 0, "failed": 1, "refused": 3, "too_little_data": 4}


class Comparison(BaseModel):
    """One measure of the challenger against a rival. It `is_worse` if it loses by more than `margin` points.

    It `has_too_few_pairs` if it loses enough to matter, but no more than chance explains.
    """

    test: str
    scenario: str
    pairs: int
    measure: Measure
    rival: Rival
    rival_percent: float
    challenger_percent: float
    margin: float
    is_worse: bool
    has_too_few_pairs: bool = False

    def __str__(self) -> str:
        return (
            f"{self.test} pairs, {self.scenario}: {self.measure} {self.challenger_percent:.1f}% against "
            f"the {self.rival} model's {self.rival_percent:.1f}%"
        )


class Report(BaseModel):
    """One run's outcome and its reason, with the pairs that it used and the gate's comparisons."""

    format_version: Literal[1] = 1
    started_at: datetime
    ended_at: datetime | None = None
    outcome: Outcome = "failed"
    reason: str = ""
    current: str | None = None
    challenger: str | None = None
    pairs: dict[str, int] = {}
    left_out: dict[str, int] = {}
    comparisons: list[Comparison] = []

    def table(self) -> Table:
        """The comparisons as a table for the terminal."""
        table = Table("Pairs", "Scenario", "Measure", "Rival", "", "New", "Margin", "", box=box.SIMPLE_HEAD)
        table.collapse_padding = True
        for each in self.comparisons:
            figures = (f"{value:.1f}" for value in (each.rival_percent, each.challenger_percent, each.margin))
            mark = "WORSE" if each.is_worse else "too few" * each.has_too_few_pairs
            table.add_row(each.test, each.scenario, each.measure, each.rival, *figures, mark)
        return table


def print_counts(title: str, counts: Mapping[str, int]) -> None:
    """Print how many pairs there are of each kind, on one line."""
    listed = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    notices.print(f"{title}: {printable(listed) or 'none'}")
