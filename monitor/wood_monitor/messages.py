"""The records that the monitor publishes. Fields may be added, but never removed or redefined."""

from datetime import datetime
from typing import Literal, NamedTuple, get_args

from pydantic import AwareDatetime, BaseModel, ConfigDict

OodReason = Literal["misaligned", "new_domain", "noisy"]
OOD_REASONS: tuple[OodReason, ...] = get_args(OodReason)
AlertReason = OodReason | Literal["frozen", "silent", "unpaired", "rejected", "lost"]
ALERT_REASONS: tuple[AlertReason, ...] = tuple(reason for part in get_args(AlertReason) for reason in get_args(part))
Status = Literal["ok", "ood", "unpaired", "rejected"]
Calibration = Literal["reference", "rolling", "last_known"]  # Only stored verdicts have the last.
LabelValue = Literal["ok", "ood"]
PairCause = Literal["wrong_note", "unknown_note", "unfamiliar"]
NoteCause = Literal["lag", "other_source", "stuck"]
PictureCause = Literal[
    "covered", "too_dark", "too_bright", "moved", "other_view", "resized", "defocused", "dirty", "damaged"
]
LossCause = Literal["retention", "topic_recreated"]
Direction = Literal["left", "right", "up", "down"]
Check = Literal["picture", "content", "note"]
ViewState = Literal["undecided", "learning", "ready"]
ProblemKind = Literal["stalled", "behind", "redis", "alerts", "dead_letters", "webhook", "notify", "notes", "disk"]
PROBLEM_KINDS: tuple[ProblemKind, ...] = get_args(ProblemKind)
DEFAULT_SOURCE = "default"
SHORT_ID = 8  # So many characters of an incident's id will do for a person.
NO_MODEL = "none"  # In place of a version.
# For people: by a diagnosis's cause, or with none by the reason.
TITLES = {
    "covered": "Lens covered",
    "too_dark": "Dark or covered",
    "too_bright": "Too bright",
    "moved": "Camera turned",
    "other_view": "Another camera's view",
    "resized": "Size changed",
    "defocused": "Out of focus",
    "dirty": "Lens dirty",
    "offline": "Offline",
    "unknown_note": "Unknown note",
    "lag": "Notes out of step",
    "other_source": "Another source's notes",
    "stuck": "Note is stuck",
    **dict.fromkeys(["wrong_note", "misaligned"], "Note does not fit"),
    "unfamiliar": "Unfamiliar part",
    "new_domain": "Unfamiliar picture",
    **dict.fromkeys(["damaged", "noisy"], "Picture degraded"),
    "frozen": "Frozen",
    "silent": "No pictures",
    "unpaired": "Note missing",
    "rejected": "Unreadable",
    **dict.fromkeys(["lost", "retention", "topic_recreated"], "Frames lost"),
}


class Region(BaseModel):
    """A box in the upright picture, in shares of its width and height from the top left corner."""

    left: float
    top: float
    right: float
    bottom: float


class Diagnosis(BaseModel):
    """What is wrong with a picture or its notes. A `lag` is in records, and negative for notes that run ahead."""

    cause: PairCause | NoteCause | PictureCause | LossCause | Literal["offline"]
    summary: str
    lag: int | None = None
    other_source: str | None = None
    direction: Direction | None = None
    region: Region | None = None
    fitting_note: str | None = None


class Sample(NamedTuple):
    """What a source can learn from one pair."""

    vector: bytes  # The picture's, from the encoder.
    note: str  # As the model read it.
    cosine: float  # Of the two, by the pretrained encoders.
    factors: tuple[float, ...]  # The model's, in the order of OOD_REASONS.


class Scores(NamedTuple):
    """The detector's part of a verdict. `reason` and `region` are the likeliest, supposing that there is a fault."""

    reason: OodReason
    score: float
    p_ood: float | None = None
    p_cl: float | None = None
    p_bc: float | None = None
    factors: dict[OodReason, float] | None = None
    region: Region | None = None
    text_truncated: bool = False
    unchanged: bool = False
    # The next two are no fields of a verdict. The observations topic has all by their places, so add only at the end.
    embedding: bytes = b""
    sample: Sample | None = None  # None for a picture alone.
    diagnosis: Diagnosis | None = None


class Position(BaseModel):
    """Where a record is in Kafka."""

    model_config = ConfigDict(frozen=True)

    topic: str
    partition: int
    offset: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.partition}/{self.offset}"


class Shadow(BaseModel):
    """What the shadow model, a candidate for promotion, made of the same pair at its reference threshold."""

    model_version: str
    status: LabelValue
    score: float
    threshold: float


class Verdict(BaseModel):
    """The outcome for one frame: `ok` or `ood` by its score, or else `unpaired` or `rejected`."""

    schema_version: Literal[1] = 1
    type: Literal["verdict"] = "verdict"
    id: str
    source: str
    status: Status
    reason: str | None = None
    detail: str | None = None
    score: float | None = None
    threshold: float | None = None
    calibration: Calibration | None = None
    p_ood: float | None = None
    p_cl: float | None = None
    p_bc: float | None = None
    factors: dict[OodReason, float] | None = None
    region: Region | None = None
    text_truncated: bool = False
    model_version: str
    frame: Position | None = None
    report: Position | None = None
    shadow: Shadow | None = None
    time: datetime | None = None
    view: ViewState | None = None
    diagnosis: Diagnosis | None = None
    unchanged: bool = False
    image_digest: str | None = None
    checked: list[Check] = []
    learned: float | None = None

    @property
    def title(self) -> str:
        """What is wrong with it in a few plain words, or "Normal"."""
        cause = self.diagnosis.cause if self.diagnosis else self.reason if self.status == "ood" else self.status
        return TITLES.get(cause or "", "Normal")


class Alert(BaseModel):
    """The start (`firing`) or the end (`resolved`) of an incident at one source, with its evidence."""

    schema_version: Literal[1] = 1
    type: Literal["alert"] = "alert"
    incident_id: str
    state: Literal["firing", "resolved"]
    source: str
    reason: AlertReason
    frames: int
    flagged: int
    reasons: dict[AlertReason, int]
    example_ids: list[str]
    example_frames: list[Position] = []
    started_at: datetime
    fired_at: datetime
    resolved_at: datetime | None = None
    model_version: str
    silenced: bool = False
    diagnosis: Diagnosis | None = None
    accepted: bool = False
    repaired_at: datetime | None = None

    @property
    def ended_at(self) -> datetime | None:
        """For people. An incident resolves only once its repair has held for a while."""
        return self.repaired_at or self.resolved_at

    @property
    def title(self) -> str:
        """Its cause in a few plain words."""
        return TITLES[self.diagnosis.cause if self.diagnosis else self.reason]

    def evidence(self) -> str:
        """What its counts mean, in words. It is empty for a source that is silent."""
        if self.reason in ("silent", "lost"):
            return f"{self.frames:,} frames" if self.frames else ""
        unscored = {"unpaired": "had no report", "rejected": "could not be read"}
        words = " or ".join(words for reason, words in unscored.items() if reason in (self.reason, *self.reasons))
        words = "repeated the picture" if self.reason == "frozen" else words or "flagged"
        return f"{self.flagged:,} of {self.frames:,} frames {words}"


class DeadLetter(BaseModel):
    """Says which input record could not be read, and why. It does not hold the record's content."""

    schema_version: Literal[1] = 1
    type: Literal["dead_letter"] = "dead_letter"
    position: Position
    cause: str
    detail: str


class Label(BaseModel):
    """An operator's statement that a pair was normal or faulty, for retraining.

    It has the positions of the frame and the report itself, since it outlives its verdict. `pair` is where a copy of
    them is kept, and `pair_problem` says why there is none.
    """

    schema_version: Literal[1] = 1
    type: Literal["label"] = "label"
    id: str
    source: str
    label: LabelValue
    frame: Position
    report: Position | None = None
    at: AwareDatetime
    why: str = ""
    image_digest: str | None = None
    pair: Position | None = None
    pair_problem: str | None = None


class Withdrawal(BaseModel):
    """Takes the place of a label that an operator has withdrawn. The copy of its `pair` stays, for a later label."""

    schema_version: Literal[1] = 1
    type: Literal["withdrawal"] = "withdrawal"
    id: str
    source: str
    frame: Position
    at: AwareDatetime
    why: str = ""
    pair: Position | None = None


class Rebaseline(BaseModel):
    """An operator's statement that what a source sends from `at` on is normal, after a planned change.

    With `undone_at` it was a mistake, and the verdicts between the two times cannot be trusted.
    """

    schema_version: Literal[1] = 1
    type: Literal["rebaseline"] = "rebaseline"
    source: str
    at: AwareDatetime
    why: str = ""
    undone_at: AwareDatetime | None = None


class Problem(BaseModel):
    """Something that keeps one replica from its work. It goes to people directly, since Kafka may be the cause."""

    kind: ProblemKind
    replica: str
    summary: str
    started_at: datetime
    resolved_at: datetime | None = None


Message = Verdict | Alert | DeadLetter
Decision = Label | Withdrawal | Rebaseline
