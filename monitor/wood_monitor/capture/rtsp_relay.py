"""Speaks to an RTSP camera for FFmpeg, which cannot trust a certificate by itself, nor before version 9 do SHA-256."""

import hashlib
import itertools
import secrets
import select
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPException, parse_headers
from threading import Thread
from urllib.parse import urlsplit

from requests.utils import parse_dict_header
from urllib3 import make_headers

from wood_monitor.capture.failures import REFUSED, CameraError, failure_of
from wood_monitor.capture.feeds import Feed

PORTS = {"rtsp": 554, "rtsps": 322}
# More than a TLS record holds, so that nothing is left in a buffer which `select` cannot see.
READ_BYTES = 2**16

# From a request's method and URI to its Authorization header.
Sign = Callable[[str, str], str]


@contextmanager
def relayed(feed: Feed, timeout_s: float, only_for_sha_256: bool = False) -> Iterator[str]:
    """Yield a URL on loopback that leads to the camera, once. Its path is a secret, so that no other user gets in."""
    camera_url, parts = feed.without_login, urlsplit(feed.without_login)
    with ExitStack() as sockets:
        try:
            address = parts.hostname, parts.port or PORTS[feed.scheme]
            camera = sockets.enter_context(socket.create_connection(address, timeout_s))
            if feed.scheme == "rtsps":
                camera = sockets.enter_context(feed.tls().wrap_socket(camera, server_hostname=parts.hostname))
            challenges = _challenges(camera, camera_url)
        except (OSError, HTTPException, ValueError) as error:
            raise failure_of(error) from None
        challenge = max(
            challenges, key=lambda each: ("sha-256" in each.lower(), each[:6].lower() == "digest"), default=""
        )
        if only_for_sha_256 and "sha-256" not in challenge.lower():
            raise CameraError(REFUSED, is_refusal=True)
        door = sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
        door.settimeout(timeout_s)
        url = f"rtsp://127.0.0.1:{door.getsockname()[1]}/{secrets.token_hex()}"
        sign = _signer(challenge, *feed.login) if challenge and feed.login else None
        thread = Thread(target=_relay, args=(door, camera, url, camera_url, sign), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            thread.join(timeout_s)


def _challenges(camera: socket.socket, url: str) -> list[str]:
    camera.sendall(f"DESCRIBE {url} RTSP/1.0\r\nCSeq: 0\r\nAccept: application/sdp\r\n\r\n".encode())
    with camera.makefile("rb") as answer:
        answer.readline(READ_BYTES)
        headers = parse_headers(answer)
        answer.read(min(int(headers.get("Content-Length", 0)), READ_BYTES))
    return headers.get_all("WWW-Authenticate", [])


def _signer(challenge: str, user: str, password: str) -> Sign:
    """By RFC 7616. The HTTP libraries sign a URL's path, and RTSP all of it."""
    kind, _, rest = challenge.partition(" ")
    if kind.lower() != "digest":
        return lambda *_: make_headers(basic_auth=f"{user}:{password}")["authorization"]
    asked, counts = parse_dict_header(rest), itertools.count(1)
    hashed = hashlib.sha256 if "sha-256" in rest.lower() else hashlib.md5

    def digest(*parts: object) -> str:
        return hashed(":".join(map(str, parts)).encode()).hexdigest()

    def sign(method: str, uri: str) -> str:
        counted = {"nc": f"{next(counts):08x}", "cnonce": secrets.token_hex(8), "qop": "auth"} if "qop" in asked else {}
        secret = digest(user, asked.get("realm"), password)
        fields = {name: asked[name] for name in ("realm", "nonce", "opaque", "algorithm") if name in asked} | counted
        fields |= {"uri": uri, "response": digest(secret, asked.get("nonce"), *counted.values(), digest(method, uri))}
        spelled = (
            f"{name}={value}" if name in ("nc", "qop", "algorithm") else f'{name}="{value}"'
            for name, value in fields.items()
        )
        return f'Digest username="{user}", {", ".join(spelled)}'

    return sign


def _relay(door: socket.socket, camera: socket.socket, url: str, camera_url: str, sign: Sign | None) -> None:
    """FFmpeg writes each request in one piece, and sends nothing else."""
    with suppress(OSError, ValueError), door.accept()[0] as player:
        door.close()
        if url.encode() not in player.recv(READ_BYTES, socket.MSG_PEEK):
            return
        while data := (ready := select.select([player, camera], [], [])[0][0]).recv(READ_BYTES):
            if ready is player:
                line, rest = data.decode().replace(url, camera_url).split("\r\n", 1)
                login = f"Authorization: {sign(*line.split()[:2])}\r\n" if sign else ""
                data = f"{line}\r\n{login}{rest}".encode()
            (camera if ready is player else player).sendall(data)
