"""Frames and reports, read from the bytes of Kafka records."""

import base64
import codecs
import hashlib
import json
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from wood_monitor.errors import UnreadableError
from wood_monitor.messages import DEFAULT_SOURCE, Position
from wood_monitor.settings import Settings
from wood_monitor.text import as_text, shortened

OPTIONAL_NOTE = ("note", b"optional")  # A frame's header.
# Ids and sources are repeated in verdicts and Redis keys, where a huge one would fail the whole batch.
MAX_NAME_CHARACTERS = 1024
MAX_URI_CHARACTERS = 4096
MAX_KEPT_KEY_BYTES = 256
# Each takes up to 100 bytes once parsed, and a million of them compress to almost nothing.
MAX_JSON_VALUES = 1_000_000
WITHOUT_WHITESPACE = str.maketrans("", "", string.whitespace)
# Text such as "{see above}" is no JSON, but a report that starts like this was meant to be.
OBJECT_WITH_FIELDS = re.compile(r'\s*\{\s*("(\\.|[^"\\]){0,256}"\s*:|\}\s*$)')


@dataclass(frozen=True)
class Record:
    """A Kafka record before parsing, with its timestamp in seconds. With a `problem`, its value was left unread."""

    position: Position
    time: float
    key: bytes | None
    value: bytes | None
    headers: Mapping[str, bytes | None]
    problem: UnreadableError | None = None


@dataclass(frozen=True)
class Frame:
    """A parsed record of the frames topic, with an `image`, an `image_uri` or a `problem`.

    `text` is set where the frame carries its own.
    """

    position: Position
    time: float
    key: bytes | None
    id: str
    source: str
    image: bytes = b""
    text: str | None = None
    problem: UnreadableError | None = None
    image_uri: str | None = None
    note_is_optional: bool = False  # It takes only an earlier report, and with none its picture is judged alone.

    @property
    def has_known_source(self) -> bool:
        return is_known_source(self.source, self.problem.cause if self.problem else None)


def is_known_source(source: str, cause: str | None) -> bool:
    """Whether a frame's source can be trusted, given the `cause` for which it was rejected, if any.

    It cannot where the default source stands in for one that may have been in an absent or unparsable value.
    """
    return source != DEFAULT_SOURCE or cause not in ("bad_json", "empty_image", "record_too_large", "unreadable_batch")


@dataclass(frozen=True)
class Report:
    """A parsed record of the reports topic: the text for the frames with its key, or else a `problem`."""

    position: Position
    time: float
    key: bytes | None
    text: str = ""
    problem: UnreadableError | None = None


def parse_frame(record: Record, settings: Settings) -> Frame:
    """Read a frame from an image file's bytes or from JSON.

    It never raises: an unreadable frame gets a `problem`, and keeps as much of its identity as could be read.
    """
    frame_id = _header_text(record.headers.get("id")) or _header_text(record.key) or str(record.position)
    source = _header_text(record.headers.get("source")) or DEFAULT_SOURCE
    key, image, uri, text, problem = record.key, record.value or b"", None, None, None
    try:
        if record.problem:
            raise record.problem
        if _starts_like_an_object(image):
            fields = _json_object(image)
            own_id = _scalar_text(fields, settings.id_field)
            frame_id, key = own_id or frame_id, key or (own_id or "").encode()
            source = _scalar_text(fields, settings.source_field) or source
            text = _scalar_text(fields, settings.text_field)
            uri = None if _find(fields, settings.image_field) else _image_uri(fields, settings.image_uri_field)
            image = b"" if uri else _embedded_image(fields, settings)
        if max(len(frame_id), len(source)) > MAX_NAME_CHARACTERS:
            raise UnreadableError("bad_field", f"the id or source is over {MAX_NAME_CHARACTERS} characters")
        if not image and not uri:
            raise UnreadableError("empty_image", "the image has no bytes")
        if text is None and not key and settings.of(source).notes:
            raise UnreadableError("missing_key", "the frame has neither text nor a key to find its report by")
    except UnreadableError as error:
        image, uri, problem = b"", None, error.bare()
    names = frame_id[:MAX_NAME_CHARACTERS], source[:MAX_NAME_CHARACTERS]
    text, is_optional = text and shortened(text), OPTIONAL_NOTE in record.headers.items()
    return Frame(record.position, record.time, _kept(key), *names, image, text, problem, uri, is_optional)


def parse_report(record: Record, settings: Settings) -> Report:
    """Read a report from plain text or from JSON. It never raises: an unreadable report gets a `problem`."""
    key, (id_field, text_field) = record.key, settings.report_fields
    try:
        if record.problem:
            raise record.problem
        if record.value is None:
            raise UnreadableError("missing_text", "the report has no value")
        try:
            text: str | None = record.value.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UnreadableError("not_utf8", "the report is not UTF-8") from None
        if _is_meant_as_json(text or "", record.value):
            fields = _json_object(record.value)
            key = key or (_scalar_text(fields, id_field) or "").encode()
            text = _scalar_text(fields, text_field)
        if text is None:
            raise UnreadableError("missing_text", f"the report's JSON has no '{text_field}'")
        if not key:
            raise UnreadableError("missing_key", "the report has no key to join it by")
    except UnreadableError as error:
        return Report(record.position, record.time, _kept(key), problem=error.bare())
    return Report(record.position, record.time, _kept(key), shortened(text))


def _header_text(value: bytes | None) -> str:
    """Only as much as shows that it is too long for a name."""
    return (value or b"")[: 4 * MAX_NAME_CHARACTERS + 1].decode(errors="backslashreplace")


def _kept(key: bytes | None) -> bytes | None:
    """A long key's digest joins just as well, and costs no memory."""
    return hashlib.sha256(key).digest() if key and len(key) > MAX_KEPT_KEY_BYTES else key


def _starts_like_an_object(value: bytes) -> bool:
    return value[:64].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


def _is_meant_as_json(text: str, value: bytes) -> bool:
    if not OBJECT_WITH_FIELDS.match(text):
        return False
    if text.rstrip().endswith("}") or _has_too_many_values(value):
        return True
    try:
        json.JSONDecoder(strict=False).raw_decode(text.lstrip())
    except (ValueError, RecursionError):
        return True  # It was cut short.
    return False  # Words follow a whole object.


def _has_too_many_values(value: bytes) -> bool:
    return len(value) > MAX_JSON_VALUES and sum(map(value.count, b"[{,")) > MAX_JSON_VALUES


def _json_object(value: bytes) -> dict[str, Any]:
    if _has_too_many_values(value):
        raise UnreadableError("bad_json", f"the JSON has over {MAX_JSON_VALUES:,} commas and brackets")
    try:
        fields: dict[str, Any] = json.loads(value, strict=False)  # Allows raw line breaks in a text.
    except RecursionError:
        raise UnreadableError("bad_json", "the JSON is nested too deeply") from None
    except ValueError:
        raise UnreadableError("bad_json", "the value starts like JSON but cannot be parsed") from None
    return fields


def _find(fields: Any, name: str) -> Any:
    """Dots lead into nested objects, unless a field has that very name."""
    if not isinstance(fields, dict):
        return None
    outer, dot, inner = name.partition(".")
    return _find(fields.get(outer), inner) if dot and name not in fields else fields.get(name)


def _scalar_text(fields: Mapping[str, Any], name: str) -> str | None:
    value = _find(fields, name)
    if isinstance(value, list | dict):
        raise UnreadableError("bad_field", f"'{name}' should be text or a number")
    return None if value is None else as_text(value)


def _image_uri(fields: Mapping[str, Any], name: str) -> str | None:
    uri = _scalar_text(fields, name)
    if uri and len(uri) > MAX_URI_CHARACTERS:
        raise UnreadableError("bad_field", f"'{name}' is over {MAX_URI_CHARACTERS} characters")
    return uri or None


def _embedded_image(fields: Mapping[str, Any], settings: Settings) -> bytes:
    name = settings.image_field
    if not isinstance(encoded := _find(fields, name), str):
        raise UnreadableError(
            "missing_image", f"the frame's JSON has neither a base64 '{name}' nor '{settings.image_uri_field}'"
        )
    try:
        # Allows for line breaks and a data: prefix.
        return base64.b64decode(encoded.rpartition(",")[2].translate(WITHOUT_WHITESPACE), validate=True)
    except ValueError:
        raise UnreadableError("bad_base64", f"'{name}' is not base64") from None
