"""From a frame's measures to what is wrong with it."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from wood_monitor.messages import Diagnosis, Direction, OodReason, PictureCause, Region
from wood_monitor.views.comparison import Comparison, Difference, Hidden
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import Picture
from wood_monitor.views.registration import Registration
from wood_monitor.views.usual import UsualMeasures
from wood_monitor.views.view_input import Size

# A source has one incident for each of these, and each hides those after it.
FaultGroup = Literal["blocked", "view", "focus", "dirt"]


class Cause(NamedTuple):
    """What one cause of a bad picture means for incidents, for verdicts and for people."""

    group: FaultGroup
    reason: OodReason
    summary: str


CAUSES: dict[str, Cause] = {
    "covered": Cause("blocked", "noisy", "Something covers the lens."),
    "too_dark": Cause(
        "blocked", "noisy", "The picture is far darker than usual. The light has failed, or the lens is wholly covered."
    ),
    "too_bright": Cause("blocked", "noisy", "The picture is far brighter than usual."),
    "moved": Cause("view", "new_domain", "The camera no longer shows its own view."),
    "other_view": Cause("view", "new_domain", "It shows the view of {}."),
    "resized": Cause("view", "new_domain", "The picture's size has changed from {} by {} to {} by {} pixels."),
    "defocused": Cause("focus", "noisy", "The picture is out of focus."),
    "dirty": Cause("dirt", "noisy", "The lens is dirty."),
    "damaged": Cause("dirt", "noisy", "The whole picture looks degraded, as by haze or noise."),
}


class Check(NamedTuple):
    """One thing that may be wrong. `ratio` is above 1 if it is."""

    cause: PictureCause
    ratio: float
    direction: Direction | None = None
    region: Region | None = None
    summary: str = ""  # In place of its cause's.

    @property
    def margin(self) -> float:
        """The ratio on the scale of a score, which is above 0 for a fault."""
        return LIMITS.margin_scale * (min(max(self.ratio, 0), LIMITS.max_ratio) - 1)

    def diagnosis(self) -> Diagnosis:
        summary = self.summary or CAUSES[self.cause].summary
        if self.direction:
            summary = f"The camera has been turned {self.direction}."
        elif self.region:
            summary = f"The lens is dirty {_place_of(self.region)} of the picture."
        return Diagnosis(cause=self.cause, summary=summary, direction=self.direction, region=self.region)


def gross_checks(
    compared: Comparison, usual: UsualMeasures, untimely: float, sizes: tuple[Size, Size] | None
) -> Iterator[Check]:
    """Yield the checks for a picture that is too dark, too bright, covered, resized or moved.

    Each explains those after it, so only the first that fails counts. `untimely` is how much darker it is than at
    this hour, and `sizes` are the usual one and another.
    """
    picture, anchored = compared.picture, compared.anchored
    yield Check("too_dark", compared.darker / (LIMITS.darker_and_black if picture.is_black else LIMITS.darker))
    yield Check("too_dark", untimely / LIMITS.darker)
    yield Check("too_bright", compared.glare / LIMITS.glare_share)
    moved = _moved(compared, usual)
    hidden = max(
        _hidden_ratio(compared.near.hidden), _hidden_ratio(anchored.hidden) / LIMITS.wide_leniency if anchored else 0
    )
    # Another view also lacks the old detail, but has its own. What lies on the lens is blank or out of focus.
    if moved.ratio > 1 or sizes:
        hidden = min(hidden, compared.blankness / LIMITS.blank_share)
    elif compared.similarity < LIMITS.least_similarity and not compared.is_blind:
        hidden = min(hidden, max(compared.blankness / LIMITS.blank_share, compared.softness / LIMITS.softness))
    veil = _veil(compared, hidden)
    if sizes and veil.cause != "covered":
        veil = veil._replace(ratio=0)
    yield veil
    if sizes:
        yield Check("resized", LIMITS.max_ratio, summary=CAUSES["resized"].summary.format(*sizes[0], *sizes[1]))
    if not compared.is_blind:
        yield moved
    if not picture.is_featureless and (not compared.is_blind or compared.blankness < -LIMITS.blank_share):
        yield Check("moved", 2 - compared.similarity / LIMITS.least_similarity)
    if compared.light_gap < LIMITS.other_light:
        yield Check("moved", 2 - compared.likeness / LIMITS.least_likeness)


def blank_check(picture: Picture) -> Check:
    """With nothing to compare it with, only a picture that shows nothing at all is known to be faulty."""
    return Check("too_dark" if picture.is_black else "covered", LIMITS.max_ratio * picture.is_featureless)


def wear_checks(
    compared: Comparison, usual: UsualMeasures, tolerance: float, is_first_day: bool, doubt: float
) -> Iterator[Check]:
    """Yield the checks for blur, dirt and other damage. As in `gross_checks`, the first that fails counts.

    On the first day, only blur is checked in a new light, which brings its own shadows and grain. `doubt` is how near
    the last frames came to a limit.
    """
    is_new_light = compared.light_gap > LIMITS.same_light
    differences = [(compared.near, is_new_light or compared.is_dim)]
    differences += [(compared.anchored, True)] if compared.anchored else []

    def worst(name: str, count: int = 2) -> tuple[float, Difference]:
        limit, more = usual.wear_limit(name) * tolerance, LIMITS.leniency if name == "blur" else LIMITS.wide_leniency
        ratios = [(getattr(each.wear, name) / limit / (more if is_wide else 1), each) for each, is_wide in differences]
        return max(ratios[:count], key=lambda each: each[0])

    yield Check("defocused", worst("blur")[0])
    if not (is_new_light and is_first_day):
        smear, (_, hidden, wear) = worst("smear")
        if hidden.area > max(LIMITS.hidden_share, 2 * hidden.landmarks):  # Nothing has gone but clouds.
            smear = min(smear, LIMITS.doubt_share)
        # Dirt stays, and a plain thing that looks like it passes by.
        if doubt <= LIMITS.doubt_share:
            smear = max(min(smear, 1), smear / LIMITS.leniency)
        elif doubt > 1:
            smear /= LIMITS.lasting_smear
        # A cover on a plain floor hides no outline, but is far larger than dirt.
        yield _veil(compared, min(smear, max(wear.smeared / LIMITS.smeared_share, hidden.area / LIMITS.spot_share)))
        yield Check("damaged", max(worst("haze", 1)[0], worst("noise", 1)[0]))
        yield Check("dirty", smear, region=wear.spot() if smear > 1 else None)


def lens_checks(
    picture: Picture, usual: UsualMeasures, accepted: Sequence[Picture], tolerance: float
) -> Iterator[Check]:
    """Yield the checks that need no fixed view. Each limit is wider for a source whose pictures differ more."""

    def excess(name: str, sign: int, least: float) -> float:
        edge, middle = (usual.quantile(name, 0.5 + sign * share, 0) for share in (0.45, 0))
        furthest = max([sign * edge, *(sign * getattr(each, name) for each in accepted)])
        return float(sign * getattr(picture, name) - furthest) / (least + abs(edge - middle))

    yield Check("too_dark", excess("level", -1, LIMITS.darker))
    yield Check("too_bright", excess("white_share", 1, LIMITS.glare_share))
    yield Check("covered", excess("flat_share", 1, LIMITS.hidden_share))
    yield Check("defocused", excess("sharpness", -1, LIMITS.blur_floor * tolerance))


def blur_in_another_view(compared: Comparison, usual: UsualMeasures, tolerance: float) -> Check:
    """Check the focus of a camera that has moved, by its overall sharpness, since its cells no longer line up."""
    return Check("defocused", compared.softness / (usual.wear_limit("blur") * tolerance * LIMITS.leniency))


def note_margin(cosine: float, usual: UsualMeasures, tolerance: float) -> float:
    """It is above 0 for a note that is not about its picture at all, by the pretrained encoders' cosine."""
    usual_cosine = usual.quantile("cosine", LIMITS.cosine_quantile, np.inf)
    limit = min(LIMITS.unrelated_cosine, usual_cosine - LIMITS.cosine_margin)
    shortfall = limit - LIMITS.cosine_margin * (tolerance - 1) - cosine
    return max(LIMITS.cosine_scale * shortfall, -LIMITS.margin_scale)


def _hidden_ratio(hidden: Hidden) -> float:
    return min(hidden.area / LIMITS.hidden_share, hidden.landmarks / LIMITS.hidden_landmark_share)


def _veil(compared: Comparison, ratio: float) -> Check:
    """A strong blur takes the outlines away too, but everywhere, and leaves light and shade where they were."""
    wear = compared.near.wear
    if compared.crisp < LIMITS.crisp_share and compared.layout > LIMITS.same_layout and wear.blur > 0:
        return Check("defocused", ratio)
    is_in_the_scene = wear.new_detail > LIMITS.in_front_share
    return Check("covered", ratio, summary="Something large stands in front of the camera." * is_in_the_scene)


def _moved(compared: Comparison, usual: UsualMeasures) -> Check:
    def lead(place: Registration, least: float) -> tuple[float, Registration]:
        excess = place.shifted - place.in_place - LIMITS.shift_lead
        return min(1 + LIMITS.shift_lead_gain * excess, place.shifted / least), place

    # A caption in the picture stays where it is, and can go on fitting better than the scene that has moved.
    near, anchored = compared.near.place, (compared.anchored or compared.near).place
    rise = near.shifted - usual.quantile("shifted", LIMITS.usual_high_quantile, 1)
    fall = 1 - near.in_place / max(usual.quantile("in_place", 0.5, 1), LIMITS.least_similarity)
    ratio, place = max(
        lead(near, LIMITS.shifted),
        lead(anchored, LIMITS.shifted_from_anchors),
        (0 if compared.is_dim else min(rise / LIMITS.shifted, fall / LIMITS.in_place_fall_share), near),
    )
    right, down = place.turn
    if abs(right) >= abs(down):
        return Check("moved", ratio, "right" if right > 0 else "left")
    return Check("moved", ratio, "down" if down > 0 else "up")


def _place_of(region: Region) -> str:
    row = ("top", "", "bottom")[int(1.5 * (region.top + region.bottom))]
    column = ("left", "", "right")[int(1.5 * (region.left + region.right))]
    return f"at the {row} {column}".replace("  ", " ").strip() if row or column else "in the middle"
