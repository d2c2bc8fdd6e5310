"""Notes that each hold for a span of time, from a CSV file beside the footage."""

import csv
import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from wood_monitor.data.cells import Record, as_note, as_tag
from wood_monitor.data.tables import Key, read_csv
from wood_monitor.data.times import parse_time
from wood_monitor.errors import UnreadableError, WoodError

OFFSET = re.compile(r"(\d+:){0,2}\d+([.,]\d*)?")
# A smaller number counts from the start of the footage. As a time since 1970, this is in 2001.
FIRST_CLOCK_SECOND = 1e9
# Frames' times are sums of rounded numbers.
EARLY_S = 0.0005


class Span(NamedTuple):
    """A note from `start` until just before `end`, or until the next note. An empty `source` stands for all."""

    place: str
    source: str
    start: float
    end: float | None
    text: str | None

    def counted_from(self, origin: float) -> "Span":
        """The span in seconds since 1970, for footage that starts at `origin`."""

        def absolute(time: float) -> float:
            return time if time >= FIRST_CLOCK_SECOND else origin + time

        return self._replace(start=absolute(self.start), end=None if self.end is None else absolute(self.end))


def read_spans(path: Path, text_column: str) -> list[Span]:
    """Raises WoodError for any row that cannot be read, since its frames would silently get another note or none."""
    try:
        return list(_spans(path, text_column))
    except UnicodeDecodeError:
        raise WoodError(f"cannot read the notes {path}: it is not UTF-8; save it as UTF-8") from None
    except (OSError, ValueError, csv.Error) as error:
        raise WoodError(f"cannot read the notes {path}: {getattr(error, 'strerror', None) or error}") from None


def spans_at(times: Sequence[float], spans: Sequence[Span]) -> list[Span | None]:
    """The span that holds at each of the ascending `times`. Of several, that is the one that started last."""
    found: list[Span | None] = [None] * len(times)
    ordered = sorted(spans, key=lambda span: span.start)
    for span, next_start in zip(ordered, [*(span.start for span in ordered[1:]), math.inf], strict=False):
        end = next_start if span.end is None else span.end
        first, last = bisect_left(times, span.start - EARLY_S), bisect_left(times, end - EARLY_S)
        found[first:last] = [span] * (last - first)
    return found


def _spans(path: Path, text_column: str) -> Iterator[Span]:
    for place, record in read_csv(path, {"text", text_column}, Key({"start"}, _is_a_time)):
        try:
            if isinstance(record, str):
                raise ValueError(record)
            yield _span(f"{path.name}, {place}", record, text_column if text_column in record else "text")
        except (ValueError, UnreadableError) as error:
            raise ValueError(f"{place}: {error}") from None


def _span(place: str, record: Record, text_column: str) -> Span:
    start, end = (_seconds(as_tag(record.get(name))) for name in ("start", "end"))
    if start is None or text_column not in record:
        raise ValueError(f"it needs a 'start' and a 'text', and has {', '.join(filter(record.get, record))}")
    if end is not None and end <= start and (start < FIRST_CLOCK_SECOND) == (end < FIRST_CLOCK_SECOND):
        raise ValueError("its end is not after its start")
    text = as_note(record[text_column], f"'{text_column}'")
    source = as_tag(record.get("source"), any_case=False)
    return Span(place, source, start, end, text if text and text.strip() else None)


def _seconds(cell: str) -> float | None:
    if ":" in cell and OFFSET.fullmatch(cell):
        return sum(float(part) * 60.0**power for power, part in enumerate(cell.replace(",", ".").split(":")[::-1]))
    return parse_time(cell)


def _is_a_time(cell: str) -> bool:
    try:
        return _seconds(cell) is not None
    except ValueError:
        return False
