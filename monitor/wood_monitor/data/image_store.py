"""The images that frames name by `image_uri`: files and S3 objects under the allowed roots."""

import asyncio
import hashlib
import math
import os
import posixpath
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple
from urllib.parse import unquote

import fsspec

from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.settings import Settings
from wood_monitor.stream.records import Frame

READERS = 4
WAITS = 10


class Location(NamedTuple):
    """Where a URI leads, as a protocol and a resolved path."""

    protocol: str
    path: str

    def contains(self, other: "Location") -> bool:
        """Whether `other` lies below this folder."""
        return self.protocol == other.protocol and other.path.startswith(self.path.rstrip("/") + "/")


def digest_of(image: bytes) -> str:
    """A verdict's `image_digest`."""
    return hashlib.sha256(image).hexdigest()[:16]


class ImageStore:
    """Reads images by URI, only from under `image_roots`, within limits of size and time.

    `read` may run on several threads.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._files, self._s3 = fsspec.filesystem("file"), None
        for root in map(_locate, settings.image_roots):
            if root.protocol == "s3":
                self._s3 = _s3(settings.image_timeout_s)
            elif not self._files.isdir(root.path):
                raise WoodError(f"bad setting: image_roots: there is no folder at {root.path}")
        # A read from a hung mount cannot be interrupted, only left behind.
        self._threads = ThreadPoolExecutor(4 * READERS, "store")

    def image_of(self, frame: Frame, judged: str | None = None) -> bytes:
        """The frame's image file: fetched if it has a URI, or else its own bytes.

        With the digest of the file that was `judged`, any other file raises UnreadableError.
        """
        image = self.read(frame.image_uri) if frame.image_uri else frame.image
        if judged and digest_of(image) != judged:
            raise UnreadableError("image_changed", "the file at its image_uri has changed since it was judged")
        return image

    def read(self, uri: str) -> bytes:
        """Fetch a file, or raise UnreadableError. A relative URI starts from the first root.

        No message repeats the URI, which may hold a signature or a name.
        """
        roots = self._settings.image_roots
        if not roots:
            raise UnreadableError("image_not_allowed", "images by URI are off; set image_roots")
        if "://" not in uri and not uri.startswith("/"):
            uri = posixpath.join(roots[0], uri)
        reading = self._start(uri)
        for _ in range(WAITS):  # A process that was frozen has then used up only one of them.
            wait([reading], self._settings.image_timeout_s / WAITS)
        try:
            return reading.result(0)
        except UnreadableError:
            raise
        except TimeoutError:
            reading.cancel()
            raise UnreadableError("image_unavailable", "the image did not arrive within image_timeout_s") from None
        except (FileNotFoundError, NotADirectoryError):
            raise UnreadableError("missing_image", "there is no file at the image's URI") from None
        except Exception as error:  # The S3 client has many types of its own.
            raise UnreadableError("image_unavailable", f"the image cannot be read: {type(error).__name__}") from None

    def _start(self, uri: str) -> Future[bytes]:
        if self._s3 and uri.startswith("s3://"):
            # As a task and not a thread, so that cancelling it ends its retries.
            return asyncio.run_coroutine_threadsafe(self._read_object(self._s3, uri), self._s3.loop)
        return self._threads.submit(self._read, uri)

    def _read(self, uri: str) -> bytes:
        path = self._allowed_path(uri)
        size = self._allowed_size(self._files.info(path))
        return bytes(self._files.cat_file(path, start=0, end=size)) if size else b""

    async def _read_object(self, s3: fsspec.AbstractFileSystem, uri: str) -> bytes:
        """fsspec's coroutines are public, although their names start with an underscore."""
        path = self._allowed_path(uri)
        size = self._allowed_size(await s3._info(path))
        return bytes(await s3._cat_file(path, start=0, end=size)) if size else b""

    def _allowed_path(self, uri: str) -> str:
        location = _locate(uri)
        # Roots are resolved each time, since a link such as `current` may have moved.
        roots = [root for root in self._settings.image_roots if root.startswith("s3:") == (location.protocol == "s3")]
        if not any(_locate(root).contains(location) for root in roots):
            raise UnreadableError("image_not_allowed", "the image's URI leads outside image_roots")
        return location.path

    def _allowed_size(self, found: dict[str, Any]) -> int:
        if found["type"] != "file":
            raise FileNotFoundError
        if found["size"] > (limit := self._settings.max_image_bytes):
            raise UnreadableError("image_too_large", f"the image file has more than {limit:,} bytes")
        return int(found["size"])


def _locate(uri: str) -> Location:
    """Where `uri` really leads, past any link and `..`."""
    if uri.startswith("/"):
        return Location("file", os.path.realpath(uri))
    protocol, _, path = uri.partition("://")
    if protocol == "file":
        path = unquote(path.removeprefix("localhost"))
        return _locate(path) if path.startswith("/") else Location("another host", path)
    return Location(protocol, posixpath.normpath(path))


def _s3(timeout_s: float) -> fsspec.AbstractFileSystem:
    """Credentials, region and endpoint come from AWS's usual variables and files."""
    # More attempts than botocore's pauses leave time for, so that the timeout is what ends them.
    retries = {"mode": "standard", "total_max_attempts": 10 + math.ceil(timeout_s)}
    options = {"connect_timeout": timeout_s, "read_timeout": timeout_s, "retries": retries}
    try:
        return fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True, config_kwargs=options)
    except ImportError:
        raise WoodError("bad setting: image_roots: S3 needs the extra `wood-monitor[s3]`") from None
