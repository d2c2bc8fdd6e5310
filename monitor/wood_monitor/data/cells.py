"""The values in a manifest, whatever its format: which stand for nothing, and which can be a note."""

from typing import Any

from wood_monitor.data.spool import Spooled
from wood_monitor.errors import UnreadableError
from wood_monitor.text import as_text, is_null

Record = dict[str, Any]
# A row's place, with its values or with what is wrong with it.
Entry = tuple[str, Record | str]


def fold_names(record: Record) -> Record:
    """Put the column names in lower case, without spaces around them."""
    return {name.strip().lower(): value for name, value in record.items()}


def as_tag(cell: object, any_case: bool = True) -> str:
    """A cell as a name, which is empty for a null. Without `any_case`, `NaT` is a null and `NAT` a name."""
    if isinstance(cell, Spooled):  # Some Parquet writers do not mark their texts as such.
        cell = cell.read_bytes().decode(errors="backslashreplace")
    return "" if is_null(cell, any_case) else as_text(cell).strip()


def as_note(cell: object, name: str) -> str | None:
    """A cell as a note, or None for a null. Raises UnreadableError, with `name` for the cell, if it is no text."""
    if isinstance(cell, Spooled | bytes):
        try:
            cell = (cell if isinstance(cell, bytes) else cell.read_bytes()).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UnreadableError("bad_row", f"{name} is not UTF-8") from None
    if isinstance(cell, list | dict | bool):
        raise UnreadableError("bad_row", f"{name} is a {type(cell).__name__}, and not one text")
    if isinstance(cell, str) and "\0" in cell:
        raise UnreadableError("bad_row", f"{name} has NUL characters, so it is binary or UTF-16")
    return None if is_null(cell) else as_text(cell)
