"""One source's memory of its view: whether it has one, what it has learned, and what it makes of a frame."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import BaseModel

from wood_monitor.messages import Diagnosis, ViewState
from wood_monitor.settings import Settings
from wood_monitor.views import faults
from wood_monitor.views.comparison import Comparison
from wood_monitor.views.faults import Check
from wood_monitor.views.finding import Finding
from wood_monitor.views.keys import KeyFrames, is_novel
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.looks import Look, at_a_glance, closest, through_the_lens
from wood_monitor.views.picture import SIDE, Map, Picture
from wood_monitor.views.registration import shows, whose_view
from wood_monitor.views.scenes import DAY_S, Scene, Scenes
from wood_monitor.views.stillness import Stillness
from wood_monitor.views.usual import UsualMeasures
from wood_monitor.views.view_input import ViewInput

Stage = ViewState | Literal["moving"]
Trouble = Literal["none", "rising", "open"]
Stored = Mapping[str, bytes]

STATE_FIELD, KEY_FIELD = "state", "key:"
MAY_BE_A_SCENE = ("covered", "too_bright")  # What an empty belt, a lorry or a lamp is taken for.


class View(BaseModel):
    """What one source usually shows: its key frames, its other scenes and its usual measures.

    A trial takes it from `undecided` to `moving` if it has no fixed view, or else through `learning` to `ready`.
    """

    stage: Stage = "undecided"
    side: int = 0  # That its first keys were decoded to, once it has had a frame.
    trials: int = 0
    was_fixed: bool = False  # Before a rebaseline, after which the model's seed is out of date.
    frames: int = 0  # In this stage, as are the next three.
    matches: int = 0
    strays: int = 0
    began_s: float = 0.0
    watched_s: float = 0.0
    confirmed_s: float | None = None  # When it last passed a frame in a good light.
    latest_time: float | None = None
    step_s: float = 0.0
    dusk_s: float = 0.0  # How long the light can have changed unseen. One outage makes no time-lapse.
    doubt: float = 0.0  # How near its last frames came to a limit, as a share of it.
    glance_until_s: float = 0.0  # Until then, a plainly normal frame is not compared with the anchors.
    stillness: Stillness = Stillness()
    keys: KeyFrames = KeyFrames()
    scenes: Scenes = Scenes()
    usual: UsualMeasures = UsualMeasures()
    lens: UsualMeasures = UsualMeasures()  # While it has no fixed view.

    @classmethod
    def unpack(cls, stored: Stored) -> Self:
        """Rebuild a view from the fields of `pack`. Raises ValueError or KeyError for any others."""
        (view := cls.model_validate_json(stored[STATE_FIELD])).restore(stored)
        return view

    def pack(self) -> dict[str, bytes]:
        """Serialise it as named fields: its state as JSON, and its `arrays`."""
        return {STATE_FIELD: self.model_dump_json().encode(), **self.arrays()}

    def arrays(self) -> dict[str, bytes]:
        """Each key frame's picture, by name."""
        scenes = self.keys, *self.scenes.kept
        return {KEY_FIELD + name: picture.pack() for scene in scenes for name, picture in scene.pictures.items()}

    def restore(self, arrays: Stored) -> None:
        for scene in (self.keys, *self.scenes.kept):
            scene.pictures = {name: Picture.unpack(arrays[KEY_FIELD + name]) for name in scene.names()}

    @property
    def is_fixed(self) -> bool:
        return self.stage in ("learning", "ready")

    @property
    def progress(self) -> float:
        """How far its learning has come, from 0 to 1."""
        return min(self.frames / LIMITS.learning_frames, (self.watched_s - self.began_s) / LIMITS.learning_s, 1)

    @property
    def is_first_day(self) -> bool:
        return self.watched_s - self.began_s < DAY_S

    @property
    def dim_level(self) -> float:
        """Below this, a picture is much dimmer than the view at its brightest."""
        levels = [each.level for each in self.keys.pictures.values()] or self.lens.values.get("level")
        return max(levels) - LIMITS.dim_light if levels else LIMITS.dim_level

    @property
    def needs_pictures(self) -> bool:
        """False once its last trial has failed."""
        return self.stage != "moving" or self.trials < LIMITS.max_trials

    @property
    def may_be_fixed(self) -> bool:
        """Whether its trial is still running, and has found a frame that shows the same view as earlier ones."""
        return self.stage == "undecided" and self.matches > 0

    def relearn(self) -> None:
        """Forget the view, and keep only that there is one."""
        self.trials, self.watched_s, self.was_fixed = 0, 0.0, self.was_fixed or self.is_fixed
        self.scenes, self.lens = Scenes(), UsualMeasures()
        self._start("learning" if self.is_fixed else "undecided")

    def seeded(self, seed: "View") -> "View":
        """A model's view serves where there is none yet, but never after a rebaseline."""
        return self if self.was_fixed or self.stage == "ready" else seed.model_copy(update={"scenes": self.scenes})

    def refined(self, fault: Diagnosis, picture: Picture, others: Mapping[str, Map]) -> Diagnosis:
        """The fault, unless the picture is the view of one of the other sources, whose templates these are."""
        own = self.keys.template() if self.keys.trusted else None
        if fault.cause not in ("moved", "covered", "resized") or (other := whose_view(picture, others, own)) is None:
            return fault
        summary = faults.CAUSES["other_view"].summary.format(other)
        return Diagnosis(cause="other_view", summary=summary, other_source=other)

    def check_frame(
        self, frame: ViewInput, time: float, settings: Settings, trouble: Trouble, is_scored: bool = True
    ) -> Finding | None:
        """Check a frame, and learn from it. Return None if it shows no fixed view, and `is_scored` by a model.

        `trouble` says whether an incident about the source's picture is rising or open.
        """
        earlier_step_s = self.step_s
        self._pass_time(time)
        self.dusk_s = 0 if trouble == "open" else min(self.step_s, earlier_step_s)
        if settings.fixed_view is True and not self.is_fixed:
            self._start("learning")
        is_repeat, is_first_trial = self.stillness.is_repeat(frame.tiles), not self.trials
        if settings.fixed_view is False:
            self.stage = "moving"
        elif self.stage == "moving":
            self._await_trial()
        elif self.stage == "undecided" and not is_repeat and trouble == "none":
            self._try(frame, settings)
        if self.stage == "ready":
            finding = self._check(frame, time, is_repeat, settings, trouble)
        elif self.stage == "learning":
            finding = self._learn(frame, time, settings, trouble)
        elif not is_scored or trouble != "none":
            finding = self._check_lens(frame, time, is_repeat, settings, trouble)
        elif self.stage == "undecided" and is_first_trial:
            finding = Finding("undecided")
        else:
            return None
        # A blocked picture may stand still too, and is one fault.
        causes = [*(each.cause for each in finding.faults), *filter(None, [finding.ignored])]
        is_blocked = any(faults.CAUSES[cause].group == "blocked" for cause in causes)
        finding.is_repeat, finding.is_thrifty = None if is_blocked else is_repeat, self.stillness.is_thrifty
        return finding

    def learn_from(self, frame: ViewInput, time: float) -> None:
        """Learn from a frame of footage that is normal."""
        self._pass_time(time)
        self.stage = "ready"
        compared = self.keys.compare(frame.picture, LIMITS.longest_reach, self.watched_s) if self.keys.trusted else None
        self._take_in(frame, compared)

    def accept_frame(self, reason: str, frame: ViewInput, time: float, settings: Settings) -> None:
        """Make a frame's scene normal, unless the view itself passes it."""
        scene, checks, _ = self._examine(frame, time, settings)
        if any(check.ratio >= 1 for check in checks):  # A smear that is not plain is held at 1 until it stays.
            (scene := Scene(began=time)).add(frame, time, self.watched_s)
        if isinstance(scene, Scene):
            self.scenes.accept(scene, reason, self.dim_level)

    def passes(self, scene: Scene, settings: Settings) -> bool:
        """Whether the latest picture of an incident's scene would be normal now."""
        return _all_pass(self._examine(scene.latest, scene.seen, settings)[1])

    def learn_from_its_return(self, incident: str, fault: Diagnosis | None, settings: Settings) -> None:
        """An incident has ended with nobody's word, so its scene may be one that comes and goes."""
        if not (scene := self.scenes.of_incident(incident)) or scene.reasons:
            return
        if scene.level < self.dim_level:
            self.scenes.learn_a_night(scene, self.keys, self.dim_level)
        if fault and fault.cause in MAY_BE_A_SCENE and not scene.reasons:
            self.scenes.learn_a_recurrence(scene, settings.mask)

    def _examine(self, frame: ViewInput, time: float, settings: Settings) -> tuple[KeyFrames, list[Check], Look | None]:
        """The scene that it shows, and its checks: by the key frames if it has a view, and otherwise by the lens."""
        if self.is_fixed and self.keys.trusted:
            return (look := closest(self, frame, time, settings)).scene, look.checks, look
        scenes = [self.keys, *self.scenes.normal(picture := frame.picture.under(settings.mask))]
        found = [(scene, through_the_lens(self, scene, picture, time, settings), None) for scene in scenes]
        return min(found, key=lambda each: (not _all_pass(each[1]), bool(each[1])))

    def _await_trial(self) -> None:
        self.frames += 1
        waited = min(self.frames / LIMITS.retrial_frames, (self.watched_s - self.began_s) / LIMITS.retrial_s)
        if self.trials < LIMITS.max_trials and waited >= 2**self.trials:
            self._start("undecided")

    def _try(self, frame: ViewInput, settings: Settings) -> None:
        if (picture := frame.picture.under(settings.mask)).is_featureless:
            return
        if self.keys.trusted:
            self.frames += 1
            self.matches += shows(picture, self.keys.template(settings.mask))
        if len(self.keys.trusted) < LIMITS.trial_keys:
            self.keys.trust(frame.picture, self.watched_s)
        if self.matches >= max(LIMITS.trial_matches, LIMITS.fixed_share * self.frames):
            self._start("learning")
        elif self.frames >= (LIMITS.trial_frames if self.matches else LIMITS.trial_misses):
            self._give_up()

    def _check_lens(
        self, frame: ViewInput, time: float, is_repeat: bool, settings: Settings, trouble: Trouble
    ) -> Finding:
        state: ViewState | None = "undecided" if self.stage == "undecided" and not self.trials else None
        (scene, checks, _), picture = self._examine(frame, time, settings), frame.picture.under(settings.mask)
        finding = Finding.of(state, checks, settings) if checks else Finding(state)
        is_own = scene is self.keys
        if finding.is_sound and trouble == "none" and not (is_own and (is_repeat or picture.is_featureless)):
            self.scenes.note(scene, picture, time, self.step_s, picture.level >= self.dim_level)
            if is_own:
                self.lens.add_lens(picture, self.watched_s)
        return finding

    def _learn(self, frame: ViewInput, time: float, settings: Settings, trouble: Trouble) -> Finding:
        scene, checks, look = self._examine(frame, time, settings)
        fault = next((check for check in checks if check.ratio > 1), None)
        is_plain = fault and fault.cause != "moved" and self.frames >= LIMITS.rough_frames
        if fault and (is_plain or not look or trouble == "open"):
            return Finding.of("learning", [fault], settings)
        self.strays = self.strays + 1 if fault else 0
        if self.strays >= LIMITS.restart_frames:
            self.trials += 1
            is_hopeless = self.trials >= LIMITS.max_trials and settings.fixed_view is not True
            self._start("moving" if is_hopeless else "learning")
        elif scene is self.keys:
            is_blind = bool(look and look.compared.is_blind)
            self.frames += 1
            self.matches += (is_blind and not fault) or bool(
                look and shows(look.compared.picture, self.keys.template(settings.mask))
            )
            if not fault:
                self._take_in(frame, look.compared if look else None)
                self.scenes.note(self.keys, frame.picture.under(settings.mask), time, self.step_s)
            if self.progress == 1 and (
                settings.fixed_view is True or trouble == "open" or 2 * self.matches >= self.frames
            ):
                self.stage = "ready"
            elif self.progress == 1:
                self._give_up()
        return Finding.of("learning", [], settings)

    def _check(self, frame: ViewInput, time: float, is_repeat: bool, settings: Settings, trouble: Trouble) -> Finding:
        may_glance = self.watched_s < self.glance_until_s and trouble == "none"
        glance = at_a_glance(self, frame, time, settings) if may_glance else None
        scene, compared, checks, is_gross = look = glance or closest(self, frame, time, settings)
        if not glance:
            is_plain = scene is self.keys and look.is_plainly_normal
            self.glance_until_s = self.watched_s + LIMITS.anchor_interval_s if is_plain else 0
        finding, is_sound = Finding.of("ready", checks, settings), not look.has_failed
        is_dim, is_own = compared.picture.level < self.dim_level, scene is self.keys
        finding.is_excused = is_dim or not is_own
        if is_sound and compared.is_blind and is_dim:
            finding.ignored = "too_dark"  # A night shows neither a fault nor a repair.
        if frame.cosine is not None and not (is_gross or is_repeat or finding.ignored):
            finding.note_margin = faults.note_margin(frame.cosine, self.usual, settings.view_tolerance)
        if is_sound and trouble != "open":
            scene.note_size(frame.size)
            self.scenes.note(scene, compared.picture, time, self.step_s, not (is_dim or compared.is_blind))
        wear = look.worst
        if is_sound and not compared.is_dim:
            self.confirmed_s = self.watched_s
        if trouble == "open":
            scene.drop_waiting()
            if self.confirmed_s and not (is_sound or compared.is_dim):
                # The fault may have come in the night, and been learned at dawn.
                since_s = max(self.confirmed_s, self.watched_s - LIMITS.longest_night_s)
                scene.keep(lambda key: key.born_s <= since_s)
        elif not (is_gross or is_repeat):
            if is_sound and is_own and trouble == "none" and not compared.is_blind:
                self.usual.add(compared, frame.cosine if finding.is_sound else None, self.watched_s, bool(glance))
            is_new_light = self.is_first_day and compared.light_gap > LIMITS.same_light
            is_drifting = LIMITS.drift_share < wear or compared.light_gap > LIMITS.same_exposure / 2
            is_calm = max(wear, self.doubt) < LIMITS.doubt_share and trouble == "none"
            if is_sound and (is_new_light or (is_drifting and is_calm)):
                scene.follow(frame.picture, self.watched_s, is_new_light)
            else:
                scene.offer(frame.picture, compared, self.watched_s, wear, may_renew=not glance)
        self.doubt = round(max(min(wear, LIMITS.leniency), LIMITS.doubt_share * self.doubt), 2)
        scene.pass_a_frame(trouble == "none" and is_sound, wear > LIMITS.doubt_share)
        return finding

    def _take_in(self, frame: ViewInput, compared: Comparison | None) -> None:
        self.keys.note_size(frame.size)
        self.confirmed_s = self.watched_s
        if compared and not compared.is_blind:
            self.usual.add(compared, frame.cosine, self.watched_s)
        if not compared or is_novel(compared.similarity, compared.light_gap):
            self.keys.trust(frame.picture, self.watched_s)

    def _pass_time(self, time: float) -> None:
        self.step_s = 0 if self.latest_time is None else max(time - self.latest_time, 0)
        self.latest_time, self.side = time, self.side or SIDE
        self.watched_s += min(max(self.step_s, LIMITS.shortest_step_s), LIMITS.longest_step_s)

    def _give_up(self) -> None:
        self.trials += 1
        self._start("moving")

    def _start(self, stage: Stage) -> None:
        self.stage, self.began_s, self.keys, self.usual = stage, self.watched_s, KeyFrames(), UsualMeasures()
        self.frames = self.matches = self.strays = 0
        self.side, self.glance_until_s = SIDE, 0


def _all_pass(checks: list[Check]) -> bool:
    return all(check.ratio <= 1 for check in checks)
