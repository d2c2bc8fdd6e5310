"""One frame after scoring: all that its source's judges need, in about 10 KB."""

from datetime import UTC, datetime
from typing import Literal, NamedTuple

from crc32c import crc32c
from pydantic import BaseModel

from wood_monitor.messages import Check, Position, Scores, Shadow, Verdict
from wood_monitor.model.inputs.brightness import EACH_FRAME, Scale
from wood_monitor.sources.threshold import Reference, Threshold
from wood_monitor.stream.records import NoteState, is_known_source
from wood_monitor.views.picture import Bytes
from wood_monitor.views.view_input import ViewInput

LAST_TIME = datetime(9000, 1, 1, tzinfo=UTC).timestamp()
# What a source is to the model: fitted on with several notes or with one, or not among the sources that it names.
Role = Literal["station", "scene", "newcomer"]


class Rejection(NamedTuple):
    """Why a frame cannot be scored: a fixed word, and a sentence."""

    cause: str
    detail: str


class Observation(BaseModel, ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"):
    """What the model made of a frame. An unpaired one has no `scores`, and a rejected one may have a `view_input`."""

    type: Literal["observation"] = "observation"
    id: str
    source: str
    time: float | None = None
    note: NoteState = "present"
    frame: Position | None = None
    report: Position | None = None
    image_digest: str | None = None  # Of a file that was fetched, and may be overwritten later.

    model_version: str
    reference: Reference  # That model's calibration of the source, whose owner may be serving another model.
    role: Role | None = None  # None if the model has no station of that name, and names no other source.
    rejection: Rejection | None = None
    scores: Scores | None = None
    shadow: Shadow | None = None
    pixel_digest: str | None = None  # Equal for equal pixels, whatever the files' own timestamps say.
    view_input: ViewInput | None = None
    scale: Scale = EACH_FRAME  # That it was brought to 8 bits by.

    @property
    def has_known_source(self) -> bool:
        return is_known_source(self.source, self.rejection.cause if self.rejection else None)

    @property
    def has_judged_note(self) -> bool:
        """Whether its scores are of the picture with its note."""
        return bool(self.scores and self.scores.p_ood is not None)

    def measure(self, pixels: Bytes) -> None:
        """Keep what the votes need of a readable frame's pixels, which are (side, side, 3) RGB and go no further."""
        # Getting the interpreter's lock back would take longer than the sum does.
        self.pixel_digest = f"{crc32c(pixels.data, gil_release_mode=0):08x}"

    def verdict(self, scores: Scores | None, threshold: Threshold) -> Verdict:
        """`ok` or `ood` by these scores and this threshold, unless the frame is rejected or lacks its note."""
        outcome: dict[str, object] = {"status": "unpaired"}
        if self.rejection:
            outcome = {"status": "rejected", "reason": self.rejection.cause, "detail": self.rejection.detail}
        elif scores and self.note != "missing":
            outcome = scores._asdict() | {"threshold": threshold.value, "calibration": threshold.calibration}
            checked: list[Check] = ["picture", "content", "note"] if self.has_judged_note else ["picture"]
            region = scores.region if scores.reason == "noisy" or not scores.factors else None
            outcome |= {"status": "ood", "shadow": self.shadow, "checked": checked, "region": region}
            if scores.score <= threshold.value:
                outcome |= {"status": "ok", "reason": None, "region": None, "diagnosis": None}
        known = {name: getattr(self, name) for name in ("id", "source", "model_version", "frame", "report")}
        time = None if self.time is None else as_datetime(self.time)
        return Verdict.model_validate(known | outcome | {"time": time, "image_digest": self.image_digest})


def as_datetime(time: float) -> datetime:
    """Convert seconds since 1970 to UTC, clamped to a valid range, since a producer may stamp any number."""
    return datetime.fromtimestamp(min(max(time, 0), LAST_TIME), UTC)
