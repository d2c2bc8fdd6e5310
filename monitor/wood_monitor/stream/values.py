"""What a record's value holds: an image, a text or an object's fields. Anything else raises UnreadableError."""

import base64
import codecs
import json
import math
import re
import string
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from wood_monitor.errors import UnreadableError
from wood_monitor.notes import as_note
from wood_monitor.text import KEPT_CHARACTERS, as_text

Fields = Mapping[str, Any]

# Each takes up to 100 bytes once parsed, and a million of them compress to almost nothing.
MAX_JSON_VALUES = 1_000_000
# Text such as "{see above}" is no JSON, but a report that starts like this was meant to be.
STARTS_LIKE_AN_OBJECT = re.compile(r'\{\s*"(\\.|[^"\\]){0,256}"\s*:')
# A schema's id, and then JSON or an image. Some image formats start with zeros too.
REGISTERED_FRAME = re.compile(rb"\0\0(?!\0\0\0|\x01\0|..(ftyp|jP))...(\{|.{1,512}?(\xff\xd8\xff|\x89PNG))", re.DOTALL)
BARE_BASE64 = re.compile(rb'"?(data:|/9j/|_9j_|iVBORw|UklGR|Qk[0-3]|SUkq|TU0A|R0lGOD)')
TO_PLAIN_BASE64 = str.maketrans("-_", "+/", string.whitespace + "=")


def frame_content(value: bytes) -> bytes | Fields:
    """An image file's bytes, or the fields of a JSON object."""
    if value[:64].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        fields: Fields = parsed_json(value)
        return fields
    if REGISTERED_FRAME.match(value):
        raise _needs_a_format("frames")
    return from_base64(value.decode(errors="replace").strip('"'), "the frame") if BARE_BASE64.match(value) else value


def report_content(value: bytes | None) -> Any:
    """The text, or whatever JSON holds. None stands for no text."""
    if value is None or (value and not value.strip(b"\0")):
        return None
    if value.startswith(b"\0\0"):
        raise _needs_a_format("reports")
    text = report_text(value)
    if as_note(text[:KEPT_CHARACTERS], "the report") is None:
        return None
    if not (bare := text.strip()).startswith(("{", "[", '"')):
        return text
    try:
        content = parsed_json(bare.encode())
    except UnreadableError as problem:
        has_words_after = getattr(problem.__context__, "msg", "") == "Extra data" and not bare.endswith("}")
        if STARTS_LIKE_AN_OBJECT.match(bare) and not has_words_after:
            raise
        return text
    # A string went through one serializer too many.
    return report_content(as_text(content).encode()) if isinstance(content, str) else content


def report_text(value: bytes) -> str:
    """The value as it stands."""
    with suppress(UnicodeDecodeError):
        text = value.decode("utf-8-sig").rstrip("\0\x1a")  # C strings, fixed fields and DOS files end in these.
        if "\0" not in text[:2]:
            return text
    raise UnreadableError("not_utf8", "the report is not UTF-8")


def parsed_json(value: bytes) -> Any:
    """Parse it within a budget of memory."""
    if len(value) > MAX_JSON_VALUES and sum(map(value.count, b"[{,")) > MAX_JSON_VALUES:
        raise UnreadableError("bad_json", f"the JSON has over {MAX_JSON_VALUES:,} commas and brackets")
    try:
        return json.loads(value, strict=False)  # Allows raw line breaks in a text.
    except RecursionError:
        raise UnreadableError("bad_json", "the JSON is nested too deeply") from None
    except ValueError:
        raise UnreadableError("bad_json", "the value starts like JSON but cannot be parsed") from None


def find(fields: Any, name: str) -> Any:
    """Dots lead into nested objects, unless a field has that very name."""
    if not isinstance(fields, Mapping):
        return None
    outer, dot, inner = name.partition(".")
    return find(fields.get(outer), inner) if dot and name not in fields else fields.get(name)


def field_text(fields: Any, name: str) -> str | None:
    """A field's text or number as text, or None if it is absent, null or NaN."""
    value = find(fields, name)
    if isinstance(value, list | dict | bytes):
        raise UnreadableError("bad_field", f"'{name}' should be text or a number")
    return None if value is None or (isinstance(value, float) and math.isnan(value)) else as_text(value)


def from_base64(text: str, what: str) -> bytes:
    """Allows for either alphabet, line breaks, missing padding and a data: prefix."""
    digits = text.rpartition(",")[2].translate(TO_PLAIN_BASE64)
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        raise UnreadableError("bad_base64", f"{what} is not base64") from None


def _needs_a_format(role: str) -> UnreadableError:
    detail = f"the value is binary, with a schema registry's prefix; set {role}_format to avro, protobuf or json_schema"
    return UnreadableError("wrong_format", detail)
