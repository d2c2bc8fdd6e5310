"""How a picture differs from the key frames of its source."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import CELLS, Map, Picture, medians, pooled, unit
from wood_monitor.views.registration import Registration, register, similarities, template_of
from wood_monitor.views.wear import Wear, wear_of


class Hidden(NamedTuple):
    """What has lost its detail, or has become a blank of another brightness."""

    area: float  # As a share of the picture.
    landmarks: float  # As a share of the view's lasting outlines. Clouds are none of those.


class Difference(NamedTuple):
    """From a few key frames, once the picture has been lined up with them."""

    place: Registration
    hidden: Hidden
    wear: Wear


class Comparison(NamedTuple):
    """Every measure of one picture against a scene's key frames."""

    picture: Picture
    similarity: float  # Of its structure with the likeliest key's.
    likeness: float  # The same for its middling part, which no caption or frame can hold up.
    light_gap: float  # To the key that is lit most alike.
    near: Difference  # From the keys that are most like it.
    anchored: Difference | None  # From the anchors that are lit alike.
    blankness: float  # How much more of it is flat than in the keys, wherever that is.
    softness: float  # Like `blur`, but wherever the detail is.
    crisp: float  # The share of the likeliest key's detailed cells that have kept most of their contrast.
    layout: float  # The correlation of its light and shade with that key's.
    darker: float  # The logarithm of how much, against the darkest key.
    glare: float  # How much more of it is white than in any key.
    is_dim: bool  # Whether the likeliest key is much dimmer than the brightest.
    is_blind: bool  # Whether even the likeliest key shows too little to check anything by.


def compare(picture: Picture, keys: Sequence[Picture], is_anchor: Sequence[bool], reach: int, creep: int) -> Comparison:
    """The camera may have shaken by `reach` pixels, and crept `creep` further from its anchors."""
    cosines, gaps = similarities(picture, keys), light_gaps(picture, keys)
    order = np.argsort(gaps - cosines, kind="stable").tolist()
    near = [keys[index] for index in order[: LIMITS.nearest_keys] if gaps[index] < gaps[order[0]] + LIMITS.other_light]
    anchors = [keys[index] for index in order if is_anchor[index] and gaps[index] < LIMITS.anchor_light]
    difference = _difference(picture, near, reach)
    dim_level = min(max(key.level for key in keys) - LIMITS.dim_light, LIMITS.dim_level)
    bright_anchors = [keys[index] for index in order if is_anchor[index] and keys[index].level > dim_level]
    is_dim = near[0].level < dim_level
    is_apart = anchors and anchors != near and not is_dim
    return Comparison(
        picture=picture,
        similarity=max(float(cosines.max()), difference.place.in_place),
        likeness=_likeness(picture, bright_anchors, reach + creep) if bright_anchors and not is_dim else 1,
        light_gap=float(gaps.min()),
        near=difference,
        anchored=_difference(picture, anchors[: LIMITS.nearest_keys], reach + creep) if is_apart else None,
        blankness=picture.flat_share - max(key.flat_share for key in near),
        softness=min(key.sharpness for key in near) - picture.sharpness,
        crisp=_crisp_share(picture, near[0]),
        layout=float(np.vdot(*(unit(each.shade - each.shade.mean()) for each in (picture, near[0])))),
        darker=min(key.level for key in keys) - picture.level,
        glare=picture.white_share - max(key.white_share for key in keys),
        is_dim=is_dim,
        is_blind=near[0].flat_share > (LIMITS.blind_share if is_dim else LIMITS.featureless_share),
    )


def light_gaps(picture: Picture, others: Sequence[Picture]) -> Map:
    """How much the logarithm of the picture's brightness differs from each of the others'.

    It is the median over the places, so that a passer-by does not count as other light.
    """
    differences = np.abs(np.array([other.light for other in others]) - picture.light)
    gaps: Map = np.sort(differences)[:, differences.shape[1] // 2]
    return gaps


def _difference(picture: Picture, keys: Sequence[Picture], reach: int) -> Difference:
    place = register(picture, template := template_of(keys), reach)
    lined_up = picture.shifted(*place.shake)
    return Difference(place, _hidden(lined_up, keys, template), wear_of(lined_up, keys))


def _hidden(picture: Picture, near: Sequence[Picture], template: Map) -> Hidden:
    usual = np.min([key.contrast for key in near], 0)
    lost = (usual > LIMITS.textured_contrast) & (picture.contrast < LIMITS.lost_share * usual)
    shades = np.array([picture.shade - key.shade for key in near])
    # A change of exposure moves the whole picture, and is told by what still has detail.
    if (shown := (picture.contrast > LIMITS.flat_contrast) & (usual > LIMITS.flat_contrast)).any():
        shades -= medians(shades[:, shown])[:, None, None]
    hidden = lost | (picture.contrast < LIMITS.flat_contrast) & (np.abs(shades).min(0) > LIMITS.same_light)
    landmarks = pooled(np.square(template), CELLS)
    return Hidden(float(hidden[picture.shown].mean()), float(landmarks[hidden].sum() / max(landmarks.sum(), 1e-9)))


def _likeness(picture: Picture, anchors: Sequence[Picture], reach: int) -> float:
    def parts(each: Picture) -> Map:
        return each.structure[4:-4, 4:-4].reshape(4, 12, 4, 12).swapaxes(1, 2).reshape(16, -1)

    own = parts(picture.shifted(*register(picture, template_of(anchors), reach).shake))
    keys = np.array(list(map(parts, anchors)))
    lengths = np.linalg.norm(own, axis=1)
    key_lengths = np.linalg.norm(keys, axis=2)
    cosines = ((keys * own).sum(2) / (lengths * key_lengths + 1e-6)).max(0)
    is_lasting = np.linalg.norm(keys.sum(0), axis=1) > LIMITS.lasting_share * key_lengths.sum(0)
    counted = is_lasting & (lengths > lengths.max() / 2)
    return float(medians(cosines[counted])) if counted.sum() >= LIMITS.least_parts else 1


def _crisp_share(picture: Picture, key: Picture) -> float:
    detailed = key.contrast > LIMITS.textured_contrast
    return float(np.sum(detailed & (picture.contrast > LIMITS.kept_share * key.contrast)) / max(detailed.sum(), 1))
