"""Finds the brightness scale of each source whose frames have more than 8 bits."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from wood_monitor.data.grouping import grouped
from wood_monitor.data.manifest import Row
from wood_monitor.messages import DEFAULT_SOURCE
from wood_monitor.model.inputs.brightness import FLAT_SHARE, Levels, Scales
from wood_monitor.model.inputs.images import levels_of
from wood_monitor.settings import Settings
from wood_monitor.settings.pictures import PixelRange
from wood_monitor.terminal import notices, warn

PROBED_FRAMES, MEASURED_FRAMES = 8, 128
ODD_FRAME_SHARE = 0.01
# Sources share one range if each one's own fills this much of it.
SHARED_RANGE_SHARE = 0.5
FLAT_FRAMES_TO_WARN = 0.1


def find_scales(rows: Sequence[Row], settings: Settings, earlier: Scales) -> Scales:
    """Each source's `pixel_range` setting, or else a range that holds its frames. The rows must be readable.

    A retrained model keeps its `earlier` scales, since the cameras' views were learned in them.
    """
    by_source = grouped(rows, lambda row: row.source or DEFAULT_SOURCE)
    deep = {source: levels for source, own in by_source.items() if (levels := _measured(own))}
    unset = {source: levels for source, levels in deep.items() if settings.of(source).pixel_range == "model"}
    found = _learned(unset) if earlier == Scales() else earlier
    default = found.default if settings.pixel_range == "model" else found.of("", settings.pixel_range).range
    ranges = {
        source: found.of(source, settings.of(source).pixel_range).range for source in (*found.sources, *by_source)
    }
    # A deep source with no range is listed too, so that retraining does not give it one.
    listed = {source: own for source, own in ranges.items() if own != default or (source in deep and not own)}
    scales = Scales(legacy=found.legacy, default=default, sources=listed)
    if not scales.legacy:
        _report(deep, scales)
    return scales


def _measured(rows: Sequence[Row]) -> list[Levels]:
    def spread(count: int) -> list[Levels]:
        return [levels for row in rows[:: math.ceil(len(rows) / count)] if (levels := levels_of(row.read_image()))]

    return spread(PROBED_FRAMES) and spread(MEASURED_FRAMES)


def _learned(deep: Mapping[str, Sequence[Levels]]) -> Scales:
    """One range where that suits all the sources, so that it also serves one that is added later."""
    ranges = {source: _range_of(levels) for source, levels in deep.items()}
    shared = _range_of(list(chain(*deep.values()))) if deep else None
    if shared and all(own and _share_shown(own, shared) >= SHARED_RANGE_SHARE for own in ranges.values()):
        return Scales(default=shared)
    return Scales(sources={source: own for source, own in ranges.items() if own})


def _range_of(frames: Sequence[Levels]) -> PixelRange | None:
    """None where the frames have no scale in common, as when they come from many kinds of scanner."""
    lows, highs, are_floats = zip(*frames, strict=True)
    low = float(np.quantile(lows, ODD_FRAME_SHARE, method="nearest"))
    high = float(np.quantile(highs, 1 - ODD_FRAME_SHARE, method="nearest"))
    if np.median([frame.span for frame in frames]) < FLAT_SHARE * (high - low):
        return None
    return Levels(low, high, any(are_floats)).usual_range()


def _share_shown(values: PixelRange, shown: PixelRange) -> float:
    """How much of the way from black to white these values cover."""
    return (min(values[1], shown[1]) - max(values[0], shown[0])) / (shown[1] - shown[0])


def _report(deep: Mapping[str, Sequence[Levels]], scales: Scales) -> None:
    for shown, names in grouped(deep, lambda source: scales.of(source).range).items():
        subject = f"deep frames of {names[0]}" + (f" and {len(names) - 1} more" if names[1:] else "")
        if shown is None:
            notices.print(f"The {subject} are scaled one by one. `pixel_range` sets one scale for them.")
            continue
        notices.print(f"The {subject} run from black at {shown[0]:g} to white at {shown[1]:g} (`pixel_range`).")
        frames = [frame for name in names for frame in deep[name]]
        flat = np.mean([_share_shown((frame.low, frame.high), shown) < FLAT_SHARE for frame in frames])
        if flat > FLAT_FRAMES_TO_WARN:
            low, high = min(frame.low for frame in frames), max(frame.high for frame in frames)
            warn(
                f"{flat:.0%} of the {subject} are nearly flat in that range, and their values run from {low:g} to "
                f"{high:g}; set `pixel_range` to the values for black and white, or to `frame`"
            )
