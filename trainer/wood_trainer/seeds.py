"""Each fixed camera's first memory of its view, learned from its footage."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from wood_monitor.data.manifest import Row
from wood_monitor.messages import DEFAULT_SOURCE, Scores
from wood_monitor.model.artifact import Model
from wood_monitor.model.scorer import Scorer
from wood_monitor.settings import Settings
from wood_monitor.terminal import progress
from wood_monitor.views.memory import Stored, View
from wood_monitor.views.view_input import ViewInput
from wood_trainer.data.examples import Examples

# The latest frames are checked before they are learned, as the daemon will check later ones.
TRIED_SHARE = 1 / 3
SCORED_AT_ONCE = 256


class Seeds(NamedTuple):
    """Each fixed camera's first memory of its view, by source.

    `flagged` is the share of each camera's latest frames that a memory of its earlier ones flagged.
    """

    views: dict[str, Stored]
    flagged: dict[str, float]


def seed_views(rows: Sequence[Row], examples: Examples | None, model: Model, settings: Settings) -> Seeds:
    """Learn each fixed camera's view from its frames, and measure how many of the latest would be flagged.

    Each camera's `rows` must be in the order of time. Without their `examples`, it learns from the pixels alone.
    """
    seeds = Seeds({}, {})
    cameras = _named_cameras(rows, settings)
    for source, indexes in progress(cameras.items(), len(cameras), "Learning each view") if cameras else ():
        view, trial, flags = View(), None, []
        frames = zip(indexes, _scores(model, examples, indexes), strict=True)
        for number, (index, scores) in enumerate(frames):
            row = rows[index]
            pixels = model.backbone.decode_for_view(row.read_image(), source)
            view_input = ViewInput.of(model.backbone.decode_row(row) if pixels is None else pixels, scores)
            view_input.cosine = view_input.cosine if row.has_text else None
            time = number if row.time is None else row.time
            if number >= (1 - TRIED_SHARE) * len(indexes):
                trial = trial or View.unpack(view.pack())
                finding = trial.check_frame(view_input, time, settings.of(source), "none")
                flags.append(bool(finding and (finding.faults or (finding.note_margin or 0) > 0)))
            view.learn_from(view_input, time)
        view.latest_time = None  # The stream's clock need not be the manifest's.
        seeds.views[source], seeds.flagged[source] = view.pack(), round(sum(flags) / max(len(flags), 1), 4)
    return seeds


def _named_cameras(rows: Sequence[Row], settings: Settings) -> dict[str, list[int]]:
    """Where rows that name no source show several views, none is that of the default source."""
    cameras = defaultdict(list)
    for index, row in enumerate(rows):
        if row.camera:
            cameras[row.source or DEFAULT_SOURCE, row.camera].append(index)
    views = Counter(source for source, _ in cameras)
    return {
        source: indexes
        for (source, _), indexes in cameras.items()
        if views[source] == 1 and settings.of(source).fixed_view is not False
    }


def _scores(model: Model, examples: Examples | None, indexes: Sequence[int]) -> Iterator[Scores | None]:
    if examples is None:
        yield from [None] * len(indexes)
        return
    scorer = Scorer(model)
    for part in torch.tensor(indexes).split(SCORED_AT_ONCE):
        own = examples[part]
        yield from scorer.score_encoded(own.image_features[own.links.image_ids], own.texts, own.terms, [""] * len(own))
