"""What to capture, from the command line or the settings.

Cameras take passwords in every part of a URL, so no message quotes any of one. The source's name stands for it.
"""

import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import certifi

from wood_monitor.errors import WoodError
from wood_monitor.settings import Settings
from wood_monitor.settings.capture import Camera

SCHEMES = ("rtsp", "rtsps", "http", "https")
MAX_SOURCE_CHARACTERS = 200
LOGIN = re.compile(r"([^:/?#]*):?([^/?#]*)@")
# OpenSSL's X509_V_FLAG_NO_CHECK_TIME, which Python has no name for.
AT_ANY_TIME = 0x200000


@dataclass(frozen=True)
class Feed:
    """One source's camera or file. `location` is a URL, or a file's absolute path."""

    source: str
    location: str = field(repr=False)
    fps: float | None
    certificate: Path | None = None

    @property
    def is_file(self) -> bool:
        return self.location.startswith("/")

    @property
    def scheme(self) -> str:
        return self.location.partition("://")[0]

    @property
    def login(self) -> tuple[str, str] | None:
        parts = urlsplit(self.location)
        return None if parts.username is None else (unquote(parts.username), unquote(parts.password or ""))

    @property
    def without_login(self) -> str:
        return (parts := urlsplit(self.location))._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    def tls(self) -> ssl.SSLContext:
        """A camera's own certificate seldom has its address, and its clock is seldom set, so neither counts there."""
        context = ssl.create_default_context(cafile=self.certificate)
        if self.certificate:
            context.check_hostname, context.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN | AT_ANY_TIME
            context.set_ciphers("DEFAULT:@SECLEVEL=1")  # Many cameras still have keys of 1,024 bits.
        else:
            context.load_verify_locations(certifi.where())
        return context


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
    return [_feed(source, camera, fps, settings) for source, camera in cameras.items()]


def _feed(source: str, camera: Camera, fps: float | None, settings: Settings) -> Feed:
    location, fps = _checked(source, camera.url.get_secret_value()), fps or camera.fps or settings.capture_fps
    feed = Feed(source, location, fps, camera.certificate or settings.capture_certificate)
    try:
        if feed.certificate:
            feed.tls()
    except OSError as error:
        cause = "it holds no certificate in the PEM format" if isinstance(error, ssl.SSLError) else error.strerror
        raise WoodError(f"{source}: cannot use the certificate {feed.certificate}: {cause}") from None
    return feed


def _checked(source: str, location: str) -> str:
    scheme, is_url, rest = location.partition("://")
    if not is_url:
        return _checked_file(source, location)
    if scheme.lower() not in SCHEMES:
        raise WoodError(f"{source}: the URL should start with one of {', '.join(f'{each}://' for each in SCHEMES)}")
    if login := LOGIN.match(location, len(scheme) + len(is_url)):
        rest = ":".join(quote(each, safe="%") for each in login.groups()) + location[login.end() - 1 :]
    try:
        parts = urlsplit(f"//{rest}")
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
