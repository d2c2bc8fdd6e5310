"""SVG paths for a source's trend. A chart is a square, which the page stretches."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wood_monitor.sources.trends import BINS, FRAMES, Trend

WIDTH = HEIGHT = 1000


class Chart(NamedTuple):
    """The SVG paths of one chart, and the range of its vertical axis."""

    low: float
    high: float
    paths: dict[str, str]  # By CSS class.


def scores(trend: Trend) -> Chart:
    """Chart each minute's mean score and threshold as two stepped lines."""
    series = {"mean": trend.mean_scores(), "threshold": trend.thresholds()}
    known = [value for values in series.values() for value in values if not np.isnan(value)] or [0]
    low, high = math.floor(min(known) - 0.5), math.ceil(max(known) + 0.5)
    return Chart(low, high, {name: _steps((values - low) / (high - low)) for name, values in series.items()})


def flag_rate(trend: Trend) -> Chart:
    """Chart the percentage of each minute's scored frames that were flagged, as bars."""
    return Chart(0, 100, {"flagged": _bars(np.nan_to_num(trend.flag_rates()))})


def rate(trend: Trend) -> Chart:
    """Chart the number of frames in each minute, as bars."""
    counts = trend.minutes[:, FRAMES]
    return Chart(0, high := max(int(counts.max()), 1), {"passed": _bars(counts / high)})


def distribution(trend: Trend) -> Chart:
    """Chart the histogram of scores less their threshold, with the threshold in the middle."""
    high = max(int(trend.histogram.max()), 1)
    heights, is_over = trend.histogram / high, np.arange(BINS) >= BINS // 2
    cut = f"M{WIDTH // 2} 0V{HEIGHT}"
    return Chart(0, high, {"passed": _bars(heights * ~is_over), "flagged": _bars(heights * is_over), "threshold": cut})


def times(trend: Trend) -> list[str]:
    """Labels for the start, the middle and the end of the time axis, in UTC."""
    moments = (trend.start + 60 * len(trend.minutes) * share for share in (0, 0.5, 1))
    form = "%H:%M" if len(trend.minutes) <= 60 else "%d %b %H:%M"
    return [datetime.fromtimestamp(moment, UTC).strftime(form) for moment in moments]


def margins() -> list[str]:
    """Labels for the left, the middle and the right of `distribution`'s horizontal axis."""
    return [f"\N{MINUS SIGN}{BINS // 2}", "threshold", f"+{BINS // 2}"]


def _bars(heights: NDArray[np.float64]) -> str:
    step = WIDTH / len(heights)
    return "".join(
        f"M{place * step:.1f} {HEIGHT}v-{math.ceil(HEIGHT * height)}h{step:.1f}V{HEIGHT}z"
        for place, height in enumerate(heights.tolist())
        if height
    )


def _steps(heights: NDArray[np.float64]) -> str:
    """With a gap wherever nothing was scored."""
    step, values = WIDTH / len(heights), heights.tolist()
    return "".join(
        f"{'M' if math.isnan(before) else 'L'}{place * step:.1f} {HEIGHT * (1 - height):.0f}h{step:.1f}"
        for place, (before, height) in enumerate(zip([math.nan, *values], values, strict=False))
        if not math.isnan(height)
    )
