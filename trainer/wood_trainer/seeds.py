"""Each fixed camera's first memory of its view, learned from its footage."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from wood_monitor.data.grouping import grouped
from wood_monitor.data.manifest import Row
from wood_monitor.messages import DEFAULT_SOURCE
from wood_monitor.model.inputs.brightness import Scales
from wood_monitor.model.inputs.decoding import Decoder
from wood_monitor.settings import Settings
from wood_monitor.terminal import progress
from wood_monitor.views.keys import ANY_SIZE
from wood_monitor.views.memory import Stored, View
from wood_monitor.views.view_input import ViewInput
from wood_trainer.data.examples import Examples

# The latest frames are checked before they are learned, as the daemon will check later ones.
TRIED_SHARE = 1 / 3


class Seeds(NamedTuple):
    """Each fixed camera's first memory of its view, by source.

    `flagged` is the share of each camera's latest frames that a memory of its earlier ones flagged.
    """

    views: dict[str, Stored]
    flagged: dict[str, float]


def seed_views(rows: Sequence[Row], examples: Examples | None, scales: Scales, settings: Settings) -> Seeds:
    """Learn each fixed camera's view from its frames, and measure how many of the latest would be flagged.

    Each camera's `rows` must be in the order of time. Their `examples` tell how well their notes usually fit.
    """
    seeds, cameras = Seeds({}, {}), _named_cameras(rows, settings)
    cosines = (examples.images * examples.texts).sum(1).tolist() if examples and cameras else None
    for source, indexes in progress(cameras.items(), len(cameras), "Learning each view") if cameras else ():
        view, trial, flags, time = View(), None, [], -1.0
        for number, index in enumerate(indexes):
            row = rows[index]
            pixels, _, size = Decoder(scales=scales).row(row)
            frame = ViewInput.of(pixels, size, cosines[index] if cosines and row.has_text else None)
            time = time + 1 if row.time is None else row.time
            if number >= (1 - TRIED_SHARE) * len(indexes):
                trial = trial or view.model_copy(deep=True)
                finding = trial.check_frame(frame, time, settings.of(source), "none")
                flags.append(bool(finding and (finding.faults or (finding.note_margin or 0) > 0)))
            view.learn_from(frame, time)
        # The stream need not have the manifest's clock, nor its size of frames.
        view.latest_time, view.keys.size = None, ANY_SIZE if view.keys.size == ANY_SIZE else None
        seeds.views[source], seeds.flagged[source] = view.pack(), round(sum(flags) / max(len(flags), 1), 4)
    return seeds


def _named_cameras(rows: Sequence[Row], settings: Settings) -> dict[str, list[int]]:
    """Where rows that name no source show several views, none is that of the default source."""
    filmed = [index for index, row in enumerate(rows) if row.camera]
    cameras = grouped(filmed, lambda index: (rows[index].source or DEFAULT_SOURCE, rows[index].camera))
    views = Counter(source for source, _ in cameras)
    return {
        source: indexes
        for (source, _), indexes in cameras.items()
        if views[source] == 1 and settings.of(source).fixed_view is not False
    }
