"""How a picture differs from the key frames of its source. docs/cameras.md describes each measure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import label, uniform_filter

from wood_monitor.messages import Region
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import CELLS, Map, Picture, pooled, unit
from wood_monitor.views.registration import Registration, register_with_each, similarities, template_of

BLUR_GROUP = 0


class Wear(NamedTuple):
    """What can creep in slowly. Each is about 0 for a picture like the keys."""

    blur: float  # The fall in the logarithm of fine detail, relative to coarse detail.
    dirt: float  # The rise in the log-odds of blur, in the worst spot.
    damage: float  # The rise in the log-odds of any damage, over the whole picture.
    smeared: float  # The share of the picture in which the log-odds of blur have risen by much.
    spot: Region | None


class Hidden(NamedTuple):
    """What has lost its detail, or has become a blank of another brightness."""

    area: float  # As a share of the picture.
    landmarks: float  # As a share of the view's lasting outlines. Clouds are none of those.


class Comparison(NamedTuple):
    """Every measure of one picture against its source's key frames. `anchored_*` use the anchors alone."""

    similarity: float  # Of its structure with the likeliest key's.
    light_gap: float  # To the key that is lit most alike.
    place: Registration
    anchored_place: Registration
    hidden: Hidden
    anchored_hidden: Hidden
    blankness: float  # How much more of it is flat than in the keys, wherever that is.
    softness: float  # Like `blur`, but wherever the detail is.
    crisp: float  # The share of the likeliest key's detailed cells that have kept most of their contrast.
    layout: float  # The correlation of its light and shade with that key's.
    darker: float  # The logarithm of how much, against the darkest key.
    brighter: float  # The same, against the brightest.
    glare: float  # How much more of it is white than in any key.
    is_black: bool
    is_featureless: bool
    wear: Wear
    anchored_wear: Wear | None  # None unless an anchor is lit alike.


def compare(picture: Picture, keys: Sequence[Picture], is_anchor: Sequence[bool]) -> Comparison:
    """Measure how the picture differs from the key frames, at least one of which must be an anchor."""
    cosines, gaps = similarities(picture, keys), light_gaps(picture, keys)
    order = np.argsort(gaps - cosines, kind="stable").tolist()
    near = [keys[index] for index in order[: LIMITS.nearest_keys]]
    anchors = [key for key, anchored in zip(keys, is_anchor, strict=True) if anchored]
    lit_alike = [keys[index] for index in order if is_anchor[index] and gaps[index] < LIMITS.same_light]
    near_anchors = lit_alike[: LIMITS.nearest_keys]
    place, anchored_place = register_with_each(picture, [template_of(keys), template_of(anchors)])
    return Comparison(
        similarity=float(cosines.max()),
        light_gap=float(gaps.min()),
        place=place,
        anchored_place=anchored_place,
        hidden=_hidden(picture, near),
        anchored_hidden=_hidden(picture, near_anchors) if near_anchors else Hidden(0, 0),
        blankness=picture.flat_share - max(key.flat_share for key in near),
        softness=min(key.sharpness for key in near) - picture.sharpness,
        crisp=_crisp_share(picture, near[0]),
        layout=float(np.vdot(*(unit(each.shade - each.shade.mean()) for each in (picture, near[0])))),
        darker=min(key.level for key in keys) - picture.level,
        brighter=picture.level - max(key.level for key in keys),
        glare=picture.white_share - max(key.white_share for key in keys),
        is_black=bool(picture.thumbnail.mean() < LIMITS.black_level) and is_featureless(picture),
        is_featureless=is_featureless(picture),
        wear=_wear(picture, near),
        anchored_wear=_wear(picture, near_anchors) if near_anchors else None,
    )


def light_gaps(picture: Picture, others: Sequence[Picture]) -> Map:
    """How much the logarithm of the picture's brightness differs from each of the others'.

    It is the median over the places, so that a passer-by does not count as other light.
    """
    differences = np.abs(np.stack([other.light for other in others]) - picture.light).reshape(len(others), -1)
    gaps: Map = np.sort(differences)[:, differences.shape[1] // 2]
    return gaps


def is_featureless(picture: Picture) -> bool:
    """Whether almost all of the picture is flat."""
    return picture.flat_share > LIMITS.featureless_share


def _hidden(picture: Picture, near: Sequence[Picture]) -> Hidden:
    usual = np.min([key.contrast for key in near], 0)
    lost = (usual > LIMITS.textured_contrast) & (picture.contrast < LIMITS.lost_share * usual)
    shades = np.stack([picture.shade - key.shade for key in near])
    # A change of exposure moves the whole picture, and is told by what still has detail.
    if (shown := (picture.contrast > LIMITS.flat_contrast) & (usual > LIMITS.flat_contrast)).any():
        shades -= np.median(shades[:, shown], 1)[:, None, None]
    hidden = lost | (picture.contrast < LIMITS.flat_contrast) & (np.abs(shades).min(0) > LIMITS.same_light)
    landmarks = pooled(np.square(template_of(near)), CELLS)
    return Hidden(float(hidden.mean()), float(landmarks[hidden].sum() / max(landmarks.sum(), 1e-9)))


def _crisp_share(picture: Picture, key: Picture) -> float:
    detailed = key.contrast > LIMITS.textured_contrast
    return float(np.sum(detailed & (picture.contrast > LIMITS.kept_share * key.contrast)) / max(detailed.sum(), 1))


def _wear(picture: Picture, near: Sequence[Picture]) -> Wear:
    weights = np.minimum([key.contrast for key in near], picture.contrast).clip(1e-3, LIMITS.strong_contrast) ** 2
    falls = np.stack([key.fineness for key in near]) - picture.fineness
    blur = float(np.median(np.average(falls, (1, 2), weights)))
    heat, usual = picture.heat, [key.heat for key in near if key.heat is not None]
    if heat is None or not usual:
        return Wear(blur, 0, 0, 0, None)
    rise = heat.clip(min=LIMITS.clean_log_odds) - np.max(usual, 0).clip(min=LIMITS.clean_log_odds)
    spots = uniform_filter(rise[BLUR_GROUP], 3)
    dirt, damage = float(spots[1:-1, 1:-1].max()), float(rise.mean((1, 2)).max())
    return Wear(blur, dirt, damage, float(np.mean(rise[BLUR_GROUP] > LIMITS.smeared_rise)), _around_peak(spots))


def _around_peak(values: Map) -> Region | None:
    if values.max() <= 0:
        return None
    parts: NDArray[np.int32] = label(values > values.max() / 2)[0]
    rows, columns = np.nonzero(parts == parts.flat[values.argmax()])
    edges = (np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / len(values)).round(3).tolist()
    return Region(**dict(zip(("left", "top", "right", "bottom"), edges, strict=True)))
