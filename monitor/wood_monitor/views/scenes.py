"""What a camera has shown besides its usual view: scenes that are normal too, and those of its latest incidents."""

import math
from collections.abc import Iterator
from statistics import median

import numpy as np
from pydantic import BaseModel, Field

from wood_monitor.settings.cameras import Mask
from wood_monitor.views.hours import HOUR_S, Hours
from wood_monitor.views.keys import KeyFrames, is_novel
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import Picture
from wood_monitor.views.view_input import ViewInput

DAY_S = 86_400
# A frame is compared in full with only this many of the normal scenes.
LIKELIEST = 2
NIGHT, RECURRING = "night", "recurring"  # The reasons for scenes that it has learned by itself.


class Scene(KeyFrames):
    """It is normal while it has `reasons`: an accepted incident's id, labelled frames' positions, or its own."""

    incident: str = ""  # The one that it was remembered from.
    reasons: list[str] = Field(default=[])
    is_nightly: bool = False  # Whether it is normal only in the hours that are usually dark.
    grace_until: float = 0  # Or until then, so that a night which has just been accepted can run its course.
    is_refused: bool = False  # Someone has taken it back, so that its like is not learned as RECURRING.
    stay_s: float = 0  # How long it may be shown, if it is RECURRING.
    shown_s: float = 0  # Since the view itself was last seen clearly.
    began: float = 0
    seen: float = 0
    frames: int = 0
    strays: int = 0  # Frames in a row that were unlike all its keys.

    @property
    def level(self) -> float:
        """Its middling key's."""
        return sorted(picture.level for picture in self.pictures.values())[len(self.pictures) // 2]

    @property
    def latest(self) -> ViewInput:
        """Its latest key, as a frame."""
        return ViewInput(picture=self.pictures[self.trusted[-1].id], tiles=[], size=self.size)

    def matches(self, picture: Picture) -> bool:
        """Whether nearly every cell is as bright and as flat as in one of its keys."""

        def unlike(key: Picture) -> float:
            less, more = np.sort([picture.contrast, key.contrast], 0)
            has_other_detail = (less < LIMITS.flat_contrast) & (more > LIMITS.textured_contrast)
            return float(np.mean(has_other_detail | (np.abs(picture.shade - key.shade) > LIMITS.same_light)))

        return min(map(unlike, self._like(picture))) < LIMITS.unlike_share

    def is_normal_for(self, picture: Picture) -> bool:
        """One that only comes and goes may be a cover. So it excuses nothing else, and must go again."""
        if self.reasons == [RECURRING]:
            return self.shown_s <= self.stay_s and self.matches(picture)
        return bool(self.reasons)

    def add(self, frame: ViewInput, time: float, now_s: float) -> None:
        """Keep enough of an incident's frames to know its scene again, but nothing that only passed by."""
        (similarity, light_gap), is_young = self.likeness(frame.picture), len(self.trusted) < LIMITS.spell_keys
        is_like = light_gap < LIMITS.same_light and (similarity > LIMITS.same_scene or frame.picture.is_black)
        self.seen, self.size, self.strays = time, frame.size, 0 if is_like else self.strays + 1
        is_due = is_young or now_s - self.trusted[-1].born_s >= LIMITS.follow_interval_s
        belongs = is_like or self.frames < LIMITS.restart_frames or self.strays >= LIMITS.restart_frames
        if is_due and belongs and is_novel(similarity, light_gap):
            self.trust(frame.picture, now_s, LIMITS.spell_keys)
        self.frames += 1


class Scenes(BaseModel):
    """A source's other scenes, and the hours in which it is dark."""

    kept: list[Scene] = []
    hours: Hours = Hours()

    def normal(self, picture: Picture) -> list[Scene]:
        return [each for each in self.kept if each.is_normal_for(picture)]

    def likeliest(self, picture: Picture) -> Iterator[Scene]:
        """The normal scenes that the picture may show."""
        likeness = [(each.likeness(picture), each) for each in self.normal(picture)]
        likeness.sort(key=lambda found: found[0][1] - found[0][0])
        return (scene for _, scene in likeness[:LIKELIEST])

    def untimely(self, scene: Scene, picture: Picture, time: float) -> float:
        """How much darker the picture is than a nightly scene may be at that time."""
        usual = self.hours.usual(time)
        return 0 if scene.began <= time < scene.grace_until else math.inf if usual is None else usual - picture.level

    def of_incident(self, incident: str) -> Scene | None:
        return next((each for each in self.kept if each.incident == incident), None)

    def remember(self, incident: str, frame: ViewInput, time: float, now_s: float) -> None:
        """Take in a faulty frame."""
        if not (scene := self.of_incident(incident)):
            self.kept.append(scene := Scene(incident=incident, began=time))
        scene.add(frame, time, now_s)

    def end(self, incident: str, has_fired: bool) -> None:
        """An incident is over. Its scene can still be accepted if it had fired."""
        self.kept = [each for each in self.kept if has_fired or each.reasons or each.incident != incident]
        self._trim()

    def learn_a_night(self, scene: Scene, view: KeyFrames, dim_level: float) -> None:
        """The view has come back by itself, so that spell may have been a night. Lasting is not enough.

        The signs are hours that were never watched, and a like spell at that time on another day. One will do if the
        picture was black or still showed the view.
        """
        spells = [
            each for each in self.kept if each.level < dim_level and each.seen - each.began > LIMITS.shortest_night_s
        ]
        if LIMITS.shortest_night_s < scene.seen - scene.began < LIMITS.longest_night_s:
            gaps_s = (abs((scene.began - each.began + DAY_S / 2) % DAY_S - DAY_S / 2) for each in spells)
            signs = (
                sum(gap_s < HOUR_S for gap_s in gaps_s) > 1,
                self.hours.usual((scene.began + scene.seen) / 2) is None,
            )
            plain = [each.is_black or view.likeness(each)[0] > LIMITS.visible_view for each in scene.pictures.values()]
            if any(signs) if 2 * sum(plain) >= len(plain) else all(signs):
                self._make_nightly(scene, dim_level)
                scene.reasons = [NIGHT]

    def learn_a_recurrence(self, scene: Scene, mask: Mask) -> None:
        """The view has come back by itself. If it did so before, after the same picture, that comes and goes."""
        picture = scene.latest.picture.under(mask)
        alike = [each for each in self.kept if each is not scene and each.matches(picture)]
        stays = [each.seen - each.began for each in (scene, *alike)]
        if known := next((each for each in alike if each.reasons or each.is_refused), None):
            known.stay_s = min(LIMITS.overstay * known.stay_s, DAY_S)
        elif len(stays) >= LIMITS.recurrences:
            scene.keep(lambda key: alike[0].matches(scene.pictures[key.id].under(mask)))
            scene.reasons, scene.stay_s = [RECURRING], min(LIMITS.overstay * median(stays), DAY_S)

    def accept(self, scene: Scene, reason: str, dim_level: float) -> None:
        """Make the scene normal. Mere darkness, below `dim_level`, becomes so only at its hours."""
        is_blank = 2 * sum(each.is_featureless for each in scene.pictures.values()) >= len(scene.pictures)
        if not scene.reasons and is_blank and scene.level < dim_level:
            self._make_nightly(scene, dim_level)
            scene.grace_until = scene.seen + LIMITS.longest_night_s
        scene.is_refused = False
        scene.reasons = [*(each for each in scene.reasons if each != reason), reason][-LIMITS.kept_reasons :]
        self.kept = [*(each for each in self.kept if each is not scene), scene]
        self._trim()

    def note(self, scene: KeyFrames, picture: Picture, time: float, step_s: float, is_clear: bool = True) -> None:
        """Count a normal picture of one of these scenes, or else of the view itself. A black night is not clear."""
        if isinstance(scene, Scene):
            scene.seen, scene.shown_s = time, scene.shown_s + min(step_s, LIMITS.longest_step_s)
            if time < scene.grace_until:
                self.hours.allow(picture.level, time, time)
        else:
            for each in self.kept:
                each.grace_until, each.shown_s = 0, 0 if is_clear else each.shown_s
        self.hours.note(picture.level, time, min(step_s, LIMITS.longest_step_s))

    def undo(self, reason: str) -> None:
        """Take back one reason, or all of them for the scene of the incident with that id."""
        for scene in self.kept:
            left = [each for each in scene.reasons if reason not in (each, scene.incident)]
            scene.is_refused, scene.reasons = not left and bool(scene.reasons or scene.is_refused), left
        self.kept = [each for each in self.kept if each.reasons or each.incident]

    def _make_nightly(self, scene: Scene, dim_level: float) -> None:
        scene.is_nightly = True
        scene.keep(lambda key: scene.pictures[key.id].level < dim_level)
        self.hours.allow(scene.level, scene.began, scene.seen)

    def _trim(self) -> None:
        latest = sorted(self.kept, key=lambda each: each.seen, reverse=True)
        decided = [each for each in latest if each.reasons] + [each for each in latest if each.is_refused]
        others = [each for each in latest if not (each.reasons or each.is_refused)]
        self.kept = decided[: LIMITS.kept_scenes] + others[: LIMITS.kept_spells]
