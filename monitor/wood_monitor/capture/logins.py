"""Answers a camera's challenge, by RFC 7616 and 7617. The HTTP libraries cannot sign for RTSP."""

import base64
import hashlib
import itertools
import re
import secrets
from collections.abc import Callable, Iterable

from requests.utils import parse_dict_header

# From a request's method and URI to its Authorization header.
Sign = Callable[[str, str], bytes]

ALGORITHMS = {"sha-256": hashlib.sha256, "md5": hashlib.md5}  # The better one first.
DIGEST = re.compile(r"(?:^|,)\s*Digest\s+(.*?)(?=,\s*(?:Digest|Basic)\s+\w+=|$)", re.IGNORECASE)
UNQUOTED = ("nc", "qop", "algorithm")


def signer(challenges: Iterable[str], user: str, password: str) -> Sign:
    """For the best digest among these WWW-Authenticate headers, or else for Basic."""
    offers = [parse_dict_header(each) for header in challenges for each in DIGEST.findall(header)]
    for name, offer in itertools.product(ALGORITHMS, offers):
        if (offer.get("algorithm") or "md5").lower().removesuffix("-sess") == name:
            return _digest_signer(offer, name, user, password)
    return lambda *_: b"Basic " + base64.b64encode(f"{user}:{password}".encode())


def _digest_signer(offer: dict[str, str], algorithm: str, user: str, password: str) -> Sign:
    counts, nonce, own_nonce = itertools.count(1), offer.get("nonce"), secrets.token_hex(8)

    def digest(*parts: object) -> str:
        return ALGORITHMS[algorithm](":".join(map(str, parts)).encode()).hexdigest()

    secret = digest(user, offer.get("realm"), password)
    if (offer.get("algorithm") or "").lower().endswith("-sess"):
        secret = digest(secret, nonce, own_nonce)

    def sign(method: str, uri: str) -> bytes:
        counted = {"nc": f"{next(counts):08x}", "cnonce": own_nonce, "qop": "auth"} if "qop" in offer else {}
        fields = {"username": user} | {
            name: offer[name] for name in ("realm", "nonce", "opaque", "algorithm") if name in offer
        }
        fields |= {"uri": uri, "response": digest(secret, nonce, *counted.values(), digest(method, uri))} | counted
        spelled = (f"{name}={value}" if name in UNQUOTED else f'{name}="{value}"' for name, value in fields.items())
        return f"Digest {', '.join(spelled)}".encode()

    return sign
