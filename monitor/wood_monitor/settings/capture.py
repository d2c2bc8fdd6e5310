"""The settings of `capture`."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, SecretStr, model_validator

from wood_monitor.settings.groups import Group

# A frame's id holds its time in milliseconds, so there can be no more than this.
Fps = Annotated[float, Field(gt=0, le=1000)]
# More than a backbone reads, and enough for a person to see what is wrong with a picture.
MAX_SIDE = 640


class Camera(BaseModel, frozen=True, extra="forbid"):
    """One entry of `cameras`."""

    url: SecretStr
    fps: Fps | None = None
    certificate: Path | None = None

    @model_validator(mode="before")
    @classmethod
    def _url_alone(cls, value: object) -> object:
        return {"url": value} if isinstance(value, str) else value


class CaptureSettings(Group, title="Capture"):
    """[capture.md](capture.md) explains these."""

    cameras: dict[str, Camera] = Field(default={})
    """What `capture` reads when it is given no URL. A source's name leads to a URL or a file, or to its `url`,
    `fps` and `certificate`. The URLs are never logged."""
    capture_fps: Fps | None = None
    """The frames to send each second, for a camera with no `fps` of its own. By default it is one, or a stream's
    [key frames](capture.md#which-frames-are-sent) if those come a little less often. Flag: `--fps`."""
    capture_certificate: Path | None = None
    """A PEM file of the [certificates to trust](capture.md#certificates), for a camera with no `certificate` of its
    own. By default the public authorities are trusted."""
    capture_max_side: int = Field(default=MAX_SIDE, ge=224)
    """A picture with a longer side is scaled down to this many pixels."""
    capture_timeout_s: float = Field(default=10, gt=0)
    """How long a camera may send nothing before `capture` connects again."""
    capture_needs_notes: bool = False
    """Whether a captured frame that has no note is `unpaired`. By default its picture is judged alone."""
