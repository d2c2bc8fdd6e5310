"""Stands between FFmpeg and an RTSP camera, to check its certificate by our rules and to log in by SHA-256."""

import re
import secrets
import select
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread
from urllib.parse import urlsplit

from wood_monitor.capture.failures import failure_of
from wood_monitor.capture.feeds import Feed
from wood_monitor.capture.logins import signer

PORTS = {"rtsp": 554, "rtsps": 322}
# More than a TLS record holds, so that nothing is left in a buffer which `select` cannot see.
READ_BYTES = 2**16
SHA_256_CHALLENGE = re.compile(r"^WWW-Authenticate: *(.*sha-256.*?)\r?$", re.IGNORECASE | re.MULTILINE)


def asks_for_sha_256(feed: Feed, timeout_s: float) -> bool:
    """It tries no login, and so locks no account."""
    with suppress(OSError), _connect(feed, timeout_s) as camera, camera.makefile(errors="replace") as answer:
        camera.sendall(f"DESCRIBE {feed.without_login} RTSP/1.0\r\nCSeq: 1\r\n\r\n".encode())
        return any(map(SHA_256_CHALLENGE.match, iter(lambda: answer.readline(READ_BYTES).strip(), "")))
    return False


@contextmanager
def relayed(feed: Feed, timeout_s: float) -> Iterator[tuple[str, str]]:
    """Yield a URL on loopback that leads to the camera once, and the User-Agent without which no one gets through."""
    with _connect(feed, timeout_s) as camera, socket.create_server(("127.0.0.1", 0)) as door:
        door.settimeout(timeout_s)
        parts, agent = urlsplit(feed.location), f"wood-monitor ({secrets.token_hex(16)})"
        place = "".join([*parts.netloc.rpartition("@")[:2], f"127.0.0.1:{door.getsockname()[1]}"])
        (thread := Thread(target=_relay, args=(door, camera, agent, feed), daemon=True)).start()
        try:
            yield parts._replace(scheme="rtsp", netloc=place).geturl(), agent
        finally:
            thread.join(timeout_s)


def _connect(feed: Feed, timeout_s: float) -> socket.socket:
    parts = urlsplit(feed.location)
    try:
        camera = socket.create_connection((parts.hostname, parts.port or PORTS[feed.scheme]), timeout_s)
        return feed.tls().wrap_socket(camera, server_hostname=parts.hostname) if feed.scheme == "rtsps" else camera
    except (OSError, ValueError) as error:
        raise failure_of(error) from None


def _relay(door: socket.socket, camera: socket.socket, agent: str, feed: Feed) -> None:
    """FFmpeg writes each request in one piece, and sends it again after a challenge, even one that it cannot answer."""
    sign, heard = None, b""
    with suppress(OSError, ValueError), door.accept()[0] as player:
        door.close()
        if agent.encode() not in player.recv(READ_BYTES, socket.MSG_PEEK):
            return
        while data := (ready := select.select([player, camera], [], [])[0][0]).recv(READ_BYTES):
            if ready is camera:
                heard += data[: max(READ_BYTES - len(heard), 0)]
                player.sendall(data)
                continue
            if feed.login and (challenges := SHA_256_CHALLENGE.findall(heard.decode(errors="replace"))):
                sign = signer(challenges, *feed.login)
            if sign and not data.startswith(b"$"):
                line, rest = re.sub(rb"Authorization: .*\n", b"", data).split(b"\r\n", 1)
                data = b"%b\r\nAuthorization: %b\r\n%b" % (line, sign(*line.decode().split()[:2]), rest)
            heard = b""
            camera.sendall(data)
