"""Frames and reports, read from the bytes of Kafka records."""

import base64
import codecs
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from wood_monitor.errors import UnreadableError
from wood_monitor.messages import DEFAULT_SOURCE, Position
from wood_monitor.settings import Settings
from wood_monitor.text import as_text

# Ids and sources are repeated in verdicts and Redis keys, where a huge one would fail the whole batch.
MAX_NAME_CHARACTERS = 1024


@dataclass(frozen=True)
class Record:
    position: Position
    time: float
    key: bytes | None
    value: bytes | None
    headers: Mapping[str, bytes | None]


@dataclass(frozen=True)
class Frame:
    """`text` is set where the frame carries its own, and `problem` where it cannot be read."""

    position: Position
    time: float
    key: bytes | None
    id: str
    source: str
    image: bytes = b""
    text: str | None = None
    problem: UnreadableError | None = None


@dataclass(frozen=True)
class Report:
    position: Position
    time: float
    key: bytes | None
    text: str = ""
    problem: UnreadableError | None = None


def parse_frame(record: Record, settings: Settings) -> Frame:
    """Never raises: an unreadable frame keeps as much of its identity as could be read."""
    frame_id = _header_text(record.headers.get("id")) or _header_text(record.key) or str(record.position)
    source = _header_text(record.headers.get("source")) or DEFAULT_SOURCE
    key, image, text, problem = record.key, record.value or b"", None, None
    try:
        if _starts_like_an_object(image):
            fields = _json_object(image)
            own_id = _scalar_text(fields, settings.id_field)
            frame_id, key = own_id or frame_id, key or (own_id or "").encode()
            source = _scalar_text(fields, settings.source_field) or source
            text = _scalar_text(fields, settings.text_field)
            image = _embedded_image(fields, settings.image_field)
        if max(len(frame_id), len(source)) > MAX_NAME_CHARACTERS:
            raise UnreadableError("bad_field", f"the id or source is over {MAX_NAME_CHARACTERS} characters")
        if not image:
            raise UnreadableError("empty_image", "the image has no bytes")
        if text is None and not key:
            raise UnreadableError("missing_key", "the frame has neither text nor a key to find its report by")
    except UnreadableError as error:
        image, problem = (
            b"",
            UnreadableError(error.cause, error.detail),
        )  # A traceback would keep the bytes alive.
    names = frame_id[:MAX_NAME_CHARACTERS], source[:MAX_NAME_CHARACTERS]
    return Frame(record.position, record.time, key, *names, image, text, problem)


def parse_report(record: Record, settings: Settings) -> Report:
    """Never raises. Text that only looks like JSON, such as "{see above}", is plain text."""
    key = record.key
    try:
        if record.value is None:
            raise UnreadableError("missing_text", "the report has no value")
        try:
            text: str | None = record.value.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UnreadableError("not_utf8", "the report is not UTF-8") from None
        fields = None
        if _starts_like_an_object(record.value):
            with suppress(UnreadableError):
                fields = _json_object(record.value)
        if fields is not None:
            key = key or (_scalar_text(fields, settings.id_field) or "").encode()
            text = _scalar_text(fields, settings.text_field)
        if text is None:
            raise UnreadableError("missing_text", f"the report's JSON has no '{settings.text_field}'")
        if not key:
            raise UnreadableError("missing_key", "the report has no key to join it by")
    except UnreadableError as error:
        return Report(record.position, record.time, key, problem=UnreadableError(error.cause, error.detail))
    return Report(record.position, record.time, key, text)


def _header_text(value: bytes | None) -> str:
    return (value or b"").decode(errors="backslashreplace")


def _starts_like_an_object(value: bytes) -> bool:
    return value[:64].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


def _json_object(value: bytes) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = json.loads(value)
    except (ValueError, RecursionError):
        raise UnreadableError("bad_json", "the value starts like JSON but cannot be parsed") from None
    return fields


def _scalar_text(fields: Mapping[str, Any], name: str) -> str | None:
    value = fields.get(name)
    if isinstance(value, list | dict):
        raise UnreadableError("bad_field", f"'{name}' should be text or a number")
    return None if value is None else as_text(value)


def _embedded_image(fields: Mapping[str, Any], name: str) -> bytes:
    encoded = fields.get(name)
    if not isinstance(encoded, str):
        hint = "; 'image_uri' is not supported" if "image_uri" in fields else ""
        raise UnreadableError("missing_image", f"the frame's JSON has no base64 '{name}'{hint}")
    try:
        # Allows for line breaks and a data: prefix.
        return base64.b64decode("".join(encoded.rpartition(",")[2].split()), validate=True)
    except ValueError:
        raise UnreadableError("bad_base64", f"'{name}' is not base64") from None
