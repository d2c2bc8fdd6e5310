"""Pairs on disk: a table that lists them, a folder of pictures with their notes, or footage."""

import csv
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePath

from wood_monitor.data import folders
from wood_monitor.data.cells import Entry, Record, as_tag, cell_note
from wood_monitor.data.files import files_below, is_picture, is_video
from wood_monitor.data.footage import Footage
from wood_monitor.data.json_files import read_json
from wood_monitor.data.row import Row
from wood_monitor.data.spool import Spooled
from wood_monitor.data.tables import Key, read_csv, read_parquet
from wood_monitor.data.times import Time, on_dates, parse_times
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.settings.files import FileSettings
from wood_monitor.text import as_text, is_null

__all__ = ["FIELDS", "Row", "read_manifest"]

FIELDS = ("image", "text", "id", "source", "category", "group", "label", "time")
JSON_SUFFIXES, CSV_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
TABLE_SUFFIXES = (*JSON_SUFFIXES, *CSV_SUFFIXES, ".parquet")

Columns = Mapping[str, str]


def read_manifest(
    path: Path,
    columns: Columns | None = None,
    borrowed: bool = False,
    needs_text: bool = True,
    *,
    fps: float | None = None,
    source: str | None = None,
    notify: Callable[[str], None] = lambda _: None,
    settings: FileSettings | None = None,
) -> list[Row]:
    """Return every row, bad ones too. `columns` maps our field names to the file's.

    `borrowed` ones were given for another manifest, and apply only where this one has them. Unless it
    `needs_text`, a row may lack one, and then has `has_text` false. Footage never needs one, and takes `fps` as
    `Footage` does. `source` is for footage and for rows that name none. `notify` is told what the user should know.
    """
    columns = {field: name.strip().lower() for field, name in (columns or {}).items()}
    footage = Footage(fps, source, columns.get("text", "text"), notify, settings := settings or FileSettings())
    try:
        if not path.stat().st_size and is_video(path):
            raise ValueError("it is empty")
        if path.is_dir():
            rows = _read_folder(path, columns, borrowed, needs_text, footage)
        elif is_video(path):
            rows = footage.read_video(path)
        else:
            rows = _read_table(path, columns, borrowed, needs_text, settings)
    except UnicodeDecodeError as error:
        raise WoodError(f"cannot read the manifest {path}: it is not UTF-8; save it as UTF-8") from error
    except (OSError, ValueError, csv.Error) as error:
        kind = "video" if is_video(path) else "manifest"
        where = getattr(error, "filename", None) or path
        raise WoodError(f"cannot read the {kind} {where}: {getattr(error, 'strerror', None) or error}") from error
    return [replace(row, source=row.source or source) for row in rows] if source else rows


def _read_folder(folder: Path, columns: Columns, borrowed: bool, needs_text: bool, footage: Footage) -> list[Row]:
    if index := folders.index_of(folder):
        return _read_table(index, columns, borrowed, needs_text, footage.settings)
    files = files_below(folder)
    notes = folders.find_note_files(files)
    has_videos = any(map(is_video, files))
    if any(map(is_picture, notes)) or (notes and not has_videos and not any(map(is_picture, files))):
        return list(folders.read_pairs(folder, files, notes, needs_text, footage.notify))
    if index := folders.index_of_split(folder, files):
        return _read_table(index, columns, borrowed, needs_text, footage.settings)
    rows = footage.read_folder(folder, files)
    tables = [path for path in files if path.suffix.lower() in TABLE_SUFFIXES]
    advice = f"; if {tables[0]} lists the pairs, name it instead" if tables else ""
    if not rows:
        raise WoodError(f"the folder {folder} has no pairs, pictures or videos{advice}")
    if advice and not has_videos and not any(row.has_text for row in rows):
        footage.notify(f"The pictures in {folder} have no notes{advice}")
    return rows


def _read_table(path: Path, columns: Columns, borrowed: bool, needs_text: bool, settings: FileSettings) -> list[Row]:
    records = list(_read_entries(path, columns))
    present = {name for _, record in records if isinstance(record, dict) for name in record}
    if not present:
        first = f" ({records[0][0]}: {records[0][1]})" if records else ""
        raise WoodError(f"the manifest {path} has no pairs{first}")
    columns = {field: name for field, name in columns.items() if name in present or not borrowed}
    wanted = {field: columns.get(field, field) for field in FIELDS}
    if wanted["image"] == "image" and "image" not in present and "file_name" in present:
        wanted["image"] = "file_name"  # Hugging Face's name for it.
    for field in ("image", *(["text"] if needs_text else []), *columns):
        if wanted[field] not in present:
            raise WoodError(
                f"the manifest {path} has no column '{wanted[field]}', only {', '.join(sorted(present))}; "
                f"name the right one with --column {field}=NAME"
            )
    dicts = [record if isinstance(record, dict) else {} for _, record in records]
    days, cells = ([as_tag(each.get(name)) for each in dicts] for name in ("date", wanted["time"]))
    times = parse_times(on_dates(days, cells, settings), settings)
    return [_to_row(*entry, time, wanted, path.parent, needs_text) for entry, time in zip(records, times, strict=True)]


def _read_entries(path: Path, columns: Columns) -> Iterator[Entry]:
    def names_an_image(cell: str) -> bool:
        return is_picture(PurePath(cell)) or os.path.isfile(path.parent / cell)  # noqa: PTH113, a long name is no error.

    suffix = path.suffix.lower()
    if suffix in JSON_SUFFIXES:
        return read_json(path)
    if suffix in CSV_SUFFIXES:
        images = Key({"image", "file_name", columns.get("image", "image")}, names_an_image)
        return read_csv(path, {"text", columns.get("text", "text")}, images)
    if suffix == ".parquet":
        return read_parquet(path)
    raise ValueError("expected a .jsonl, .json, .csv, .tsv or .parquet file, a video or a folder")


def _to_row(place: str, record: Record | str, time: Time, wanted: Columns, folder: Path, needs_text: bool) -> Row:
    if isinstance(record, str):
        return Row(place, place, UnreadableError("bad_row", record))
    cells = {field: record.get(name) for field, name in wanted.items()}
    image = cells["image"]
    if isinstance(image, dict):  # Hugging Face's Parquet files hold the image itself.
        image = image.get("bytes") if getattr(image.get("bytes"), "size", 0) else image.get("path")
    name = image.strip().replace("\\", "/") if isinstance(image, str) and not is_null(image) else ""
    content: Path | Spooled | UnreadableError
    text = None
    try:
        text = cell_note(cells["text"], f"'{wanted['text']}'")
        if text is None and needs_text:
            raise UnreadableError("bad_row", f"'{wanted['text']}' is missing, null or NaN")
        content = image if isinstance(image, Spooled) else _image_file(folder, name, wanted["image"])
    except UnreadableError as unusable:
        content = unusable.bare()
    return Row(
        place,
        as_tag(cells["id"]) or as_text(name) or place,
        content,
        text or "",
        source=as_tag(cells["source"], any_case=False),
        category=as_tag(cells["category"]),
        group=as_tag(cells["group"]),
        label=as_tag(cells["label"]),
        time=None if isinstance(time, ValueError) else time,
        time_problem=str(time) if isinstance(time, ValueError) else "",
        has_text=text is not None,
    )


def _image_file(folder: Path, name: str, column: str) -> Path:
    if not name:
        raise UnreadableError("bad_row", f"'{column}' is missing or is not a file name")
    if "://" in name or name.startswith("data:"):
        raise UnreadableError("missing_image", f"'{column}' is a URL, and a manifest names files by their paths")
    if is_video(PurePath(name)):
        raise UnreadableError("not_an_image", f"'{column}' is a video; give the command the video or its folder")
    return folder / name
