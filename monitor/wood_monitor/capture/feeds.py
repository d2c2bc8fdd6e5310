"""What to capture, from the command line or the settings.

Cameras take passwords in every part of a URL, so no message quotes any of one. The source's name stands for it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from wood_monitor.errors import WoodError
from wood_monitor.settings import Settings
from wood_monitor.settings.capture import Camera

SCHEMES = ("rtsp", "rtsps", "http", "https")
MAX_SOURCE_CHARACTERS = 200


@dataclass(frozen=True)
class Feed:
    """One source's camera or file. `location` is a URL, or a file's absolute path."""

    source: str
    location: str = field(repr=False)
    fps: float | None

    @property
    def is_file(self) -> bool:
        return self.location.startswith("/")


def choose_feeds(locations: Sequence[str], sources: Sequence[str], fps: float | None, settings: Settings) -> list[Feed]:
    """Pair each location with its source. With no location, take those sources, or all, from `cameras`."""
    for source in sources or settings.cameras:
        if not 0 < len(source) <= MAX_SOURCE_CHARACTERS or not source.isprintable() or "://" in source:
            raise WoodError(f"a source's name should be 1 to {MAX_SOURCE_CHARACTERS} printable characters, and no URL")
    if len(set(sources)) < len(sources):
        raise WoodError("two cameras have the same --source; give each its own name")
    if locations:
        if len(sources) != len(locations):
            raise WoodError(f"give one --source NAME for each URL or file: {len(locations)}, and not {len(sources)}")
        cameras = {source: Camera.model_validate(each) for source, each in zip(sources, locations, strict=True)}
    elif not settings.cameras:
        raise WoodError("there is nothing to capture; give a URL or a file, or list `cameras` in the settings")
    elif unknown := [source for source in sources if source not in settings.cameras]:
        raise WoodError(f"--source {unknown[0]} has no URL, and `cameras` lists only {', '.join(settings.cameras)}")
    else:
        cameras = {source: settings.cameras[source] for source in sources or settings.cameras}
    return [
        Feed(source, _checked(source, camera.url.get_secret_value()), fps or camera.fps or settings.capture_fps)
        for source, camera in cameras.items()
    ]


def _checked(source: str, location: str) -> str:
    scheme, is_url, rest = location.partition("://")
    if not is_url:
        return _checked_file(source, location)
    if scheme.lower() not in SCHEMES:
        raise WoodError(f"{source}: the URL should start with one of {', '.join(f'{each}://' for each in SCHEMES)}")
    try:
        parts = urlsplit(location)
        is_sound = bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound:
        raise WoodError(f"{source}: the URL has no valid host and port; in a password, write / ? # as %2F %3F %23")
    return f"{scheme.lower()}://{rest}"


def _checked_file(source: str, location: str) -> str:
    path = Path(location).expanduser()
    if path.is_dir():
        raise WoodError(f"{source}: {path} is a folder; `wood-monitor send` takes a folder of frames")
    if path.is_file():
        return str(path.absolute())
    if re.search(r"[:@=]", location):  # It may be a URL with a password.
        raise WoodError(f"{source}: that is not a file, and a URL starts with rtsp:// or http://")
    raise WoodError(f"{source}: there is no file {path}")
