"""One source, and what each frame, command and passing moment does to it. It has no I/O, and reads no clock."""

import hashlib
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple, Self

from pydantic import AwareDatetime, BaseModel

from wood_monitor.messages import Alert, Diagnosis, Rebaseline, Verdict
from wood_monitor.model.inputs.brightness import EACH_FRAME, Scale
from wood_monitor.settings import Settings
from wood_monitor.sources import judges
from wood_monitor.sources.clock import Clock
from wood_monitor.sources.incidents import Incident, Vote
from wood_monitor.sources.judges import Judgement
from wood_monitor.sources.kinds import KINDS, PICTURE, SCORES, Signals, picture_votes
from wood_monitor.sources.learned import Learned
from wood_monitor.sources.newcomer import Newcomer
from wood_monitor.sources.observation import Observation, as_datetime
from wood_monitor.sources.threshold import STEP_SCORES, RollingThreshold
from wood_monitor.stream.join_state import Loss
from wood_monitor.views.finding import Finding
from wood_monitor.views.memory import Trouble, View
from wood_monitor.views.picture import Map
from wood_monitor.views.view_input import ViewInput

# An excess of high scores that normal traffic seldom reaches. From here on the threshold stops following.
SUSPICIOUS_EXCESS = 4
UNDO_WITHIN = timedelta(days=1)
# Nothing can mend a loss. Its incident stays open long enough to reach someone.
LOSS_OPEN_FOR = timedelta(minutes=15)
# A name that only one frame has had is more likely a slip than a camera, so it is not missed, and not kept for long.
ONE_FRAME_KEPT_DAYS = 2
STATE_PART, BEFORE_PART = "state", "before/"

Action = Literal["rebaseline", "undo", "retire", "silence", "accept", "undo_accept", "offline"]
Templates = Callable[[], Mapping[str, Map]]


class Silence(BaseModel):
    """When a source's silence ends, and the operator's reason for it."""

    until: datetime
    why: str

    def __str__(self) -> str:
        return f"until {self.until:%Y-%m-%d %H:%M} UTC" + (f" ({self.why})" if self.why else "")


class Command(BaseModel, ser_json_bytes="base64"):
    """An operator's decision about a source. To `silence` it with no `until` ends its silence.

    What is accepted is its `subject`: an incident's id, or the position of a `frame` that was taken at `frame_time`.
    `offline` comes from `capture`, which has had no picture since `frame_time`.
    """

    type: Literal["command"] = "command"
    action: Action
    source: str
    at: AwareDatetime
    why: str = ""
    until: AwareDatetime | None = None
    subject: str = ""
    frame: ViewInput | None = None
    frame_time: float = 0


class Outcome(NamedTuple):
    """What one frame led to."""

    verdict: Verdict
    alerts: list[Alert]


class Source(BaseModel):
    """All that is known of one source. Every method that changes it returns the alerts that follow."""

    name: str
    clock: Clock = Clock()
    learned: Learned = Learned()
    incidents: list[Incident] = []  # Rising and open ones.
    frames: int = 0
    arrived: float = 0.0  # When its latest frame did, by the frames topic's watermarks.
    pixel_digest: str | None = None
    model_version: str = ""
    scale: Scale = EACH_FRAME  # Its latest frame's, so that a command can decode a deep frame alike.
    seeded_by: str = ""  # The latest model whose view of it has been taken in.
    silence: Silence | None = None
    is_rebaseline_due: bool = False
    rebaselines: list[Rebaseline] = []  # Those that can be undone, by going back to `before`.
    before: Learned | None = None
    undo_until: datetime | None = None
    commanded_at: datetime | None = None
    is_retired: bool = False

    def step(
        self,
        frame: Observation,
        settings: Settings,
        templates: Templates = dict,
        *,
        arrival: float | None = None,
        is_overtaken: bool = False,
        finding: Finding | None = None,
    ) -> Outcome:
        """Judge one frame, count it towards the incidents, and learn from it. `settings` are this source's.

        `templates` gives every fixed view, and is seldom called. `finding` stands in for a picture that is gone.
        """
        stamp = frame.time or 0.0
        arrival = stamp if arrival is None else arrival
        is_late = not self.clock.advance(stamp, arrival, is_overtaken, may_go_back=not self.incidents)
        self.frames, self.model_version, self.is_retired = self.frames + 1, frame.model_version, False
        self.scale = frame.scale
        alerts = []
        for silent in self._of("silent") if arrival > self.arrived else []:
            silent.calm_since = as_datetime(arrival)
            alerts += self._resolve(silent, silent.calm_since)
        self.arrived, now = max(self.arrived, arrival), as_datetime(self.clock.now)
        always_ignored, settings = settings.view_ignore, settings.at(now)
        if self.is_rebaseline_due and not is_late and (frame.scores or frame.view_input):
            alerts += self._rebaseline(now)

        if settings.fixed_view is False and self.learned.view.is_fixed:  # Someone has turned its view off.
            alerts += self._end(now, PICTURE)
            self.learned.view, self.seeded_by = View(), ""
        judgement = self._judge(frame, settings, finding or self._look(frame, settings, is_late), is_late)

        signals = Signals(frame, judgement, settings, is_late, frame.pixel_digest == self.pixel_digest, always_ignored)
        self.pixel_digest = self.pixel_digest if is_late else frame.pixel_digest or self.pixel_digest
        for incident, vote in picture_votes(signals, self._of(PICTURE), lambda: self._start(PICTURE, now, frame.frame)):
            alerts += self._count(incident, vote, frame, now, templates, settings)
        for kind, vote_on in KINDS.items():
            if (cast := vote_on(signals)) and (self._of(kind) or (cast.is_suspect and cast.rule.limit)):
                (incident,) = self._of(kind) or [self._start(kind, now, frame.frame)]
                alerts += self._count(incident, cast, frame, now, templates, settings)

        if judgement.score is not None:
            is_suspicious = any(each.excess >= SUSPICIOUS_EXCESS or each.fired_at for each in self._of(SCORES))
            self.threshold.learn(judgement.score, is_suspicious)
        return Outcome(judgement.verdict, alerts)

    def tick(self, time: float, settings: Settings, is_sending: bool = False) -> list[Alert]:
        """Note that all frames up to `time` have come. It `is_sending` if some of its own are still on their way."""
        alerts, now = [], as_datetime(time)
        if self.silence and now >= self.silence.until:
            alerts += self._set_silence(None)
        if self.undo_until and now > self.undo_until:
            self.rebaselines, self.before, self.undo_until = [], None, None
        after_s = settings.at(now).silent_after_s
        # A source whose shift has only just begun has not been silent for long.
        is_watched = after_s and settings.at(as_datetime(time - after_s)).silent_after_s and self.frames > 1
        if is_watched and not is_sending and time >= self.arrived + after_s and not self._of("silent"):
            incident = self._start("silent", as_datetime(self.arrived))
            due = as_datetime(self.arrived + after_s)
            incident.fired_at = due if settings.at(due).silent_after_s == after_s else now
            alerts.append(self._fire(incident))
        for loss in self._of("lost"):
            alerts += self._resolve(loss, now) if now - loss.started_at >= LOSS_OPEN_FOR else []
        return alerts

    def obey(self, command: Command, settings: Settings) -> list[Alert]:
        """Carry out a command. A rebaseline takes effect with the next frame."""
        if command.action == "offline":
            return self._go_offline(command, settings.at(command.at))
        self.commanded_at = command.at
        match command.action:
            case "silence":
                return self._set_silence(Silence(until=command.until, why=command.why) if command.until else None)
            case "rebaseline":
                if not (self.before and self.is_learning):  # What is half learned is not worth going back to.
                    self.rebaselines, self.before = [], self.learned.model_copy(deep=True)
                self.rebaselines.append(Rebaseline(source=self.name, at=command.at, why=command.why))
                self.is_rebaseline_due, self.undo_until = True, command.at + UNDO_WITHIN
            case "undo":
                self.learned = self.before or self.learned
                self.rebaselines, self.before, self.is_rebaseline_due = [], None, False
            case "accept":
                return self._accept(command, settings.at(as_datetime(self.clock.now)))
            case "undo_accept":
                self.learned.view.scenes.undo(command.subject)
            case "retire":
                alerts = self._end(command.at, *(each.kind for each in self.incidents))
                # `was_fixed`, or a new camera of that name would be given the old one's view by the model.
                self.learned, self.clock = Learned(view=View(was_fixed=True)), Clock()
                self.rebaselines, self.before, self.is_rebaseline_due = [], None, False
                self.frames, self.arrived, self.is_retired = 0, command.at.timestamp(), True
                return alerts
        return []

    def note_loss(self, loss: Loss, time: float) -> list[Alert]:
        """For the frames topic's own source: fire an incident, or raise the count of the one that this loss has."""
        name, self.arrived = _digest(self.name, loss.identity), time
        if not (incident := next((each for each in self.incidents if each.incident_id == name), None)):
            incident = self._start("lost", as_datetime(time))
            incident.incident_id, incident.fired_at = name, incident.started_at
        elif loss.cause == "retention" and loss.frames:
            # Frames that had been read before the others went, and were then dropped.
            loss = loss._replace(frames=incident.frames + loss.frames)
        elif incident.frames >= loss.frames:
            return []
        incident.frames, incident.reasons = loss.frames, {"lost": loss.frames}
        incident.diagnosis = Diagnosis(cause=loss.cause, summary=loss.summary)
        return [self._fire(incident)]

    def is_forgotten(self, time: float, settings: Settings) -> bool:
        """Whether it has sent nothing for so long that it may be dropped. One with an open incident never is."""
        days = min(settings.state_ttl_days, ONE_FRAME_KEPT_DAYS) if self.frames == 1 else settings.state_ttl_days
        return time - self.arrived > 86_400 * days and not self.open_incidents and not self.silence

    def silence_at(self, now: datetime) -> Silence | None:
        return self.silence if self.silence and now < self.silence.until else None

    def undoable_at(self, now: datetime) -> list[Rebaseline]:
        return self.rebaselines if self.undo_until and now <= self.undo_until else []

    @property
    def open_incidents(self) -> list[Incident]:
        return [each for each in self.incidents if each.fired_at]

    @property
    def threshold(self) -> RollingThreshold:
        """Under the model of its latest frame."""
        return self.learned.thresholds.get(self.model_version) or RollingThreshold()

    @property
    def is_learning(self) -> bool:
        view = self.learned.view
        is_under_way = view.stage == "learning" if view.is_fixed else self.threshold.is_taking_baseline
        return self.is_rebaseline_due or is_under_way or self.notes_learned is not None

    @property
    def notes_learned(self) -> float | None:
        """From 0 to 1, while it is learning its notes and things by itself."""
        newcomer = self.learned.newcomers.get(self.model_version) or Newcomer()
        return newcomer.learned if newcomer.is_learning and not self.learned.is_scene else None

    @property
    def is_suspicious(self) -> bool:
        """Whether it has an open incident about its scores or its picture, or evidence towards one."""
        return bool(self._of(SCORES, PICTURE))

    @property
    def has_picture_trouble(self) -> bool:
        return bool(self._of(PICTURE))

    @property
    def is_settled(self) -> bool:
        """Whether its view decides its verdicts, and there is no evidence against its notes."""
        return self.learned.view.stage == "ready" and not self._of(SCORES)

    def pack(self) -> dict[str, bytes]:
        """Its stored form, in parts, of which a frame mostly changes only the first."""
        before = self.before.arrays() if self.before else {}
        state = {STATE_PART: self.model_dump_json().encode()}
        return state | self.learned.arrays() | {BEFORE_PART + name: data for name, data in before.items()}

    @classmethod
    def unpack(cls, parts: Mapping[str, bytes]) -> Self:
        """Rebuild it from the parts of `pack`. Raises KeyError or ValueError for any others."""
        source = cls.model_validate_json(parts[STATE_PART])
        source.learned.restore(parts)
        if source.before:
            kept = (name for name in parts if name.startswith(BEFORE_PART))
            source.before.restore({name.removeprefix(BEFORE_PART): parts[name] for name in kept})
        return source

    def _judge(self, frame: Observation, settings: Settings, finding: Finding | None, is_late: bool) -> Judgement:
        """By the model's calibration of the source, or by its own if it is strange to the model."""
        learned, rate = self.learned, settings.false_alarm_rate
        newcomer = learned.newcomer_for(frame)
        if not (is_late or self._of(PICTURE)) and (not finding or finding.is_sound):
            is_repeat = (finding and finding.is_repeat) or (frame.pixel_digest or "") == self.pixel_digest
            was_learning = newcomer.is_learning
            learned.take_in(frame, self.clock.now, bool(is_repeat), may_start=not self._has_gone_wrong())
            if newcomer.is_learning and not was_learning:
                self._forget_rising_scores()
        if newcomer.learned == 1 and frame.scores:
            frame = newcomer.calibrated(frame, rate)
        threshold, scope = learned.threshold_for(frame, rate), learned.scope_of(frame)
        if finding and finding.margins:
            judgement = judges.by_view(frame, finding, threshold, scope)
        else:
            judgement = judges.by_threshold(frame, threshold, finding, learned.view.may_be_fixed, scope)
        judgement.verdict.learned = newcomer.learned if scope == "learning" else None
        return judgement

    def _forget_rising_scores(self) -> None:
        """Its high scores only showed that it was new to the model."""
        self.incidents = [each for each in self.incidents if each.kind != SCORES or each.fired_at]

    def _look(self, frame: Observation, settings: Settings, is_late: bool) -> Finding | None:
        """What the view makes of the frame. A late one is checked against a copy, so that nothing is learned."""
        if not frame.view_input:
            return None
        if settings.fixed_view == "auto" and not self.learned.view.is_fixed and self._has_gone_wrong():
            return None  # A stopped belt or a smear would pass a trial, and its incident would end with no repair.
        view = self.learned.view.model_copy(deep=True) if is_late else self.learned.view
        was_fixed, pictures = view.is_fixed, self._of(PICTURE)
        trouble: Trouble = "open" if any(each.fired_at for each in pictures) else "rising" if pictures else "none"
        is_scored = bool(frame.scores or frame.rejection or frame.note == "missing")
        finding = view.check_frame(frame.view_input, self.clock.now, settings, trouble, is_scored)
        if view.is_fixed and not was_fixed:
            self._forget_rising_scores()
        return finding

    def _has_gone_wrong(self) -> bool:
        """Whether its scores have an open incident, and were normal at first. A camera being installed never was."""
        was_normal = any(len(each.window) > STEP_SCORES / 2 for each in self.learned.thresholds.values())
        return (was_normal or self.learned.has_taught_itself) and any(each.fired_at for each in self._of(SCORES))

    def _rebaseline(self, now: datetime) -> list[Alert]:
        self.is_rebaseline_due = False
        self.learned.start_afresh(self.model_version)
        return self._end(now, SCORES, PICTURE)

    def _go_offline(self, command: Command, settings: Settings) -> list[Alert]:
        """It is a silence whose cause is known, and so the next frame ends it."""
        if self.arrived > command.at.timestamp() or not (settings.silent_after_s or self._of("silent")):
            return []
        (incident,) = self._of("silent") or [self._start("silent", as_datetime(command.frame_time))]
        incident.diagnosis = Diagnosis(cause="offline", summary=f"The camera is offline: {command.why}.")
        if incident.fired_at:
            return []
        incident.fired_at, self.is_retired = command.at, False
        return [self._fire(incident)]

    def _accept(self, command: Command, settings: Settings) -> list[Alert]:
        """Every incident whose scene has become normal ends with it."""
        view, alerts = self.learned.view, []
        if command.frame:
            view.accept_frame(command.subject, command.frame, command.frame_time, settings)
        elif scene := view.scenes.of_incident(command.subject):
            view.scenes.accept(scene, command.subject, view.dim_level)
        for incident in self._of(PICTURE):
            if (scene := view.scenes.of_incident(incident.incident_id)) and (
                scene.reasons or view.passes(scene, settings)
            ):
                incident.accepted = True
                alerts += self._resolve(incident, as_datetime(self.clock.now))
        return alerts

    def _count(
        self, incident: Incident, vote: Vote, frame: Observation, now: datetime, views: Templates, settings: Settings
    ) -> list[Alert]:
        view = self.learned.view
        cause = incident.diagnosis and incident.diagnosis.cause
        # A lorry's scene is not that of the night which fell while it stood there.
        if (
            incident.kind == PICTURE
            and frame.view_input
            and vote.is_suspect
            and vote.is_darkness == (cause == "too_dark")
        ):
            view.scenes.remember(incident.incident_id, frame.view_input, self.clock.now, view.watched_s)
        if not incident.add(vote, frame, now):
            if not incident.is_over(vote, now):
                return []
            if incident.fired_at:
                view.learn_from_its_return(incident.incident_id, incident.diagnosis, settings)
            return self._resolve(incident, now)
        if incident.kind == PICTURE and incident.diagnosis and frame.view_input:
            others = {source: template for source, template in views().items() if source != self.name}
            incident.diagnosis = view.refined(incident.diagnosis, frame.view_input.picture, others)
        return [self._fire(incident)]

    def _of(self, *kinds: str) -> list[Incident]:
        return [each for each in self.incidents if each.kind in kinds]

    def _start(self, kind: str, at: datetime, *particulars: Any) -> Incident:
        name = _digest(self.name, kind, self.frames, at.astimezone(UTC), *particulars)
        self.incidents.append(incident := Incident(kind=kind, incident_id=name, started_at=at))
        return incident

    def _fire(self, incident: Incident) -> Alert:
        incident.model_version, incident.silenced = self.model_version, self.silence is not None
        return incident.alert(self.name)

    def _resolve(self, incident: Incident, at: datetime) -> list[Alert]:
        """Drop an incident. Only one that had fired has an alert."""
        self.incidents = [each for each in self.incidents if each is not incident]
        self.learned.view.scenes.end(incident.incident_id, bool(incident.fired_at))
        incident.model_version = self.model_version
        return [incident.alert(self.name, at)] if incident.fired_at else []

    def _end(self, at: datetime, *kinds: str) -> list[Alert]:
        """With no repair."""
        for incident in (incidents := self._of(*kinds)):
            incident.calm_since = None
        return [alert for incident in incidents for alert in self._resolve(incident, at)]

    def _set_silence(self, silence: Silence | None) -> list[Alert]:
        """An incident that outlasts the silence in which it fired is announced again."""
        self.silence = silence
        return [] if silence else [self._fire(each) for each in self.open_incidents if each.silenced]


def _digest(*parts: object) -> str:
    return hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=16).hexdigest()
