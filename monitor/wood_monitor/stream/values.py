"""What a record's value holds: an image, a text or an object's fields. Anything else raises UnreadableError."""

import base64
import codecs
import json
import math
import re
import string
from collections.abc import Mapping
from typing import Any

from wood_monitor.errors import UnreadableError
from wood_monitor.text import KEPT_CHARACTERS, as_text, is_null

Fields = Mapping[str, Any]

# Each takes up to 100 bytes once parsed, and a million of them compress to almost nothing.
MAX_JSON_VALUES = 1_000_000
# Text such as "{see above}" is no JSON, but a report that starts like this was meant to be.
STARTS_LIKE_JSON = re.compile(r'\s*(\[\s*)?\{\s*("(\\.|[^"\\]){0,256}"\s*:|\}\s*$)|\s*\[')
JSON_STRING = re.compile(r'\s*"(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})|[^"\\]++)*+"\s*')
# Python's str() of a dict, Kafka Connect's of a struct, and XML.
WRAPPED = re.compile(r"\s*(\{'[^']{1,256}': |Struct\{\w+=|<\?xml )")
# Control codes, except for white space, escapes, and the frames and separators that barcode scanners add.
BINARY = re.compile(r"[\x00\x01\x05-\x08\x0e-\x1a]")
# So many of those that scanners add are UTF-16 with no mark, as Cyrillic's is.
SCANNER_CODES, MOST_SCANNER_CODES = "\x02\x03\x04", 1 / 3
UTF_16 = re.compile(rb"\xff\xfe|\xfe\xff|([^\0]\0){2}|(\0[^\0]){2}")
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
    if UTF_16.match(value.rstrip(b"\0") + b"\0"):
        raise UnreadableError("not_utf8", "the report is UTF-16, and should be UTF-8")
    try:
        text = value.decode("utf-8-sig").rstrip("\0\x1a")  # C strings, fixed fields and DOS files end in these.
    except UnicodeDecodeError:
        raise UnreadableError("not_utf8", "the report is not UTF-8") from None
    if as_note(text[:KEPT_CHARACTERS], "the report") is None:
        return None
    if JSON_STRING.fullmatch(text):  # It went through one serializer too many.
        return report_content(as_text(json.loads(text, strict=False)).encode())
    return parsed_json(text.encode()) if _is_meant_as_json(text) else text


def as_note(value: object, what: str) -> str | None:
    """A whole report or a field as a note, or None if it stands for a missing one."""
    if isinstance(value, list | dict | bytes | bool):
        raise UnreadableError("bad_field", f"{what} should be text or a number")
    if is_null(value):
        return None
    text = as_text(value).rstrip("\0")
    if BINARY.search(text) or sum(map(text.count, SCANNER_CODES)) > max(3, MOST_SCANNER_CODES * len(text)):
        raise UnreadableError("wrong_format", f"{what} is binary, and not text")
    if WRAPPED.match(text):
        raise UnreadableError("wrong_format", f"{what} is an object or XML written out as text; send JSON or the note")
    return text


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


def _is_meant_as_json(text: str) -> bool:
    if not STARTS_LIKE_JSON.match(text):
        return False
    is_object = text.lstrip().startswith("{")
    is_closed = text.rstrip().endswith("}" if is_object else "]")
    if (len(text) > MAX_JSON_VALUES and (is_object or is_closed)) or (is_object and is_closed):
        return True
    try:
        end = json.JSONDecoder(strict=False).raw_decode(text.strip())[1]
    except (ValueError, RecursionError):
        return is_object  # It was cut short.
    return end == len(text.strip())  # Or words follow it.
