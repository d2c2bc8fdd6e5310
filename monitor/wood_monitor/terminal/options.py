"""The flags and arguments that several commands share, and how their values are read."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from wood_monitor.data.manifest import FIELDS, Row, read_manifest
from wood_monitor.errors import WoodError
from wood_monitor.settings.files import FileSettings
from wood_monitor.terminal import notices
from wood_monitor.text import as_text, printable

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
DURATION_PART = re.compile(r"(\d+(?:\.\d+)?) *([smhd]) *")

ManifestArgument = Annotated[
    Path, typer.Argument(metavar="MANIFEST", help="Pairs in a JSON, CSV or Parquet file, a video, or a folder.")
]
ModelOption = Annotated[Path | None, typer.Option(help="A folder that `wood-trainer fit` wrote, or a registry.")]
KafkaOption = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Brokers. Default: the local stack.")]
PrefixOption = Annotated[str | None, typer.Option(help="Starts the topics', group's and keys' names. Default: wood.")]
RedisOption = Annotated[str | None, typer.Option(metavar="URL", help="Default: the local stack.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
WhyOption = Annotated[str, typer.Option(metavar="TEXT", parser=as_text, help="The reason, for the record.")]
ConfigOption = Annotated[Path | None, typer.Option(envvar="WOOD_CONFIG", help="A YAML file of settings.")]
BackboneOption = Annotated[
    str, typer.Option(metavar="NAME_OR_DIR", help="A CLIP or SigLIP model on Hugging Face, or its folder.")
]
SeedOption = Annotated[int, typer.Option(min=0, max=2**32)]
CacheOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Keep encodings here for the next run.")]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="FIELD=NAME", help="Read a field from another column, as in text=caption."),
]
FootageFpsOption = Annotated[
    float | None, typer.Option("--fps", min=1e-6, max=1000, help="Frames to take from each second of a video.")
]
FootageSourceOption = Annotated[
    str | None, typer.Option(metavar="NAME", parser=as_text, help="For footage, and for rows that name no source.")
]


def read_rows(
    manifest: Path,
    column_options: list[str] | None,
    settings: FileSettings,
    borrowed: bool = False,
    needs_text: bool = True,
    fps: float | None = None,
    source: str | None = None,
) -> list[Row]:
    """Read a manifest as `read_manifest` does, with its columns given as `--column FIELD=NAME` values."""
    columns = {}
    for option in column_options or []:
        field, _, name = option.partition("=")
        if field not in FIELDS or not name:
            raise WoodError(f"--column {option}: expected FIELD=NAME, with FIELD one of {', '.join(FIELDS)}")
        columns[field] = name
    return read_manifest(
        manifest,
        columns,
        borrowed,
        needs_text,
        fps=fps,
        source=source,
        settings=settings,
        notify=lambda line: notices.print(printable(line)),
    )


def check_parent(flag: str, path: Path) -> None:
    """Raise WoodError unless the nearest existing folder above `path` is writable, before any slow work starts."""
    parent = next(folder for folder in path.resolve().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise WoodError(f"{flag} {path} cannot be written, because {parent} is not a writable folder")


def parse_duration(flag: str, text: str) -> float:
    """Convert a duration such as `90m` or `1h30m` to seconds. `flag` names the option in an error."""
    folded = text.strip().lower()
    seconds = sum(float(amount) * SECONDS[unit] for amount, unit in DURATION_PART.findall(folded))
    if DURATION_PART.sub("", folded) or not 0.001 <= seconds <= 366 * SECONDS["d"]:
        raise WoodError(f"{flag} {text}: expected up to a year in s, m, h or d, such as 90m, 1h30m or 1d")
    return seconds
