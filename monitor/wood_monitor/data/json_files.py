"""The rows of JSON files: JSON Lines, an array of objects, or COCO's captions."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wood_monitor.data.cells import Entry, Record, fold_names

WANTED = "expected JSON Lines, an array of objects or COCO captions"
NAMES_SHOWN = 8


def read_json(path: Path) -> Iterator[Entry]:
    """Go by the content, since any of the layouts is saved under any of the suffixes."""
    text = path.read_text(encoding="utf-8-sig")
    if "\0" in text[:4]:
        raise ValueError("it is binary or UTF-16; save it as UTF-8")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        lines = [(f"line {number}", _parsed(line)) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        # Some lines of a damaged document may be objects, which must not pass for all of its rows.
        is_document = text.lstrip().startswith(("[", "{\n")) and path.suffix.lower() == ".json"
        if is_document or (lines and all(isinstance(record, str) for _, record in lines)):
            raise ValueError(f"it is not valid JSON ({error}); {WANTED}") from None
        return iter(lines)
    if isinstance(document, list):
        return ((f"item {number}", _record(item)) for number, item in enumerate(document, 1))
    if not isinstance(document, dict):
        raise ValueError(f"it is a single JSON value; {WANTED}")
    if isinstance(document.get("images"), list) and isinstance(document.get("annotations"), list):
        return _read_coco(document["images"], document["annotations"])
    if _holds_a_table(document):
        names = ", ".join(list(document)[:NAMES_SHOWN])
        raise ValueError(f"it is one JSON object that holds a table, with the keys {names}; {WANTED}")
    line = text[: text.index("{")].count("\n") + 1
    return iter([(f"line {line}", _record(document))])


def _parsed(line: str) -> Record | str:
    try:
        return _record(json.loads(line))
    except (ValueError, RecursionError) as error:
        return f"it is not valid JSON: {getattr(error, 'msg', error)}"


def _record(item: object) -> Record | str:
    if not isinstance(item, dict):
        return "it is not a JSON object"
    task = item.get("data")  # Label Studio keeps a task's fields there.
    return fold_names((task if isinstance(task, dict) else {}) | item)


def _holds_a_table(document: Record) -> bool:
    """As pandas' `to_json` writes by default, or as an export wraps its rows. A lone row names one image."""
    record = fold_names(document)
    image = record.get("image", record.get("file_name"))
    if isinstance(image, str) or (isinstance(image, dict) and "path" in image):
        return False
    nested = [value for value in document.values() if isinstance(value, dict | list)]
    has_rows = any(isinstance(value, list) and value and isinstance(value[0], dict) for value in nested)
    return has_rows or 2 * len(nested) > len(document)


def _read_coco(images: list[Any], annotations: list[Any]) -> Iterator[Entry]:
    """A row for each caption, and one for each image that has none."""
    names = {str(image.get("id")): image.get("file_name") for image in images if isinstance(image, dict)}
    notes = [note if isinstance(note, dict) else {} for note in annotations]
    if not any("caption" in note for note in notes):
        raise ValueError("it is a COCO file whose annotations have no captions")
    for number, note in enumerate(notes, 1):
        if (image_id := str(note.get("image_id"))) in names:
            caption = note.get("caption")
            yield f"annotation {number}", {"image": names[image_id], "text": caption, "caption": caption}
        else:
            yield f"annotation {number}", "its image_id is not among the file's images"
    captioned = {str(note.get("image_id")) for note in notes}
    for number, image in enumerate(images, 1):
        if not isinstance(image, dict):
            yield f"image {number}", "it is not a JSON object"
        elif str(image.get("id")) not in captioned:
            yield f"image {number}", {"image": image.get("file_name")}
