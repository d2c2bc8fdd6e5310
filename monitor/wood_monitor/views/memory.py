"""One source's memory of its view: whether it has one, what it has learned, and what it makes of a frame."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

from pydantic import BaseModel

from wood_monitor.messages import Diagnosis, OodReason, PictureCause, ViewState
from wood_monitor.settings import Settings
from wood_monitor.views import faults
from wood_monitor.views.comparison import Comparison, is_featureless
from wood_monitor.views.faults import Check, FaultGroup, UsualMeasures
from wood_monitor.views.keys import KeyFrames, is_novel
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import SIDE, Map, Picture
from wood_monitor.views.registration import register, whose_view
from wood_monitor.views.view_input import ViewInput

Stage = ViewState | Literal["moving"]
Trouble = Literal["none", "rising", "open"]
Stored = Mapping[str, bytes]

STATE_FIELD, KEY_FIELD = "state", "key:"
DAY_S = 86_400


@dataclass(frozen=True)
class Finding:
    """What a view made of one frame. Margins are above 0 for a fault, and an undecided view has none."""

    state: ViewState
    margins: dict[OodReason, float] | None = None
    faults: tuple[Diagnosis, ...] = ()
    note_margin: float | None = None  # By its cosine alone. None if its note was not checked.
    is_repeat: bool | None = None
    ignored: PictureCause | None = None  # A cause that is no fault here, but hides the lesser ones.
    unchecked: tuple[FaultGroup, ...] = ()  # Faults that the serving model does not let it see.
    is_dim: bool = False  # As at night.

    @property
    def is_sound(self) -> bool:
        """Whether nothing that it found speaks against learning from the frame."""
        return not (self.faults or self.ignored or (self.note_margin or 0) > 0)


class View(BaseModel):
    """What one source usually shows: its key frames and its usual measures.

    A trial takes it from `undecided` to `moving` if it has no fixed view, or else through `learning` to `ready`.
    """

    stage: Stage = "undecided"
    side: int = 0  # Of the decoded frames. Those of another size have other detail.
    trials: int = 0
    was_fixed: bool = False  # Before a rebaseline, after which the model's seed is out of date.
    frames: int = 0  # In this stage, as are the next three.
    matches: int = 0
    strays: int = 0
    began_s: float = 0.0
    watched_s: float = 0.0
    latest_time: float | None = None
    step_s: float = 0.0
    still_tiles: list[int] = []
    keys: KeyFrames = KeyFrames()
    usual: UsualMeasures = UsualMeasures()

    @classmethod
    def unpack(cls, stored: Stored) -> Self:
        """Rebuild a view from the fields of `pack`. Raises ValueError or KeyError for any others."""
        view = cls.model_validate_json(stored[STATE_FIELD])
        view.keys.pictures = {name: Picture.unpack(stored[KEY_FIELD + name]) for name in view.keys.names()}
        return view

    def pack(self) -> dict[str, bytes]:
        """Serialise it as named fields: its state as JSON, and each key frame's picture."""
        pictures = {KEY_FIELD + name: picture.pack() for name, picture in self.keys.pictures.items()}
        return {STATE_FIELD: self.model_dump_json().encode(), **pictures}

    @property
    def is_fixed(self) -> bool:
        return self.stage in ("learning", "ready")

    @property
    def progress(self) -> float:
        """How far its learning has come, from 0 to 1."""
        return min(self.frames / LIMITS.learning_frames, (self.watched_s - self.began_s) / LIMITS.learning_s, 1)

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
        self._start("learning" if self.is_fixed else "undecided")

    def seeded(self, seed: "View", frame: ViewInput | None) -> "View":
        """This view, with what a model has learned of it.

        A seed of another view altogether takes its place if the `frame` shows that one, but never after a rebaseline.
        """
        if not (self.is_fixed and self.keys.trusted):
            return self if self.was_fixed else seed
        pictures, template = list(seed.keys.pictures.values()), self.keys.template()
        if not any(register(each, template).is_same_view for each in pictures):
            if self.was_fixed:
                return self
            if frame and register(frame.picture, seed.keys.template()).is_same_view:
                return seed
        if not self._has_detail_of(seed.side):
            return seed.model_copy(update={"was_fixed": self.was_fixed})
        for picture in pictures:
            fault = self._gross_fault(compared := self.keys.compare(picture))
            # A shifted key would make the camera look turned in both positions.
            is_elsewhere = fault and fault.cause == "moved" and (fault.direction or self.was_fixed)
            if is_novel(compared) and not is_elsewhere:
                self.keys.trust(picture, self.watched_s)
        return self

    def refined(self, fault: Diagnosis, picture: Picture, others: Mapping[str, Map]) -> Diagnosis:
        """The fault, unless the picture is the view of one of the other sources, whose templates these are."""
        own = self.keys.template() if self.keys.trusted else None
        if fault.cause not in ("moved", "covered") or (other := whose_view(picture, others, own)) is None:
            return fault
        summary = faults.CAUSES["other_view"].summary.format(other)
        return Diagnosis(cause="other_view", summary=summary, other_source=other)

    def check_frame(self, frame: ViewInput, time: float, settings: Settings, trouble: Trouble) -> Finding | None:
        """Check a frame, and learn from it. Return None if the source has no fixed view.

        `trouble` says whether an incident about the source's picture is rising or open.
        """
        self._pass_time(time)
        if self.is_fixed and self.keys.trusted and not self._has_detail_of(frame.side):
            fault = self._gross_fault(self.keys.compare(frame.picture))
            if fault or trouble != "none":  # Only a picture that looks right may be learned anew.
                found = [fault] if fault else []
                finding = _finding("ready" if self.stage == "ready" else "learning", found, found, None, None, settings)
                return replace(finding, unchecked=("focus", "dirt"))
            self._start("learning")
        self.side = frame.side
        if settings.fixed_view is True and not self.is_fixed:
            self._start("learning")
        if self.stage == "moving":
            self._await_trial()
            return None
        is_repeat = self._is_repeat(frame.tiles)
        if self.stage == "undecided":
            is_first_trial = not self.trials
            if not is_repeat:
                self._try(frame.picture)
            if not self.is_fixed:
                return Finding("undecided", is_repeat=is_repeat) if is_first_trial else None
        if self.stage == "learning":
            return self._learn(frame, is_repeat, settings, trouble)
        finding = self._check(frame, is_repeat, settings, trouble)
        return replace(finding, unchecked=("dirt",)) if frame.picture.packed_heat is None else finding

    def learn_from(self, frame: ViewInput, time: float) -> None:
        """Learn from a frame that the user has called normal."""
        self._pass_time(time)
        self.stage, self.side = "ready", frame.side
        self._take_in(frame, self.keys.compare(frame.picture) if self.keys.trusted else None)

    def _has_detail_of(self, side: int) -> bool:
        """A frame that was decoded to under SIDE pixels has less fine detail than the key frames of a larger one."""
        return min(side, SIDE) == min(self.side, SIDE)

    def _await_trial(self) -> None:
        self.frames += 1
        waited = min(self.frames / LIMITS.retrial_frames, (self.watched_s - self.began_s) / LIMITS.retrial_s)
        if self.trials < LIMITS.max_trials and waited >= 2**self.trials:
            self._start("undecided")

    def _try(self, picture: Picture) -> None:
        if is_featureless(picture):
            return
        if self.keys.trusted:
            self.frames += 1
            self.matches += register(picture, self.keys.template()).is_same_view
        if len(self.keys.trusted) < LIMITS.trial_keys:
            self.keys.trust(picture, self.watched_s)
        if self.matches >= max(LIMITS.trial_matches, LIMITS.fixed_share * self.frames):
            self._start("learning")
        elif self.frames >= (LIMITS.trial_frames if self.matches else LIMITS.trial_misses):
            self._give_up()

    def _learn(self, frame: ViewInput, is_repeat: bool, settings: Settings, trouble: Trouble) -> Finding:
        compared = self.keys.compare(frame.picture) if self.keys.trusted else None
        fault = self._gross_fault(compared) if compared else faults.blank_check(frame.picture)
        is_plain = fault and fault.cause != "moved" and self.frames >= LIMITS.rough_frames
        if fault and (is_plain or not compared or trouble == "open"):
            return _finding("learning", [fault], [fault], None, None, settings)
        self.strays = self.strays + 1 if fault else 0
        if self.strays >= LIMITS.restart_frames:
            self.trials += 1
            is_hopeless = self.trials >= LIMITS.max_trials and settings.fixed_view is not True
            self._start("moving" if is_hopeless else "learning")
        elif not is_repeat:
            self.frames += 1
            self.matches += bool(compared and compared.place.is_same_view)
            if not fault:
                self._take_in(frame, compared)
            if self.progress == 1 and (
                settings.fixed_view is True or trouble == "open" or 2 * self.matches >= self.frames
            ):
                self.stage = "ready"
            elif self.progress == 1:
                self._give_up()
        return _finding("learning", [], [], None, is_repeat, settings)

    def _check(self, frame: ViewInput, is_repeat: bool, settings: Settings, trouble: Trouble) -> Finding:
        compared, tolerance = self.keys.compare(frame.picture), settings.view_tolerance
        if trouble == "open":
            self.keys.drop_waiting()
        if gross := self._gross_fault(compared):
            self.keys.pass_a_frame(is_calm=False)
            checks = (
                [gross, faults.blur_in_another_view(compared, self.usual, tolerance)] if gross.direction else [gross]
            )
            failed = [check for check in checks if check.ratio > 1]
            # A blocked picture may stand still too, and is one fault.
            is_unblocked = gross.cause in ("moved", "defocused")
            return _finding("ready", checks, failed, None, is_repeat if is_unblocked else None, settings)

        wear = list(faults.wear_checks(compared, self.usual, tolerance, self._is_first_day))
        failed = [check for check in wear if check.ratio > 1 and check.cause not in settings.view_ignore][:1]
        cosine = None if is_repeat or any(check.cause == "covered" for check in failed) else frame.cosine
        margin = None if cosine is None else faults.note_margin(cosine, self.usual, tolerance)
        if trouble != "open" and not is_repeat and not compared.is_black:
            if not failed and trouble == "none":
                self.usual.add(compared, cosine if margin is not None and margin <= 0 else None, self.watched_s)
            if not failed and self._is_first_day and compared.light_gap > LIMITS.same_light:
                self.keys.trust(frame.picture, self.watched_s)
            else:
                is_like_anchors = max(check.ratio for check in wear) < LIMITS.renewal_wear_share
                self.keys.offer(frame.picture, compared, self.watched_s, is_like_anchors)
        self.keys.pass_a_frame(is_calm=trouble == "none" and not failed)
        passed = [check for check in (*faults.gross_checks(compared, self.usual), *wear) if check.ratio <= 1]
        finding = _finding("ready", [*passed, *failed], failed, margin, is_repeat, settings)
        return replace(finding, is_dim=-compared.brighter > LIMITS.dim_light)

    def _gross_fault(self, compared: Comparison) -> Check | None:
        fault = next((check for check in faults.gross_checks(compared, self.usual) if check.ratio > 1), None)
        is_night = compared.darker > LIMITS.same_light and not compared.is_black
        is_morning = (
            compared.brighter > LIMITS.same_light
            and compared.blankness < LIMITS.blank_share
            and compared.glare < LIMITS.glare_share
        )
        may_be_first = (
            self._is_first_day and self.step_s >= LIMITS.time_lapse_s and compared.light_gap > LIMITS.same_light
        )
        if fault and may_be_first and (is_night or is_morning):
            return fault if fault.direction or compared.is_featureless else None
        return fault

    @property
    def _is_first_day(self) -> bool:
        return self.watched_s - self.began_s < DAY_S

    def _take_in(self, frame: ViewInput, compared: Comparison | None) -> None:
        if compared:
            self.usual.add(compared, frame.cosine, self.watched_s)
        if not compared or is_novel(compared):
            self.keys.trust(frame.picture, self.watched_s)

    def _is_repeat(self, tiles: list[int]) -> bool:
        """Against the first frame of the run, since a video codec renews a still scene only bit by bit."""
        pairs = [(now, then) for now, then in zip(tiles, self.still_tiles, strict=False) if now or then]
        is_same = bool(self.still_tiles) and sum(now == then for now, then in pairs) >= LIMITS.still_share * len(pairs)
        if not is_same:
            self.still_tiles = tiles
        return is_same

    def _pass_time(self, time: float) -> None:
        self.step_s = 0 if self.latest_time is None else max(time - self.latest_time, 0)
        self.latest_time = time
        self.watched_s += min(max(self.step_s, LIMITS.shortest_step_s), LIMITS.longest_step_s)

    def _give_up(self) -> None:
        self.trials += 1
        self._start("moving")

    def _start(self, stage: Stage) -> None:
        self.stage, self.began_s, self.keys, self.usual = stage, self.watched_s, KeyFrames(), UsualMeasures()
        self.frames = self.matches = self.strays = 0
        self.still_tiles = []


def _finding(
    state: ViewState,
    checks: list[Check],
    failed: list[Check],
    note_margin: float | None,
    is_repeat: bool | None,
    settings: Settings,
) -> Finding:
    margins: dict[OodReason, float] = dict.fromkeys(("misaligned", "new_domain", "noisy"), -LIMITS.margin_scale)
    for check in checks:
        if check.cause not in settings.view_ignore:
            reason = faults.CAUSES[check.cause].reason
            margins[reason] = max(margins[reason], check.margin)
    diagnoses = tuple(check.diagnosis() for check in failed if check.cause not in settings.view_ignore)
    ignored = next((check.cause for check in failed if check.cause in settings.view_ignore), None)
    return Finding(state, margins, diagnoses, note_margin, is_repeat, ignored)
