"""Snapshots and MJPEG over HTTP. FFmpeg's own client is stricter about those than cameras are."""

import itertools
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from urllib.parse import urlsplit

import filetype
import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth, HTTPDigestAuth

from wood_monitor.capture.failures import NO_PICTURE, PATIENCE_S, REFUSED, CameraError, failure_of
from wood_monitor.capture.feeds import Feed
from wood_monitor.settings.groups import MAX_IMAGE_BYTES

JPEG_START, JPEG_END, JPEG_SCAN = b"\xff\xd8\xff", b"\xff\xd9", 0xDA
START_OR_END = re.compile(rb"\xff[\xd8\xd9]")
MAGIC_BYTES, READ_BYTES = 32, 2**18


class WebCamera:
    """It keeps its login and its connection from one snapshot to the next. `is_stream` tells of its latest answer."""

    def __init__(self, feed: Feed, timeout_s: float) -> None:
        self._feed, self._timeout_s, self._session = feed, timeout_s, requests.Session()
        self._session.trust_env = False  # A proxy that is set for downloads does not lead to cameras.
        self._session.verify = str(feed.certificate) if feed.certificate else True
        if feed.scheme == "https" or feed.certificate:
            self._session.mount("https://", adapter := HTTPAdapter())
            adapter.init_poolmanager(1, 1, ssl_context=feed.tls(), assert_hostname=False if feed.certificate else None)
        self.is_stream, self._picture_at = False, 0.0

    @contextmanager
    def pictures(self) -> Iterator[Iterator[bytes] | None]:
        """Ask once, and yield the answer's image files, or None if it is video. Raises CameraError."""
        try:
            with self._ask() as answer:
                self.is_stream = answer.headers.get("Content-Type", "").lower().startswith("multipart/")
                self._picture_at = time.monotonic()
                start = answer.raw.read(MAGIC_BYTES, decode_content=True)
                chunks = itertools.chain([start], self._chunks(answer))
                if self.is_stream or start.startswith((JPEG_START, b"--")):
                    yield self._jpegs_in(chunks)
                elif filetype.is_image(start):
                    yield iter([b"".join(chunks)])
                elif start.isascii() and start.decode().strip()[:8].isprintable() and not start.startswith(b"#EXTM3U"):
                    raise CameraError("it answered with text, as some cameras do to a wrong password or path", True)
                else:
                    yield None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise failure_of(error) from None

    def _ask(self) -> requests.Response:
        url, session = self._feed.without_login, self._session
        answer = session.get(url, stream=True, timeout=self._timeout_s)
        is_ours = urlsplit(answer.url).hostname == urlsplit(url).hostname
        if (
            answer.status_code == HTTPStatus.UNAUTHORIZED
            and (login := self._feed.login)
            and is_ours
            and not session.auth
        ):
            is_digest = "digest" in answer.headers.get("WWW-Authenticate", "").lower()
            session.auth = HTTPDigestAuth(*login) if is_digest else HTTPBasicAuth(*(each.encode() for each in login))
            answer.close()
            answer = session.get(answer.url, stream=True, timeout=self._timeout_s)
        if answer.ok:
            return answer
        answer.close()
        if answer.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            session.auth = None  # It may ask in another way next time.
            raise CameraError(REFUSED, is_refusal=True)
        raise CameraError(f"it answered with the HTTP status {answer.status_code}")

    def _chunks(self, answer: requests.Response) -> Iterator[bytes]:
        picture_at, size = self._picture_at, 0
        while chunk := answer.raw.read1(READ_BYTES, decode_content=True):
            picture_at, size = self._picture_at, len(chunk) + size * (picture_at == self._picture_at)
            if size > MAX_IMAGE_BYTES or time.monotonic() - picture_at > PATIENCE_S:
                raise CameraError(NO_PICTURE)
            yield chunk

    def _jpegs_in(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """By their own markers, since cameras spell what lies between them in every way. One with no end is dropped."""
        data, searched = bytearray(), 0
        for chunk in chunks:
            data += chunk
            while (start := data.find(JPEG_START)) >= 0:
                at = start + 2
                while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] != JPEG_SCAN:  # Past any thumbnail.
                    at += 1 if data[at + 1] == 0xFF else 2 + int.from_bytes(data[at + 2 : at + 4])
                if not (marker := START_OR_END.search(data, max(at, searched))):
                    searched = len(data) - 1
                    break
                if marker[0] == JPEG_END:
                    yield bytes(data[start : marker.end()])
                    self._picture_at = time.monotonic()
                data, searched = data[marker.start() :], 0
