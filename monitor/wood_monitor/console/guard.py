"""Who may see the console, and whose requests may change anything."""

import base64
import hmac
import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

# Only our one script file may run, so text that slipped through as markup could do nothing.
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self'; img-src 'self' data:; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")


@dataclass(frozen=True)
class Guard:
    """Admits requests that have the token, or only local ones if no token is set, and refuses cross-site POSTs."""

    token: str | None
    on_loopback: bool

    async def check(self, request: Request) -> None:
        """Raise HTTPException with status 401 or 403 unless the request is allowed."""
        if self.token:
            if not hmac.compare_digest(_given_token(request.headers).strip(), self.token.encode()):
                challenge = {"WWW-Authenticate": 'Basic realm="wood-monitor", charset="UTF-8"'}
                raise HTTPException(HTTPStatus.UNAUTHORIZED, "give http_token as the password", challenge)
        elif not self.on_loopback or not _is_local(request.headers):
            raise HTTPException(HTTPStatus.FORBIDDEN, "set http_token to use the console other than on localhost")
        if request.method == "POST" and _is_from_another_site(request.headers):
            raise HTTPException(HTTPStatus.FORBIDDEN, "that request came from another site, so nothing was done")


def is_loopback(host: str) -> bool:
    """Whether `host` is a loopback address or `localhost`. No name is looked up."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _is_local(headers: Mapping[str, str]) -> bool:
    """A site that points its own name at 127.0.0.1 still sends that name, and most proxies own up to being one."""
    if any(name in headers for name in PROXY_HEADERS):
        return False
    with suppress(ValueError):
        return is_loopback(urlsplit(f"//{headers.get('host', '')}").hostname or "")
    return False


def _given_token(headers: Mapping[str, str]) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.encode("latin-1") if scheme.lower() == "bearer" else b""


def _is_from_another_site(headers: Mapping[str, str]) -> bool:
    """Browsers send one of these two headers with every POST, and pages cannot forge them. Scripts send neither."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] != "same-origin"
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
