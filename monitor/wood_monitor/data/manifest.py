"""Pairs on disk: JSON Lines, CSV, Parquet, or a folder of images."""

import csv
import hashlib
import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from wood_monitor.data.spool import Spool, Spooled
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.settings.groups import MAX_IMAGE_BYTES
from wood_monitor.text import as_text

FIELDS = ("image", "text", "id", "source", "category", "group", "label", "time")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".dcm")
FOLDER_INDEXES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
CSV_DELIMITERS = ",;\t|"
CSV_TITLE_ROWS = 20
PARQUET_BATCH, PARQUET_BUFFER_BYTES = 16, 2**20
NUMBER = re.compile(r"\d+([.,]\d*)?")
# As seconds this is the year 5138, and as milliseconds 1973.
FIRST_MILLISECOND = 1e11
# In the year 2286. Beyond it lie dates such as 20260301120000, which would pass for milliseconds.
LAST_SECOND = 1e10

Record = dict[str, Any]
Columns = Mapping[str, str]


@dataclass(frozen=True)
class Row:
    """One pair. `image` is a file, its bytes, or why the row cannot be used. Absent values are empty.

    `time` is in seconds since 1970. `camera` numbers the fixed cameras from 1, once the trainer has found them.
    """

    place: str
    id: str
    image: Path | Spooled | bytes | UnreadableError
    text: str = ""
    source: str = ""
    category: str = ""
    group: str = ""
    label: str = ""
    time: float | None = None
    time_problem: str = ""
    has_text: bool = True
    camera: int = 0

    def read_image(self) -> bytes:
        """Return the image file's bytes, or raise UnreadableError."""
        if isinstance(self.image, UnreadableError):
            raise self.image
        if isinstance(self.image, bytes):
            return self.image
        try:
            if isinstance(self.image, Path) and self.image.stat().st_size > MAX_IMAGE_BYTES:
                raise UnreadableError("image_too_large", f"the image file has more than {MAX_IMAGE_BYTES:,} bytes")
            return self.image.read_bytes()
        except MemoryError:
            raise UnreadableError("image_too_large", "there is too little memory to read the image file") from None
        except (OSError, ValueError) as error:
            raise UnreadableError("missing_image", f"the image file cannot be read: {error}") from error

    def image_identity(self) -> str:
        """A digest of the image's bytes, which is equal for copies of one file, whatever they are called."""
        return hashlib.sha256(self.read_image()).hexdigest()


def read_manifest(
    path: Path, columns: Columns | None = None, borrowed: bool = False, needs_text: bool = True
) -> list[Row]:
    """Return every row, bad ones too. `columns` maps our field names to the file's.

    `borrowed` ones were given for another manifest, and apply only where this one has them. Unless it
    `needs_text`, a row may lack one, and then has `has_text` false.
    """
    if path.is_dir():
        path = next((path / name for name in FOLDER_INDEXES if (path / name).is_file()), path)
    columns = {field: name.strip().lower() for field, name in (columns or {}).items()}
    try:
        records = list(_read_records(path, {"text", columns.get("text", "text")}, needs_text))
    except UnicodeDecodeError as error:
        raise WoodError(f"cannot read the manifest {path}: it is not UTF-8; save it as UTF-8") from error
    except (OSError, ValueError, csv.Error) as error:
        raise WoodError(f"cannot read the manifest {path}: {getattr(error, 'strerror', None) or error}") from error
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
    folder = path if path.is_dir() else path.parent
    return [_to_row(place, record, wanted, folder, needs_text) for place, record in records]


def _read_records(path: Path, text_columns: Collection[str], needs_text: bool) -> Iterator[tuple[str, Record | str]]:
    """Yield each row's place, with its values or with what is wrong with it."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return _read_folder(path, needs_text)
    path.stat()
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _read_json_lines(path)
    if suffix in (".csv", ".tsv"):
        return _read_csv(path, text_columns)
    if suffix == ".parquet":
        return _read_parquet(path)
    raise ValueError("expected a .jsonl, .csv, .tsv or .parquet file, or a folder")


def _read_json_lines(path: Path) -> Iterator[tuple[str, Record | str]]:
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            yield (
                f"line {number}",
                _fold_names(record) if isinstance(record, dict) else "it is not a JSON object",
            )


def _read_csv(path: Path, text_columns: Collection[str]) -> Iterator[tuple[str, Record | str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = file.readlines()
    skipped, delimiter = _find_header(lines, text_columns)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    header = next(reader, [])
    while True:
        place = f"line {skipped + reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            # A stray quote swallows the rows after it, so none of them can be trusted.
            raise ValueError(f"{place}: {error}; check its quotes") from error
        if any(cell.strip() for cell in cells[len(header) :]):
            yield place, f"it has more cells than the header; quote text that contains '{delimiter}'"
        elif any(cell.strip() for cell in cells):
            yield place, _fold_names(dict(zip(header, cells, strict=False)))


def _find_header(lines: list[str], text_columns: Collection[str]) -> tuple[int, str]:
    """Spreadsheets put titles above the header, and take their delimiter from the locale."""
    for index, line in enumerate(lines[:CSV_TITLE_ROWS]):
        for delimiter in CSV_DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len(cells) > 1 and any(cell.strip().lower() in text_columns for cell in cells):
                return index, delimiter
    return 0, max(CSV_DELIMITERS, key="".join(lines[:1]).count)


def _read_parquet(path: Path) -> Iterator[tuple[str, Record | str]]:
    import pyarrow.parquet

    spool = Spool()

    def set_aside(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: set_aside(part) for name, part in value.items()}
        return spool.add(value) if isinstance(value, bytes) and value else value

    with pyarrow.parquet.ParquetFile(path, buffer_size=PARQUET_BUFFER_BYTES, pre_buffer=False) as file:
        records = (record for batch in file.iter_batches(PARQUET_BATCH) for record in batch.to_pylist())
        for number, record in enumerate(records, 1):
            yield f"row {number}", _fold_names(set_aside(record))


def _read_folder(folder: Path, needs_text: bool) -> Iterator[tuple[str, Record | str]]:
    for image in sorted(folder.rglob("*")):
        relative = image.relative_to(folder)
        if image.suffix.lower() not in IMAGE_SUFFIXES or any(part.startswith(".") for part in relative.parts):
            continue
        if not needs_text and not image.with_suffix(".txt").exists():
            yield as_text(relative.as_posix()), {"image": relative.as_posix()}
            continue
        try:
            text = image.with_suffix(".txt").read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError):
            yield as_text(relative.as_posix()), "it has no UTF-8 .txt file of the same name beside it"
        else:
            yield as_text(relative.as_posix()), {"image": relative.as_posix(), "text": text}


def _fold_names(record: Record) -> Record:
    return {name.strip().lower(): value for name, value in record.items()}


def _to_row(place: str, record: Record | str, wanted: Columns, folder: Path, needs_text: bool) -> Row:
    if isinstance(record, str):
        return Row(place, place, UnreadableError("bad_row", record))
    cells = {field: record.get(name) for field, name in wanted.items()}
    image = cells.pop("image")
    # Some Parquet writers do not mark their texts as such.
    cells |= {
        field: cell.read_bytes().decode(errors="backslashreplace")
        for field, cell in cells.items()
        if isinstance(cell, Spooled)
    }
    text = cells["text"]
    if isinstance(image, dict):  # Hugging Face's Parquet files hold the image itself.
        image = image.get("bytes") or image.get("path")
    tags: dict[str, Any] = {field: as_text(cells[field]).strip() for field in ("source", "category", "group", "label")}
    name = image.strip().replace("\\", "/") if isinstance(image, str) else ""
    row_id = as_text(cells["id"]).strip() or as_text(name) or place
    content: Path | Spooled | UnreadableError
    if (text is None and needs_text) or isinstance(text, list | dict):
        content = UnreadableError("bad_row", f"'{wanted['text']}' is missing or is not one text")
    elif isinstance(image, Spooled):
        content = image
    elif name:
        content = folder / name
    else:
        content = UnreadableError("bad_row", f"'{wanted['image']}' is missing or is not a file name")
    try:
        time, problem = parse_time(cells["time"]), ""
    except ValueError as error:
        time, problem = None, str(error)
    return Row(
        place, row_id, content, as_text(text), **tags, time=time, time_problem=problem, has_text=text is not None
    )


def parse_time(cell: object) -> float | None:
    """Seconds since 1970, from ISO 8601 or from seconds or milliseconds. A time that names no zone is in UTC."""
    if not (text := as_text(cell).strip()):
        return None
    try:
        if not NUMBER.fullmatch(text):
            moment = datetime.fromisoformat(text)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        elif (seconds := float(text.replace(",", "."))) >= FIRST_MILLISECOND:
            seconds /= 1000
    except ValueError:
        seconds = -1
    if not 0 <= seconds < LAST_SECOND:
        raise ValueError(f"its time, {text[:40]}, is neither ISO 8601 nor seconds or milliseconds since 1970")
    return seconds
