"""From a frame's measures to what is wrong with it. docs/cameras.md lists the limits."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from wood_monitor.messages import Diagnosis, Direction, NoteFit, OodReason, PictureCause, Region
from wood_monitor.views.comparison import SAME_LIGHT, Comparison, Hidden, Wear
from wood_monitor.views.registration import Registration

USUAL_COUNT = 64
# A source's own limit lies between these floors and twice as much.
WEAR_FLOORS = {"blur": 0.35, "dirt": 3.0, "damage": 1.0}
# How much more wear is allowed against the anchors, and in a light that no key has.
LENIENCY = 1.5
DARKER, DARKER_AND_BLACK, GLARE = 0.8, 0.15, 0.4
HIDDEN, HIDDEN_LANDMARKS = 0.22, 0.25
BLANK, SOFT, SMEARED = 0.15, 0.55, 0.27
CRISP, SAME_LAYOUT = 0.11, 0.65
LEAST_SIMILARITY = 0.13
SHIFT_LEAD, SHIFTED, SHIFTED_FROM_ANCHORS = 0.03, 0.13, 0.2
MISALIGNED_MARGIN = 1.5
UNRELATED_COSINE, COSINE_MARGIN = 0.03, 0.04
# A measure's margin is this much for each multiple of its limit, so that it reads like the model's own factors.
MARGIN_SCALE = 10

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

    def note(self, measures: dict[str, float]) -> None:
        """Add a value to each of these measures, and keep the latest USUAL_COUNT."""
        for name, value in measures.items():
            self.values[name] = [*self.values.get(name, []), round(value, 3)][-USUAL_COUNT:]

    def quantile(self, name: str, share: float, default: float) -> float:
        values = sorted(self.values.get(name, []))
        return values[int(share * len(values))] if values else default

    def wear_limit(self, name: str) -> float:
        """The source's limit for `blur`, `dirt` or `damage`: above its usual values, and 1 to 2 times the floor."""
        floor = WEAR_FLOORS[name]
        return min(max(self.quantile(name, 0.9, 0) + floor / 2, floor), 2 * floor)


class Check(NamedTuple):
    """One thing that may be wrong. `ratio` is above 1 if it is."""

    cause: PictureCause
    ratio: float
    direction: Direction | None = None
    region: Region | None = None

    @property
    def margin(self) -> float:
        """The ratio on the scale of a score, which is above 0 for a fault."""
        return MARGIN_SCALE * (min(max(self.ratio, 0), 3) - 1)

    def diagnosis(self) -> Diagnosis:
        summary = CAUSES[self.cause].summary
        if self.direction:
            summary = f"The camera has been turned {self.direction}."
        elif self.region:
            summary = f"The lens is dirty {_place_of(self.region)} of the picture."
        return Diagnosis(cause=self.cause, summary=summary, direction=self.direction, region=self.region)


def picture_measures(compared: Comparison) -> dict[str, float]:
    """The measures of a picture that `UsualMeasures` follows, by name."""
    wear = {name: getattr(compared.wear, name) for name in WEAR_FLOORS}
    return wear | {"in_place": compared.place.in_place, "shifted": compared.place.shifted}


def note_measures(note: NoteFit) -> dict[str, float]:
    """The measures of a note's fit that `UsualMeasures` follows, by name."""
    return {"cosine": note.cosine} | ({"misaligned": note.misaligned} if note.is_familiar else {})


def gross_checks(compared: Comparison, usual: UsualMeasures) -> Iterator[Check]:
    """Yield the checks for a picture that is too dark, too bright, covered or moved.

    Each explains those after it, so only the first that fails counts.
    """
    yield Check("too_dark", compared.darker / (DARKER_AND_BLACK if compared.is_black else DARKER))
    yield Check("too_bright", compared.glare / GLARE)
    moved = _moved(compared, usual)
    hidden = max(_hidden_ratio(compared.hidden), _hidden_ratio(compared.anchored_hidden) / LENIENCY)
    # Another view also lacks the old detail, but has its own. What lies on the lens is blank or out of focus.
    if moved.ratio > 1:
        hidden = min(hidden, compared.blankness / BLANK)
    elif compared.similarity < LEAST_SIMILARITY:
        hidden = min(hidden, max(compared.blankness / BLANK, compared.softness / SOFT))
    yield Check(_veil(compared), hidden)
    yield moved
    if not compared.is_featureless:
        yield Check("moved", 2 - compared.similarity / LEAST_SIMILARITY)


def wear_checks(compared: Comparison, usual: UsualMeasures, tolerance: float, is_first_day: bool) -> Iterator[Check]:
    """Yield the checks for blur, dirt and other damage. As in `gross_checks`, the first that fails counts.

    On the first day, only blur is checked in a new light: the patch classifiers say little about a light that they meet
    for the first time.
    """
    is_new_light = compared.light_gap > SAME_LIGHT
    wears: list[tuple[Wear, float]] = [(compared.wear, LENIENCY if is_new_light else 1)]
    if compared.anchored_wear:
        wears.append((compared.anchored_wear, LENIENCY))

    def worst(name: str) -> tuple[float, Region | None]:
        ratios = [
            (getattr(wear, name) / (usual.wear_limit(name) * tolerance * more), wear.spot) for wear, more in wears
        ]
        return max(ratios, key=lambda each: each[0])

    yield Check("defocused", worst("blur")[0])
    if not (is_new_light and is_first_day):
        dirt, spot = worst("dirt")
        # A cover of the scene's own colour hides no outline of a plain floor.
        yield Check(_veil(compared), min(dirt, compared.wear.smeared / SMEARED))
        yield Check("dirty", dirt, region=spot)
        yield Check("damaged", worst("damage")[0])


def blur_in_another_view(compared: Comparison, usual: UsualMeasures, tolerance: float) -> Check:
    """Check the focus of a camera that has moved, by its overall sharpness, since its cells no longer line up."""
    return Check("defocused", compared.softness / (usual.wear_limit("blur") * tolerance * LENIENCY))


def note_margin(note: NoteFit, usual: UsualMeasures, tolerance: float) -> float:
    """How badly a note fits its picture, by the source's usual fit. It is above 0 for a wrong note.

    The trained model takes any new wording for a wrong one. So such a note need only be about the picture at all.
    """
    if note.is_familiar:
        limit = max(0, usual.quantile("misaligned", 0.75, -np.inf) + MISALIGNED_MARGIN)
        return note.misaligned - limit - MISALIGNED_MARGIN * (tolerance - 1)
    limit = min(UNRELATED_COSINE, usual.quantile("cosine", 0.1, np.inf) - COSINE_MARGIN)
    return max(100 * (limit - COSINE_MARGIN * (tolerance - 1) - note.cosine), -MARGIN_SCALE)


def _hidden_ratio(hidden: Hidden) -> float:
    return min(hidden.area / HIDDEN, hidden.landmarks / HIDDEN_LANDMARKS)


def _veil(compared: Comparison) -> PictureCause:
    """A strong blur takes the outlines away too, but everywhere, and leaves light and shade where they were."""
    return (
        "defocused"
        if compared.crisp < CRISP and compared.layout > SAME_LAYOUT and compared.wear.blur > 0
        else "covered"
    )


def _moved(compared: Comparison, usual: UsualMeasures) -> Check:
    def lead(place: Registration, least: float) -> float:
        return min(1 + 5 * (place.shifted - place.in_place - SHIFT_LEAD), place.shifted / least)

    # A caption in the picture stays where it is, and can go on fitting better than the scene that has moved.
    rise = compared.place.shifted - usual.quantile("shifted", 0.9, 1)
    fall = 1 - compared.place.in_place / max(usual.quantile("in_place", 0.5, 1), LEAST_SIMILARITY)
    ratio, place = max(
        (lead(compared.place, SHIFTED), compared.place),
        (lead(compared.anchored_place, SHIFTED_FROM_ANCHORS), compared.anchored_place),
        (min(rise / SHIFTED, fall / 0.3), compared.place),
    )
    if abs(place.right) >= abs(place.down):
        return Check("moved", ratio, "right" if place.right > 0 else "left")
    return Check("moved", ratio, "down" if place.down > 0 else "up")


def _place_of(region: Region) -> str:
    row = ("top", "", "bottom")[int(1.5 * (region.top + region.bottom))]
    column = ("left", "", "right")[int(1.5 * (region.left + region.right))]
    return f"at the {row} {column}".replace("  ", " ").strip() if row or column else "in the middle"
