"""Asks a camera over HTTP. FFmpeg's own client is stricter about logins and MJPEG than cameras are."""

import codecs
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote, urljoin

import filetype
import urllib3

from wood_monitor.capture.failures import NO_PICTURE, PATIENCE_S, REFUSED, CameraError, failure_of
from wood_monitor.capture.feeds import Feed
from wood_monitor.capture.logins import Sign, signer
from wood_monitor.settings.groups import MAX_IMAGE_BYTES

JPEG_START, JPEG_END, JPEG_SCAN, JPEG_PROGRESSIVE = b"\xff\xd8\xff", b"\xff\xd9", 0xDA, b"\xff\xc2"
START_OR_END = re.compile(rb"\xff[\xd8\xd9]")
TEXT = re.compile(rb"\s*[<{\[].*|[\s -~]+", re.DOTALL)
PLAYLIST = b"#EXTM3U"
MAGIC_BYTES, READ_BYTES, MOST_REQUESTS = 32, 2**18, 10
HEADERS = {"Accept": "*/*", "Connection": "close"}


class Body:
    """An answer's content as it arrives, with a look at its `start`."""

    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._response = response
        self.start = self._unread = response.read(MAGIC_BYTES, decode_content=True)

    def read(self, size: int = READ_BYTES) -> bytes:
        data, self._unread = self._unread[:size], self._unread[size:]
        return data or self._response.read1(size, decode_content=True)


class Answer(NamedTuple):
    """Image files, or live `video`. With neither, FFmpeg has to fetch it, since it may need to seek."""

    pictures: Iterator[bytes] | None = None
    is_mjpeg: bool = False
    video: Body | None = None


class WebCamera:
    """It keeps its login from one snapshot to the next."""

    def __init__(self, feed: Feed, timeout_s: float) -> None:
        self._feed, self._timeout_s = feed, timeout_s
        self._sign: Sign | None = None
        tls = feed.tls() if feed.scheme == "https" or feed.certificate else None
        self._pool = urllib3.PoolManager(ssl_context=tls, assert_hostname=False if feed.certificate else None)

    @contextmanager
    def answer(self) -> Iterator[Answer]:
        """Raises CameraError."""
        try:
            with closing(self._ask()) as response:
                body = Body(response)
                is_mjpeg = response.headers.get("Content-Type", "").lower().startswith("multipart/")
                start = body.start.removeprefix(codecs.BOM_UTF8).lstrip(b"\r\n")
                if is_mjpeg or not start or start.startswith((JPEG_START, b"--")):
                    yield Answer(_jpegs_in(body), is_mjpeg)
                elif filetype.is_image(start):
                    yield Answer(iter([b"".join(_chunks(body))]))
                elif TEXT.fullmatch(start) and not start.startswith(PLAYLIST):
                    raise CameraError("it answered with text, as some cameras do to a wrong password or path", True)
                elif "Content-Length" in response.headers or start.startswith(PLAYLIST):
                    response.close()
                    yield Answer()
                else:
                    yield Answer(video=body)
        except urllib3.exceptions.HTTPError as error:
            raise failure_of(error) from None

    def _ask(self) -> urllib3.BaseHTTPResponse:
        first = url = urllib3.util.parse_url(self._feed.without_login)
        is_challenged = False
        for _ in range(MOST_REQUESTS):
            is_trusted = url.host == first.host and url.scheme in (first.scheme, "https")
            login = (
                {"Authorization": self._sign("GET", url.request_uri).decode("latin-1")}
                if self._sign and is_trusted
                else {}
            )
            options = {"retries": False, "redirect": False, "preload_content": False, "enforce_content_length": False}
            response = self._pool.request("GET", url.url, headers=HEADERS | login, timeout=self._timeout_s, **options)  # type: ignore[arg-type]
            if response.status < HTTPStatus.MULTIPLE_CHOICES:
                return response
            response.close()
            if location := response.get_redirect_location():
                url, is_challenged = _redirected(url.url, location), False
            elif response.status == HTTPStatus.UNAUTHORIZED and self._feed.login and is_trusted and not is_challenged:
                self._sign = signer(response.headers.getlist("WWW-Authenticate"), *self._feed.login)
                is_challenged = True
            elif response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                self._sign = None  # Or each attempt would count as two logins.
                raise CameraError(REFUSED, is_refusal=True)
            else:
                raise CameraError(f"it answered with the HTTP status {response.status}")
        raise CameraError("it redirects without end")


def _redirected(url: str, location: str) -> urllib3.util.Url:
    try:
        return urllib3.util.parse_url(urljoin(url, quote(location, "%/:?#[]@!$&'()*+,;=", "latin-1")))
    except ValueError:
        raise CameraError("it redirects to something that is no URL") from None


def _chunks(body: Body) -> Iterator[bytes]:
    """As many as one picture may take."""
    size, deadline = 0, time.monotonic() + PATIENCE_S
    while chunk := body.read():
        if (size := size + len(chunk)) > MAX_IMAGE_BYTES or time.monotonic() > deadline:
            raise CameraError(NO_PICTURE)
        yield chunk


def _jpegs_in(body: Body) -> Iterator[bytes]:
    """By their own markers, since cameras spell what lies between them in every way."""
    data, searched, chunks, has_ended = bytearray(), 0, _chunks(body), False
    while not has_ended:
        has_ended = not (chunk := next(chunks, b""))
        data += chunk or JPEG_START[:2]
        while (start := data.find(JPEG_START)) >= 0:
            at = start + 2
            while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] != JPEG_SCAN:  # Past any thumbnail.
                at += 1 if data[at + 1] == 0xFF else 2 + int.from_bytes(data[at + 2 : at + 4])
            if not (marker := START_OR_END.search(data, max(at, searched))):
                searched = len(data) - 1
                break
            # Some cameras leave out the end. The decoder notices a cut, unless the JPEG is progressive.
            if marker[0] == JPEG_END or JPEG_PROGRESSIVE not in data[start:at]:
                yield bytes(data[start : marker.start()]) + JPEG_END
                chunks = _chunks(body)
            data, searched = data[marker.start() :], 0
