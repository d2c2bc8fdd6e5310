"""Finds fixed cameras' footage among the pairs, and cuts it into stretches of time that a split keeps whole."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from sklearn.neighbors import NearestNeighbors

from wood_monitor.data.grouping import grouped
from wood_monitor.data.groups import related_rows
from wood_monitor.data.manifest import Row
from wood_monitor.model.inputs.decoding import Decoder
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import CELLS, Map, Picture, pooled, unit
from wood_monitor.views.registration import shows, template_of

SAMPLE_SIZE = 256
MIN_FRAMES = 12
# The cosine of two frames' structures above which they may show one view.
ALIKE = 0.3
# Stretches for each camera, and in all. Fewer are longer, and so less like one another.
MIN_STRETCHES, MIN_TOTAL_STRETCHES = 4, 12
MIN_STRETCH_FRAMES = 5
# The share of a stretch that is left out at its start, so that its frames do not touch the stretch before.
GAP_SHARE = 0.1

Footage = list[list[int]]


def find_footage(rows: Sequence[Row]) -> Footage:
    """The indexes of each fixed camera's rows, in the order of time. The rows must be readable."""
    return [_in_order(rows, camera) for camera in find_cameras(rows)]


def find_cameras(rows: Sequence[Row]) -> Footage:
    """As `find_footage`, but in the rows' own order, since finding that of shuffled frames compares every two."""
    by_source = grouped(range(len(rows)), lambda index: rows[index].source)
    return [camera for indexes in by_source.values() for camera in _cameras_among(rows, indexes)]


def in_stretches(rows: Sequence[Row], footage: Footage, gap_share: float = GAP_SHARE) -> list[Row]:
    """The rows with a `group` for each stretch of footage, less those in the gaps between stretches.

    Each camera's rows follow the others, in the order of time.
    """
    if not footage:
        return list(rows)
    # Rows that share an image or a group stay together, in the stretch of the earliest.
    images = [row.image_identity() for row in rows]
    families = related_rows(images, [row.group for row in rows])
    wanted = max(MIN_STRETCHES, math.ceil(MIN_TOTAL_STRETCHES / len(footage)))
    groups, kept = dict[int, str](), []
    for camera, indexes in enumerate(footage, 1):
        parts = np.array_split(indexes, max(1, min(wanted, len(indexes) // MIN_STRETCH_FRAMES)))
        gap_size = math.ceil(gap_share * len(parts[0]))
        for number, part in enumerate(each.tolist() for each in parts):
            own = [index for index in part if families[index] not in groups]
            groups |= {families[n]: f"camera {camera} from {images[own[0]][:12]}" for n in own}
            gap = set(own[:gap_size] if number else ())
            kept += [replace(rows[n], group=groups[families[n]], camera=camera) for n in part if n not in gap]
    filmed = set(chain(*footage))
    others = [
        (row, family) for index, (row, family) in enumerate(zip(rows, families, strict=True)) if index not in filmed
    ]
    return [replace(row, group=groups.get(family, row.group), camera=0) for row, family in others] + kept


def with_neighbours_grouped(rows: Sequence[Row]) -> list[Row]:
    """Give a `group` for its stretch of time to each row that has a time, and nothing that ties it to others.

    Each of a source's usual notes has stretches of its own, or a thing that came in one batch would be held out whole.
    """
    images = {index: row.image_identity() for index, row in enumerate(rows) if row.time is not None}
    copies = Counter(images.values())
    timed = sorted((rows[n].time or 0, n) for n, image in images.items() if copies[image] == 1 and not rows[n].group)
    counts, series, result = Counter((row.source, row.text) for row in rows), defaultdict(list), list(rows)
    for _, index in timed:
        source, text = rows[index].source, rows[index].text
        series[source, text if counts[source, text] >= MIN_STRETCHES else None].append(index)
    for indexes in series.values():
        for part in np.array_split(indexes, min(len(indexes), MIN_TOTAL_STRETCHES)):
            for index in part:
                result[index] = replace(rows[index], group=f"stretch from row {part[0]}")
    return result


def share_next_to(frames: Sequence[Row], others: Sequence[Row]) -> float:
    """The share of `frames` that are more like one of `others` than like any of their own."""
    thumbnails = _thumbnails([*frames, *others])
    nearest = NearestNeighbors(n_neighbors=1).fit(thumbnails).kneighbors(return_distance=False)[: len(frames)]
    return float(np.mean(nearest >= len(frames)))


def _cameras_among(rows: Sequence[Row], indexes: list[int]) -> Footage:
    """A named source is one camera or none. Rows that name none may hold several."""
    distinct = list({rows[index].image_identity(): index for index in indexes}.values())
    if len(distinct) < MIN_FRAMES:
        return []
    sample = [_picture(rows[index]) for index in distinct[:: math.ceil(len(distinct) / SAMPLE_SIZE)]]
    templates, share = _views_in(sample)
    if rows[indexes[0]].source or (len(templates) == 1 and share >= LIMITS.fixed_share):
        return [indexes] if share >= LIMITS.fixed_share else []
    cameras = defaultdict(list)
    for index in indexes if templates else ():
        structure = _picture(rows[index]).structure
        cosines = [float(np.vdot(structure, template)) for template in templates]
        if max(cosines) > ALIKE:
            cameras[np.argmax(cosines)].append(index)
    return [camera for camera in cameras.values() if len(camera) >= MIN_FRAMES]


def _views_in(sample: Sequence[Picture]) -> tuple[list[Map], float]:
    """A template of each view that many of the pictures show, and the share that show one."""
    structures = np.stack([picture.structure.ravel() for picture in sample])
    alike, untried, templates = structures @ structures.T > ALIKE, np.ones(len(sample), bool), []
    shown = np.zeros(len(sample), bool)
    while (candidates := alike[(alike[:, untried].sum(1) * untried).argmax()] & untried).sum() >= MIN_FRAMES // 2:
        untried &= ~candidates
        total = structures[candidates].sum(0)
        members = [
            index
            for index in np.flatnonzero(~shown & (structures @ unit(total) > ALIKE / 2)).tolist()
            # A picture is left out of the template that it is compared with.
            for others in [total - candidates[index] * structures[index]]
            if shows(sample[index], unit(others).reshape(sample[index].structure.shape), may_shake=False)
        ]
        if len(members) >= MIN_FRAMES // 2:
            templates.append(template_of([sample[index] for index in members]))
            shown[members], untried[members] = True, False
        if not untried.any():
            break
    return templates, float(shown.mean())


def _in_order(rows: Sequence[Row], indexes: list[int]) -> list[int]:
    """By `time`, and then those that have none."""
    timed = sorted((index for index in indexes if rows[index].time is not None), key=lambda n: rows[n].time or 0)
    return timed + _unshuffled(rows, [index for index in indexes if rows[index].time is None])


def _unshuffled(rows: Sequence[Row], indexes: list[int]) -> list[int]:
    """As they stand, or if they were shuffled, each followed by the one most like it."""
    if len(indexes) < 3:
        return indexes
    thumbnails = _thumbnails([rows[index] for index in indexes])
    steps = np.linalg.norm(np.diff(thumbnails, axis=0), axis=1)
    jumps = np.linalg.norm(thumbnails - np.random.default_rng(0).permutation(thumbnails), axis=1)
    if steps.mean() < 0.8 * jumps.mean():
        return indexes
    order, costs = [0], np.square(thumbnails).sum(1)
    while len(order) < len(indexes):
        costs[order[-1]] = np.inf
        order.append(int((costs - 2 * (thumbnails @ thumbnails[order[-1]])).argmin()))
    return [indexes[place] for place in order]


def _thumbnails(rows: Sequence[Row]) -> Map:
    return np.stack([pooled(_picture(row).thumbnail.astype(np.float32), CELLS).ravel() for row in rows])


def _picture(row: Row) -> Picture:
    return Picture.of(Decoder().row(row).pixels)
