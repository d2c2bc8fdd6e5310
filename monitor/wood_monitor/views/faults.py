"""From a frame's measures to what is wrong with it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from wood_monitor.messages import Diagnosis, Direction, OodReason, PictureCause, Region
from wood_monitor.views.comparison import Comparison, Hidden, Wear, is_featureless
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import Picture
from wood_monitor.views.registration import Registration

WEAR_FLOORS = {"blur": LIMITS.blur_floor, "dirt": LIMITS.dirt_floor, "damage": LIMITS.damage_floor}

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
    "defocused": Cause("focus", "noisy", "The picture is out of focus."),
    "dirty": Cause("dirt", "noisy", "The lens is dirty."),
    "damaged": Cause("dirt", "noisy", "The whole picture looks degraded, as by haze or noise."),
}


class UsualMeasures(BaseModel):
    """The latest values of each measure, from frames with no fault."""

    values: dict[str, list[float]] = {}
    noted_s: float | None = None

    def add(self, compared: Comparison, cosine: float | None, now_s: float) -> None:
        """Add the measures of a picture and of its note's cosine, unless it is too soon, and keep only the latest."""
        if self.noted_s is not None and now_s - self.noted_s < LIMITS.usual_interval_s:
            return
        self.noted_s = now_s
        measures = {name: getattr(compared.wear, name) for name in WEAR_FLOORS}
        measures |= {"in_place": compared.place.in_place, "shifted": compared.place.shifted}
        measures |= {} if cosine is None else {"cosine": cosine}
        for name, value in measures.items():
            self.values[name] = [*self.values.get(name, []), round(value, 3)][-LIMITS.usual_count :]

    def quantile(self, name: str, share: float, default: float) -> float:
        values = sorted(self.values.get(name, []))
        return values[int(share * len(values))] if values else default

    def wear_limit(self, name: str) -> float:
        """The source's limit for `blur`, `dirt` or `damage`: above its usual values, and 1 to 2 times the floor."""
        floor = WEAR_FLOORS[name]
        return min(max(self.quantile(name, LIMITS.usual_high_quantile, 0) + floor / 2, floor), 2 * floor)


class Check(NamedTuple):
    """One thing that may be wrong. `ratio` is above 1 if it is."""

    cause: PictureCause
    ratio: float
    direction: Direction | None = None
    region: Region | None = None

    @property
    def margin(self) -> float:
        """The ratio on the scale of a score, which is above 0 for a fault."""
        return LIMITS.margin_scale * (min(max(self.ratio, 0), LIMITS.max_ratio) - 1)

    def diagnosis(self) -> Diagnosis:
        summary = CAUSES[self.cause].summary
        if self.direction:
            summary = f"The camera has been turned {self.direction}."
        elif self.region:
            summary = f"The lens is dirty {_place_of(self.region)} of the picture."
        return Diagnosis(cause=self.cause, summary=summary, direction=self.direction, region=self.region)


def gross_checks(compared: Comparison, usual: UsualMeasures) -> Iterator[Check]:
    """Yield the checks for a picture that is too dark, too bright, covered or moved.

    Each explains those after it, so only the first that fails counts.
    """
    yield Check("too_dark", compared.darker / (LIMITS.darker_and_black if compared.is_black else LIMITS.darker))
    yield Check("too_bright", compared.glare / LIMITS.glare_share)
    moved = _moved(compared, usual)
    hidden = max(_hidden_ratio(compared.hidden), _hidden_ratio(compared.anchored_hidden) / LIMITS.leniency)
    # Another view also lacks the old detail, but has its own. What lies on the lens is blank or out of focus.
    if moved.ratio > 1:
        hidden = min(hidden, compared.blankness / LIMITS.blank_share)
    elif compared.similarity < LIMITS.least_similarity:
        hidden = min(hidden, max(compared.blankness / LIMITS.blank_share, compared.softness / LIMITS.softness))
    yield Check(_veil(compared), hidden)
    yield moved
    if not compared.is_featureless:
        yield Check("moved", 2 - compared.similarity / LIMITS.least_similarity)


def blank_check(picture: Picture) -> Check | None:
    """With no key frame to compare with, only a picture that shows nothing at all is known to be faulty."""
    if not is_featureless(picture):
        return None
    return Check("too_dark" if picture.thumbnail.mean() < LIMITS.black_level else "covered", LIMITS.max_ratio)


def wear_checks(compared: Comparison, usual: UsualMeasures, tolerance: float, is_first_day: bool) -> Iterator[Check]:
    """Yield the checks for blur, dirt and other damage. As in `gross_checks`, the first that fails counts.

    On the first day, only blur is checked in a new light: the patch classifiers say little about a light that they meet
    for the first time.
    """
    is_new_light = compared.light_gap > LIMITS.same_light
    wears: list[tuple[Wear, float]] = [(compared.wear, LIMITS.leniency if is_new_light else 1)]
    if compared.anchored_wear:
        wears.append((compared.anchored_wear, LIMITS.leniency))

    def worst(name: str) -> tuple[float, Region | None]:
        ratios = [
            (getattr(wear, name) / (usual.wear_limit(name) * tolerance * more), wear.spot) for wear, more in wears
        ]
        return max(ratios, key=lambda each: each[0])

    yield Check("defocused", worst("blur")[0])
    if not (is_new_light and is_first_day):
        dirt, spot = worst("dirt")
        # A cover of the scene's own colour hides no outline of a plain floor.
        yield Check(_veil(compared), min(dirt, compared.wear.smeared / LIMITS.smeared_share))
        yield Check("dirty", dirt, region=spot)
        yield Check("damaged", worst("damage")[0])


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


def _veil(compared: Comparison) -> PictureCause:
    """A strong blur takes the outlines away too, but everywhere, and leaves light and shade where they were."""
    return (
        "defocused"
        if compared.crisp < LIMITS.crisp_share and compared.layout > LIMITS.same_layout and compared.wear.blur > 0
        else "covered"
    )


def _moved(compared: Comparison, usual: UsualMeasures) -> Check:
    def lead(place: Registration, least: float) -> float:
        excess = place.shifted - place.in_place - LIMITS.shift_lead
        return min(1 + LIMITS.shift_lead_gain * excess, place.shifted / least)

    # A caption in the picture stays where it is, and can go on fitting better than the scene that has moved.
    rise = compared.place.shifted - usual.quantile("shifted", LIMITS.usual_high_quantile, 1)
    fall = 1 - compared.place.in_place / max(usual.quantile("in_place", 0.5, 1), LIMITS.least_similarity)
    ratio, place = max(
        (lead(compared.place, LIMITS.shifted), compared.place),
        (lead(compared.anchored_place, LIMITS.shifted_from_anchors), compared.anchored_place),
        (min(rise / LIMITS.shifted, fall / LIMITS.in_place_fall_share), compared.place),
    )
    if abs(place.right) >= abs(place.down):
        return Check("moved", ratio, "right" if place.right > 0 else "left")
    return Check("moved", ratio, "down" if place.down > 0 else "up")


def _place_of(region: Region) -> str:
    row = ("top", "", "bottom")[int(1.5 * (region.top + region.bottom))]
    column = ("left", "", "right")[int(1.5 * (region.left + region.right))]
    return f"at the {row} {column}".replace("  ", " ").strip() if row or column else "in the middle"
