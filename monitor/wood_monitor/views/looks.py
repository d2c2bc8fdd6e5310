"""One frame against each scene that it may show, with what the hour and the light allow."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from wood_monitor.settings import Settings
from wood_monitor.views import faults
from wood_monitor.views.comparison import Comparison
from wood_monitor.views.faults import Check
from wood_monitor.views.keys import ANY_SIZE, KeyFrames
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import SIDE, Picture
from wood_monitor.views.scenes import DAY_S, Scene
from wood_monitor.views.view_input import ViewInput

if TYPE_CHECKING:
    from wood_monitor.views.memory import View


class Look(NamedTuple):
    """A frame against one scene. It `is_gross` if it is too dark, too bright, covered, resized or moved."""

    scene: KeyFrames
    compared: Comparison
    checks: list[Check]
    is_gross: bool = False

    @property
    def worst(self) -> float:
        return max((check.ratio for check in self.checks), default=0)

    @property
    def has_failed(self) -> bool:
        return self.worst > 1

    @property
    def is_plainly_normal(self) -> bool:
        is_familiar = (
            self.compared.similarity > LIMITS.familiar_structure and self.compared.light_gap < LIMITS.same_exposure
        )
        return is_familiar and self.worst < LIMITS.doubt_share


def at_a_glance(view: "View", frame: ViewInput, time: float, settings: Settings) -> Look | None:
    """Against the nearest keys alone, which is half the work. None unless that leaves no doubt."""
    look = _look_at(view, view.keys, frame, time, settings, with_anchors=False)
    return look if look.is_plainly_normal else None


def closest(view: "View", frame: ViewInput, time: float, settings: Settings) -> Look:
    """Against the view's own keys, unless the frame does better in another normal scene."""
    looks = [_look_at(view, view.keys, frame, time, settings)]
    for scene in view.scenes.likeliest(looks[0].compared.picture) if looks[0].worst > LIMITS.doubt_share else ():
        look = _look_at(view, scene, frame, time, settings)
        is_recognised = look.compared.similarity > LIMITS.same_scene and not look.compared.is_blind
        if look.compared.light_gap < (LIMITS.other_light if is_recognised else LIMITS.same_light):
            looks.append(look)
    return min(looks, key=lambda look: (look.has_failed, -look.compared.similarity))


def _look_at(
    view: "View", scene: KeyFrames, frame: ViewInput, time: float, settings: Settings, with_anchors: bool = True
) -> Look:
    is_ready, picture = view.stage == "ready", frame.picture.under(settings.mask)
    compared = scene.compare(
        picture, view.usual.reach if is_ready else LIMITS.longest_reach, view.watched_s, with_anchors
    )
    untimely, dusk = _by_the_hour(view, scene, compared, time)
    sizes = None
    if is_ready and frame.size and scene.size and scene.size not in (ANY_SIZE, frame.size):
        sizes = None if "resized" in settings.view_ignore else (scene.size, frame.size)
    at_dusk = compared._replace(darker=compared.darker - dusk)
    checks = up_to_a_fault(faults.gross_checks(at_dusk, view.usual, untimely, sizes))
    if (fault := checks[-1]).ratio > 1:
        # Between two frames of a time-lapse, the first night can fall or end, and leave little of the view.
        is_night = compared.darker > LIMITS.same_light / 2 and picture.level < view.dim_level
        is_morning = compared.light_gap > LIMITS.same_light and compared.blankness < LIMITS.blank_share
        is_plain = fault.direction or fault.cause in ("too_dark", "too_bright", "resized")
        if dusk > LIMITS.darker and (is_night or is_morning) and not is_plain:
            return Look(scene, compared, [])
        if fault.direction and is_ready:
            checks.append(faults.blur_in_another_view(compared, view.usual, settings.view_tolerance))
        return Look(scene, compared, checks, is_gross=True)
    if is_ready and not compared.is_blind:
        wear = faults.wear_checks(compared, view.usual, settings.view_tolerance, view.is_first_day, view.doubt)
        # Against keys that were decoded smaller, every picture looks noisy.
        unchecked = {*settings.view_ignore, *(["damaged"] if view.side < SIDE else [])}
        checks += up_to_a_fault(check for check in wear if check.cause not in unchecked)
    return Look(scene, compared, checks)


def through_the_lens(view: "View", scene: KeyFrames, picture: Picture, time: float, settings: Settings) -> list[Check]:
    """The checks that need no fixed view, if that scene is normal. There are none where nothing can be checked."""
    known = []
    if isinstance(scene, Scene):
        is_timely = scene.is_nightly and view.scenes.untimely(scene, picture, time) < LIMITS.darker
        is_blank = is_timely or (picture.is_featureless and not scene.is_nightly)
        if is_blank and scene.likeness(picture)[1] < LIMITS.same_light:
            return []
        known = [] if scene.is_nightly else [each.under(picture.mask) for each in scene.pictures.values()]
    if view.is_fixed or view.lens.count("level") < LIMITS.rough_frames:
        # A camera may be put up at night, but no night lasts a day.
        return [faults.blank_check(picture)] if view.is_fixed or view.watched_s > DAY_S else []
    return up_to_a_fault(faults.lens_checks(picture, view.lens, known, settings.view_tolerance))


def up_to_a_fault(checks: Iterable[Check]) -> list[Check]:
    """Those that pass, and the first that fails, which explains the rest."""
    counted = []
    for check in checks:
        counted.append(check)
        if check.ratio > 1:
            break
    return counted


def _by_the_hour(view: "View", scene: KeyFrames, compared: Comparison, time: float) -> tuple[float, float]:
    """How much darker the picture is than this hour allows, and how far below every key dusk can have taken it."""
    usual, level = view.scenes.hours.usual(time), compared.picture.level
    if isinstance(scene, Scene) and (scene.is_nightly or not compared.picture.is_featureless):
        return view.scenes.untimely(scene, compared.picture, time) if scene.is_nightly else 0, 0
    if usual is not None or not view.is_first_day:
        return 0 if usual is None else usual - level, 0
    dusk = LIMITS.dusk_per_s * view.dusk_s
    return view.scenes.hours.lately() - level - dusk if compared.picture.is_black else 0, dusk
