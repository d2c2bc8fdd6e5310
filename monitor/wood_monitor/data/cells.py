"""The values in a manifest, whatever its format: which stand for nothing, and which can be a note."""

from typing import Any

from wood_monitor.data.spool import Spooled
from wood_monitor.errors import UnreadableError
from wood_monitor.notes import as_note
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


def cell_note(cell: object, name: str) -> str | None:
    """As `as_note`, for a cell or a file that may still be in bytes."""
    try:
        content = cell.read_bytes() if isinstance(cell, Spooled) else cell
        return as_note(content.decode("utf-8-sig") if isinstance(content, bytes) else content, name)
    except UnicodeDecodeError:
        raise UnreadableError("bad_row", f"{name} is not UTF-8") from None
    except UnreadableError as problem:
        raise UnreadableError("bad_row", problem.detail) from None
