"""The key by which a frame finds its report."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from wood_monitor.stream.values import field_text, find

MAX_KEPT_KEY_BYTES, MAX_JSON_KEY_BYTES = 256, 16_384


def join_key(place: str, key: bytes | None, headers: Mapping[str, bytes | None], fields: Any) -> bytes | None:
    """`place` is `key`, `header:NAME`, `field:NAME` for the value's field, or `key:NAME` for a JSON key's."""
    kind, _, name = place.partition(":")
    if kind == "header":
        return headers.get(name)
    if kind == "field":
        return _field_key(fields, name)
    content = json_in(key)
    if not name:  # Serializers and Debezium wrap a plain key in quotes, or in an object with one field.
        content, name = {"only": next(iter(content.values())) if _has_one_field(content) else content}, "only"
        if not isinstance(content[name], str | int):
            return key
    return _field_key(content, name)


def json_in(key: bytes | None) -> Any:
    """What a key holds if it is a JSON string or object, without Kafka Connect's envelope. Otherwise None."""
    if key and key.startswith((b'"', b"{")) and len(key) <= MAX_JSON_KEY_BYTES:
        with suppress(ValueError, RecursionError):
            content = json.loads(key)
            return (
                content["payload"] if isinstance(content, dict) and content.keys() == {"schema", "payload"} else content
            )
    return None


def kept(key: bytes | None) -> bytes | None:
    """A long key's digest joins just as well, and costs no memory."""
    return hashlib.sha256(key).digest() if key and len(key) > MAX_KEPT_KEY_BYTES else key


def _field_key(fields: Any, name: str) -> bytes:
    """pandas writes 17 as 17.0 once its column has a gap."""
    if isinstance(value := find(fields, name), float) and value.is_integer():
        return b"%d" % value
    return (field_text(fields, name) or "").encode()


def _has_one_field(content: Any) -> bool:
    return isinstance(content, dict) and len(content) == 1
