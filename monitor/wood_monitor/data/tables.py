"""The rows of CSV, TSV and Parquet files."""

import csv
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wood_monitor.data.cells import Entry, fold_names
from wood_monitor.data.spool import Spool

CSV_DELIMITERS = ",;\t|"
CSV_TITLE_ROWS = 20
CSV_CELL_CHARACTERS = 2**31 - 1
PARQUET_BATCH, PARQUET_BUFFER_BYTES = 16, 2**20


class Key(NamedTuple):
    """The column that every row fills: the `names` it may have, and whether a cell `fits` it."""

    names: Collection[str]
    fits: Callable[[str], bool]


def read_csv(path: Path, text_columns: Collection[str], key: Key) -> Iterator[Entry]:
    """Raises ValueError for a stray quote, which swallows the rows after it, so that none can be trusted."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = file.readlines()
    if lines and "\0" in lines[0]:
        raise ValueError("it is binary or UTF-16; save it as UTF-8")
    csv.field_size_limit(CSV_CELL_CHARACTERS)
    skipped, delimiter = _find_header(lines, text_columns, key.names)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    header = [name.strip().lower() for name in next(reader, [])]
    if twice := [name for name in header if header.count(name) > 1 and name in {*text_columns, *key.names}]:
        raise ValueError(f"it has two columns called '{twice[0]}'")
    first = skipped + reader.line_num
    try:
        for cells in reader:
            place, own = f"line {first + 1}", lines[first : skipped + reader.line_num]
            if len(own) > 1 and sum(_is_a_row(line.split(delimiter), header, key) for line in own) > 1:
                raise ValueError(f"{place}: a quote opens there and swallows the rows up to line {first + len(own)}")
            if any(cell.strip() for cell in cells[len(header) :]):
                yield place, f"it has more cells than the header; quote text that contains '{delimiter}'"
            elif any(cell.strip() for cell in cells):
                yield place, dict(zip(header, cells, strict=False))
            first += len(own)
    except csv.Error as error:
        raise ValueError(f"line {first + 1}: {error}; check its quotes") from error


def read_parquet(path: Path) -> Iterator[Entry]:
    """Bytes are set aside in a spool, since they may be whole images."""
    import pyarrow.parquet

    spool = Spool()

    def set_aside(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: set_aside(part) for name, part in value.items()}
        return spool.add(value) if isinstance(value, bytes) else value

    with pyarrow.parquet.ParquetFile(path, buffer_size=PARQUET_BUFFER_BYTES, pre_buffer=False) as file:
        # Python's own times have no room for nanoseconds.
        fields = [
            each.with_type(pyarrow.string()) if pyarrow.types.is_timestamp(each.type) else each
            for each in file.schema_arrow
        ]
        batches = (batch.cast(pyarrow.schema(fields)) for batch in file.iter_batches(PARQUET_BATCH))
        records = (record for batch in batches for record in batch.to_pylist())
        for number, record in enumerate(records, 1):
            yield f"row {number}", fold_names(set_aside(record))


def _find_header(lines: list[str], *wanted: Collection[str]) -> tuple[int, str]:
    """Spreadsheets put titles above the header, and take their delimiter from the locale."""
    for names in wanted:
        for index, line in enumerate(lines[:CSV_TITLE_ROWS]):
            for delimiter in CSV_DELIMITERS:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if len(cells) > 1 and any(cell.strip().lower() in names for cell in cells):
                    return index, delimiter
    return 0, max(CSV_DELIMITERS, key="".join(lines[:1]).count)


def _is_a_row(cells: Sequence[str], header: Sequence[str], key: Key) -> bool:
    """Whether a line has a key of its own. It is sought from both ends, since a text may hold the delimiter."""
    return any(
        key.fits(cells[place].strip().strip('"'))
        for index, name in enumerate(header)
        if name in key.names
        for place in (index, index - len(header))
        if -len(cells) <= place < len(cells)
    )
