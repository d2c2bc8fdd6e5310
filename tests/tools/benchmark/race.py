"""Runs contestants in turn, several times over, and prints how they compare."""

import statistics

import psutil
from rich import box
from rich.console import Console
from rich.table import Table

from wood_monitor.terminal import notices

MIN_COSINE = 0.995

console = Console(width=120, markup=False, highlight=False)


def race(title, contestants, rounds, with_memory=True):
    """The first contestant is the yardstick. A ratio is always between runs of the same round.

    Memory means nothing where the contestants share a process.
    """
    runs = {name: [] for name in contestants}
    yardstick = next(iter(runs.values()))
    for number in range(rounds):
        for name, contestant in contestants.items():
            before = psutil.cpu_times()
            runs[name].append(run := contestant())
            after = psutil.cpu_times()
            stolen = (after.steal - before.steal) / (sum(after) - sum(before))  # By a virtual machine's neighbours.
            if (cosine := _least_cosine(run, yardstick[-1])) and run.must_match and cosine < MIN_COSINE:
                raise SystemExit(f"{name} gives other vectors than the yardstick: a cosine is {cosine:.4f}")
            notices.print(
                f"Round {number + 1}, {name}: {run.pairs_per_s:,.2f} pairs/s, {stolen:.0%} of the time stolen"
            )

    table = Table("", "Pairs/s", "Ratio (range)", "Peak GB", "Least cosine", title=title, box=box.MARKDOWN)
    for name, own in runs.items():
        peak, cosine = with_memory and max(run.peak_bytes for run in own), _least_cosine(own[0], yardstick[0])
        cells = ratio(own, yardstick), f"{peak / 1e9:.2f}" if peak else "", f"{cosine:.5f}" if cosine else ""
        table.add_row(name, f"{rate(own):,.2f}", *cells)
    console.print(table)
    for name, own in runs.items():
        show(name, {note: statistics.median(run.notes[note] for run in own) for note in own[0].notes})
    return runs


def rate(runs):
    return statistics.median(run.pairs_per_s for run in runs)


def ratio(runs, others):
    ratios = [run.pairs_per_s / other.pairs_per_s for run, other in zip(runs, others, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def show(subject, figures):
    for name, value in figures.items():
        console.print(f"{subject}: {value:.4g} {name}")


def _least_cosine(run, yardstick):
    if run.vectors is None or yardstick.vectors is None:
        return None
    return float((run.vectors * yardstick.vectors).sum(-1).min())
