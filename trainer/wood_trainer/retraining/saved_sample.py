"""A sample of traffic as a Parquet manifest, so that a model's base set outlives Kafka's retention."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from wood_monitor.data.manifest import Row
from wood_monitor.data.tables import PARQUET_BATCH
from wood_monitor.errors import WoodError
from wood_monitor.output_files import replacing
from wood_monitor.terminal import notices

FORMAT_KEY, FORMAT_VERSION = b"wood_format_version", 1
TAGS = ("id", "source", "category", "group")


def save_sample(rows: Sequence[Row], folder: Path, stem: str) -> Path:
    """Write the rows to a new file, and return its path. An earlier sample stays, since a model may name it."""
    import pyarrow.parquet

    columns = {"image": "binary", "text": "string", "time": "float64"} | dict.fromkeys(TAGS, "string")
    schema = pyarrow.schema(columns, metadata={FORMAT_KEY: str(FORMAT_VERSION)})
    path = folder / f"{stem}-{datetime.now(UTC):%Y%m%d-%H%M%S}.parquet"
    options = {"compression": "none", "write_statistics": False}
    with replacing(path) as file, pyarrow.parquet.ParquetWriter(file, schema, **options) as writer:
        for start in range(0, len(rows), PARQUET_BATCH):
            writer.write(pyarrow.Table.from_pylist(list(map(_cells, rows[start : start + PARQUET_BATCH])), schema))
    notices.print(f"Saved the {len(rows):,} pairs as {path}, which `retrain` will need")
    return path


def is_saved_sample(manifest: Path) -> bool:
    """Whether `save_sample` wrote this manifest. Raises WoodError if a later release did."""
    if manifest.suffix != ".parquet":
        return False
    import pyarrow.parquet

    try:
        found = int((pyarrow.parquet.read_schema(manifest).metadata or {}).get(FORMAT_KEY, 0))
    except (OSError, ValueError):
        return False  # Reading its rows gives the cause.
    if found > FORMAT_VERSION:
        raise WoodError(f"the base set {manifest} has format {found}; upgrade wood-monitor")
    return found > 0


def _cells(row: Row) -> dict[str, object]:
    cells = {"image": row.read_image(), "text": row.text if row.has_text else None, "time": row.time}
    return cells | {tag: getattr(row, tag) for tag in TAGS}
