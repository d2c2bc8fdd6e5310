"""What both commands print: errors, tables and progress bars."""

import math
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import version
from typing import Annotated, TypeVar

import structlog
import typer
from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.text import as_text, printable

Item = TypeVar("Item")

# Markup is off so that ids and file names print as they are.
notices = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_plan = ContextVar[tuple[Mapping[str, float], float]]("plan")


def new_app(summary: str) -> typer.Typer:
    """Make a Typer application that has `--version`, and shows its help when given no arguments."""
    app = typer.Typer(help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def options(
        _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
    ) -> None: ...

    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(version("wood-monitor"))
        raise typer.Exit


def run_app(app: typer.Typer, name: str) -> None:
    """Run a command. A failure that the user can fix is one line and exit status 1."""
    # Such an image is refused anyway. This is set here, since the filters of a program that imports us are its own.
    warnings.filterwarnings("ignore", "Image size .* exceeds limit", module="PIL")
    structlog.configure(logger_factory=lambda *_: structlog.PrintLogger(sys.stderr))  # Standard output may be JSON.
    try:
        app(prog_name=name)
    except (WoodError, UnreadableError, OSError) as error:
        notices.print(f"error: {printable(str(error))}")
        sys.exit(1)


def warn(message: str) -> None:
    """Print a warning to standard error, with its control characters escaped."""
    notices.print(f"warning: {printable(message)}")


def print_json(value: object) -> None:
    """Print a value as JSON on one line, in UTF-8 whatever the locale."""
    typer.echo(to_json(value))


def print_table(headings: Sequence[str], rows: Iterable[Iterable[object]], title: str | None = None) -> None:
    """Print a table to standard output. Cells are never read as markup, and none is cut short."""
    table = Table(title=title, box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(printable(heading), overflow="fold")
    for row in rows:
        table.add_row(*(printable(as_text(cell)) for cell in row))
    Console(markup=False, emoji=False, highlight=False).print(table)


@contextmanager
def planned(work: Mapping[str, float]) -> Iterator[None]:
    """Have `progress` tell the time until all these steps are done: its labels, in order, with their shares."""
    token = _plan.set((work, time.monotonic()))
    try:
        yield
    finally:
        _plan.reset(token)


def progress(items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
    """Yield the items, and show a bar on a terminal, or a line for each quarter in a log."""
    if notices.is_terminal:
        with Progress(console=notices) as bar:
            task = bar.add_task(label, total=total)
            for done, item in enumerate(items, 1):
                yield item
                bar.update(task, completed=done, description=label + _time_left(label, done / total) * (done < total))
        return
    for done, item in enumerate(items, 1):
        yield item
        if 4 * done // total > 4 * (done - 1) // total:
            notices.print(f"{label}: {100 * done // total}%{_time_left(label, done / total)}")


def _time_left(label: str, share: float) -> str:
    work, started = _plan.get(({}, 0))
    if not work.get(label):
        return ""
    done = sum(list(work.values())[: list(work).index(label)]) + share * work[label]
    return f" (about {math.ceil((time.monotonic() - started) * (sum(work.values()) / done - 1) / 60)} min left in all)"


def in_batches(items: Sequence[Item], size: int, label: str) -> Iterator[Sequence[Item]]:
    """Yield slices of up to `size` items, and show the progress under `label`."""
    starts = range(0, len(items), size)
    return (items[start : start + size] for start in progress(starts, len(starts), label))
