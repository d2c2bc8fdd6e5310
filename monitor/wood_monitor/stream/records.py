"""Frames and reports, read from the bytes of Kafka records."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from wood_monitor.errors import UnreadableError
from wood_monitor.messages import DEFAULT_SOURCE, Position
from wood_monitor.notes import as_note
from wood_monitor.settings import Settings
from wood_monitor.stream.keys import join_key, kept
from wood_monitor.stream.values import Fields, field_text, find, frame_content, from_base64, report_content, report_text
from wood_monitor.text import shortened

OPTIONAL_NOTE = ("note", b"optional")  # A frame's header.
# Ids and sources are repeated in verdicts and Redis keys, where a huge one would fail the whole batch.
MAX_NAME_CHARACTERS = 1024
MAX_URI_CHARACTERS = 4096
CAUSES_THAT_HIDE_THE_SOURCE = (
    "bad_json",
    "empty_image",
    "record_too_large",
    "unreadable_batch",
    "wrong_format",
    "unknown_schema",
)

# An `optional` frame takes only an earlier report, and with none its picture is judged alone.
NoteNeed = Literal["required", "optional", "ignored"]
# What became of that need. Only a note that is required can be `missing`.
NoteState = Literal["present", "missing", "optional", "ignored"]


def note_need(settings: Settings, is_optional: bool = False) -> NoteNeed:
    """Whether a frame needs a note, by its source's settings and its own header. Nothing else decides that."""
    return "ignored" if not settings.notes else "optional" if is_optional else "required"


def note_state(need: NoteNeed, text: str | None) -> NoteState:
    """What became of a frame's need, once it is known whether it has a note."""
    if text is not None and need != "ignored":
        return "present"
    return "missing" if need == "required" else need


@dataclass(frozen=True)
class Record:
    """A Kafka record before parsing, with its timestamp in seconds. With a `problem`, its value was left unread.

    `content` is what the value holds, if a schema was needed to read it.
    """

    position: Position
    time: float
    key: bytes | None
    value: bytes | None
    headers: Mapping[str, bytes | None]
    problem: UnreadableError | None = None
    content: Any = None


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
    note_need: NoteNeed = "required"


def is_known_source(source: str, cause: str | None) -> bool:
    """Whether a frame's source can be trusted, given the `cause` for which it was rejected, if any.

    It cannot where the default source stands in for one that may have been in an absent or unparsable value.
    """
    return source != DEFAULT_SOURCE or cause not in CAUSES_THAT_HIDE_THE_SOURCE


@dataclass(frozen=True)
class Report:
    """A parsed record of the reports topic: the text for the frames with its key, or else a `problem`."""

    position: Position
    time: float
    key: bytes | None
    text: str = ""
    problem: UnreadableError | None = None


def content_of(role: str, record: Record) -> Any:
    """What a record of the frames or reports topic holds, or raise UnreadableError."""
    if record.problem:
        raise record.problem.bare()
    if record.content is not None:
        return record.content
    return frame_content(record.value or b"") if role == "frames" else report_content(record.value)


def parse_frame(record: Record, settings: Settings) -> Frame:
    """Read a frame from an image file's bytes or from an object's fields.

    It never raises: an unreadable frame gets a `problem`, and keeps as much of its identity as could be read.
    """
    frame_id = _header_text(record.headers.get("id")) or _header_text(record.key) or str(record.position)
    source = _header_text(record.headers.get("source")) or DEFAULT_SOURCE
    key, uri, text, problem = None, None, None, None
    try:
        image = content = content_of("frames", record)
        if not isinstance(content, bytes):
            frame_id = field_text(content, settings.id_field) or frame_id
            source = field_text(content, settings.source_field) or source
            text = as_note(find(content, settings.text_field), f"'{settings.text_field}'")
            uri = None if find(content, settings.image_field) else _image_uri(content, settings.image_uri_field)
            image = b"" if uri else _embedded_image(content, settings)
        key = _key(settings.frame_key, settings.id_field, record, content)
        if max(len(frame_id), len(source)) > MAX_NAME_CHARACTERS:
            raise UnreadableError("bad_field", f"the id or source is over {MAX_NAME_CHARACTERS} characters")
        if not image and not uri:
            raise UnreadableError("empty_image", "the image has no bytes")
        need = note_need(settings.of(source), OPTIONAL_NOTE in record.headers.items())
        if text is None and not key and need != "ignored":
            raise UnreadableError(
                "missing_key", f"the frame has neither text nor a {settings.frame_key} to find its report by"
            )
    except UnreadableError as error:
        image, uri, problem, need = b"", None, error.bare(), "ignored"  # It waits for no report.
    names = frame_id[:MAX_NAME_CHARACTERS], source[:MAX_NAME_CHARACTERS]
    return Frame(record.position, record.time, key, *names, image, text and shortened(text), problem, uri, need)


def parse_report(record: Record, settings: Settings) -> Report:
    """Read a report from plain text or from an object's fields. It never raises: an unreadable one gets a `problem`."""
    key, (id_field, text_field) = None, settings.report_fields
    try:
        key = _key(settings.report_key, id_field, record, None)  # So that its frames learn why it cannot be read.
        is_text = settings.reports_format == "text" and record.value is not None and not record.problem
        content = report_text(record.value or b"") if is_text else content_of("reports", record)
        key = _key(settings.report_key, id_field, record, content)
        if content is None:
            raise UnreadableError("missing_text", "the report has no value, or only a null")
        if not isinstance(content, str | Mapping):
            raise UnreadableError(
                "wrong_format", "the report is a JSON list; if it is the note, set reports_format to text"
            )
        is_bare = isinstance(content, str)
        text = as_note(content, "the report") if is_bare else as_note(find(content, text_field), f"'{text_field}'")
        if text is None:
            raise UnreadableError("missing_text", f"the report has no '{text_field}'")
        if not key:
            raise UnreadableError("missing_key", f"the report has no {settings.report_key} to join it by")
    except UnreadableError as error:
        return Report(record.position, record.time, key, problem=error.bare())
    return Report(record.position, record.time, key, shortened(text))


def _key(place: str, id_field: str, record: Record, content: Any) -> bytes | None:
    if place == "key" and not record.key:
        place = f"field:{id_field}"
    return kept(join_key(place, record.key, record.headers, content)) or None


def _header_text(value: bytes | None) -> str:
    """Only as much as shows that it is too long for a name."""
    return (value or b"")[: 4 * MAX_NAME_CHARACTERS + 1].decode(errors="backslashreplace")


def _image_uri(fields: Fields, name: str) -> str | None:
    uri = field_text(fields, name)
    if uri and len(uri) > MAX_URI_CHARACTERS:
        raise UnreadableError("bad_field", f"'{name}' is over {MAX_URI_CHARACTERS} characters")
    return uri or None


def _embedded_image(fields: Fields, settings: Settings) -> bytes:
    name = settings.image_field
    if not isinstance(image := find(fields, name), str | bytes):
        raise UnreadableError(
            "missing_image", f"the frame has neither a base64 '{name}' nor '{settings.image_uri_field}'"
        )
    return image if isinstance(image, bytes) else from_base64(image, f"'{name}'")
