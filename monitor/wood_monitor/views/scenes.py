"""What a camera has shown besides its usual view: scenes that are normal too, and those of its latest incidents."""

from collections.abc import Iterator

from pydantic import BaseModel, Field

from wood_monitor.views.hours import HOUR_S, Hours
from wood_monitor.views.keys import KeyFrames, is_novel
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import Picture
from wood_monitor.views.view_input import ViewInput

DAY_S = 86_400
# A frame is compared in full with only this many of the normal scenes.
LIKELIEST = 2


class Scene(KeyFrames):
    """It is normal while it has `reasons`: an accepted incident's id, labelled frames' positions, or a word."""

    incident: str = ""  # The one that it was remembered from.
    reasons: list[str] = Field(default=[])
    is_nightly: bool = False  # Whether it is normal only in the hours that are usually dark.
    grace_until: float = 0  # Or until then, so that a night which has just been accepted can run its course.
    began: float = 0
    seen: float = 0

    @property
    def level(self) -> float:
        """Its darkest key's."""
        return min(self.pictures[key.id].level for key in self.trusted)

    def add(self, frame: ViewInput, time: float, now_s: float) -> None:
        """Keep enough of an incident's frames to know its scene again."""
        self.seen, self.size = time, frame.size
        is_due = len(self.trusted) < LIMITS.spell_keys or now_s - self.trusted[-1].born_s >= LIMITS.follow_interval_s
        if is_due and is_novel(*self.likeness(frame.picture)):
            self.trust(frame.picture, now_s, LIMITS.spell_keys)


class Scenes(BaseModel):
    """A source's other scenes, and the hours in which it is dark."""

    kept: list[Scene] = []
    hours: Hours = Hours()

    @property
    def normal(self) -> list[Scene]:
        return [each for each in self.kept if each.reasons]

    def likeliest(self, picture: Picture) -> Iterator[Scene]:
        """The normal scenes that the picture may show."""
        likeness = [(each.likeness(picture), each) for each in self.normal]
        likeness.sort(key=lambda found: found[0][1] - found[0][0])
        return (scene for _, scene in likeness[:LIKELIEST])

    def of_incident(self, incident: str) -> Scene | None:
        return next((each for each in self.kept if each.incident == incident), None)

    def remember(self, incident: str, frame: ViewInput, time: float, now_s: float) -> Scene:
        """Take in a faulty frame."""
        if not (scene := self.of_incident(incident)):
            self.kept.append(scene := Scene(incident=incident, began=time))
        scene.add(frame, time, now_s)
        return scene

    def end(self, incident: str, has_fired: bool, dim_level: float | None) -> None:
        """An incident is over. If the view came back by itself from below `dim_level`, it may have been a night.

        That takes hours which were never watched, or a like spell on another day. Lasting is not enough.
        """
        if not (scene := self.of_incident(incident)) or scene.reasons:
            return
        if not has_fired:
            self.kept.remove(scene)
        elif dim_level is not None and _may_be_night(scene, dim_level):
            earlier = (each for each in self.kept if each is not scene and _may_be_night(each, dim_level))
            is_regular = any(
                abs((scene.began - each.began + DAY_S / 2) % DAY_S - DAY_S / 2) < HOUR_S for each in earlier
            )
            if is_regular or self.hours.usual((scene.began + scene.seen) / 2) is None:
                self._make_nightly(scene)
                scene.reasons = ["night"]
        self._trim()

    def accept(self, scene: Scene, reason: str, dim_level: float = 0) -> None:
        """Make the scene normal. Mere darkness, below `dim_level`, becomes so only at its hours."""
        is_blank = any(each.is_featureless for each in scene.pictures.values())
        if not scene.reasons and is_blank and scene.level < dim_level:
            self._make_nightly(scene)
            scene.grace_until = scene.seen + LIMITS.longest_night_s
        scene.reasons = [*(each for each in scene.reasons if each != reason), reason][-LIMITS.kept_reasons :]
        self.kept = [*(each for each in self.kept if each is not scene), scene]
        self._trim()

    def note(self, scene: KeyFrames, picture: Picture, time: float, step_s: float) -> None:
        """Count a normal picture of one of these scenes, or else of the view itself."""
        if isinstance(scene, Scene):
            scene.seen = time
            if time < scene.grace_until:
                self.hours.allow(picture.level, time, time)
        else:
            for each in self.kept:
                each.grace_until = 0
        if not isinstance(scene, Scene) or scene.is_nightly:
            self.hours.note(picture.level, time, min(step_s, LIMITS.longest_step_s))

    def undo(self, reason: str) -> None:
        """Take back one reason, or all of them for the scene of the incident with that id."""
        for scene in self.kept:
            scene.reasons = [each for each in scene.reasons if reason not in (each, scene.incident)]
        self.kept = [each for each in self.kept if each.reasons or each.incident]

    def _make_nightly(self, scene: Scene) -> None:
        scene.is_nightly = True
        self.hours.allow(scene.level, scene.began, scene.seen)

    def _trim(self) -> None:
        latest = sorted(self.kept, key=lambda each: each.seen, reverse=True)
        normal, others = ([each for each in latest if bool(each.reasons) == kind] for kind in (True, False))
        self.kept = normal[: LIMITS.kept_scenes] + others[: LIMITS.kept_spells]


def _may_be_night(scene: Scene, dim_level: float) -> bool:
    return scene.level < dim_level and LIMITS.shortest_night_s <= scene.seen - scene.began <= LIMITS.longest_night_s
