"""Notes that each hold for a span of time, from a CSV file beside the footage."""

import csv
import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from wood_monitor.data.cells import Record, as_tag, cell_note
from wood_monitor.data.tables import Key, read_csv
from wood_monitor.data.times import DAY_S, FIRST_CLOCK_SECOND, TIME_OF_DAY, Time, on_dates, parse_times
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.settings.files import FileSettings

COLUMNS = ("start", "end", "date", "source", "text")
ELAPSED = re.compile(r"(\d+:){1,2}\d+([.,]\d*)?")
# Frames' times are sums of rounded numbers.
EARLY_S = 0.0005


class Moment(NamedTuple):
    """`seconds` are since 1970, or if too few for that, since the footage's start. It may also be a time `of_day`."""

    seconds: float | None
    of_day: float | None = None


class Span(NamedTuple):
    """A note from `start` until just before `end`, or until the next note. An empty `source` stands for all."""

    place: str
    source: str
    start: float
    end: float | None
    text: str | None


class Note(NamedTuple):
    """A row of a table, before it is known when the footage starts."""

    place: str
    source: str
    start: Moment
    end: Moment
    text: str | None


def read_notes(path: Path, text_column: str, settings: FileSettings, notify: Callable[[str], None]) -> list[Note]:
    """Raises WoodError for any row that cannot be read, since its frames would silently get another note or none."""
    try:
        entries = list(read_csv(path, {"text", text_column}, Key({"start"}, _is_a_time)))
        notes = list(_notes(path.name, entries, text_column, settings))
    except UnicodeDecodeError:
        raise WoodError(f"cannot read the notes {path}: it is not UTF-8; save it as UTF-8") from None
    except (OSError, ValueError, csv.Error) as error:
        raise WoodError(f"cannot read the notes {path}: {getattr(error, 'strerror', None) or error}") from None
    if others := {name for _, record in entries for name in record if name} - {*COLUMNS, text_column}:
        notify(
            f"Ignoring the columns {', '.join(sorted(others))} of {path.name}, and reading only {', '.join(COLUMNS)}"
        )
    return notes


def placed(notes: Sequence[Note], first: float, last: float, settings: FileSettings) -> list[Span]:
    """In seconds since 1970, for footage between these times. Raises WoodError if they may be times of day too."""
    midnight = first - first % DAY_S

    def of_day(moment: Moment) -> float:
        """On the footage's first day, or on the next if only that has frames then."""
        time = midnight + (moment.of_day or 0)
        return time + DAY_S if time < first and time + DAY_S <= last else time

    def is_of_day(moment: Moment) -> bool:
        return moment.of_day is not None and (moment.seconds is None or settings.bare_times == "time_of_day")

    def absolute(moment: Moment) -> float:
        seconds = moment.seconds or 0
        return seconds if seconds >= FIRST_CLOCK_SECOND else of_day(moment) if is_of_day(moment) else first + seconds

    def span(note: Note) -> Span:
        start, end = absolute(note.start), None if note.end == Moment(None) else absolute(note.end)
        if end is not None and note.end.of_day is not None and end < start - DAY_S / 2:
            end += DAY_S  # It is after midnight.
        if end is not None and end <= start:
            raise WoodError(f"cannot place the notes ({note.place}): its end is not after its start")
        return Span(note.place, note.source, start, end, note.text)

    if not settings.bare_times and first >= FIRST_CLOCK_SECOND and all(each.start.of_day is not None for each in notes):
        for note in (each for each in notes if (each.start.seconds or 0) < FIRST_CLOCK_SECOND):
            if first <= of_day(note.start) <= last and of_day(note.start) != absolute(note.start):
                raise WoodError(
                    f"cannot place the notes ({note.place}): the start may be a time of day, or count from the "
                    "footage's first frame; set `bare_times` to time_of_day or elapsed"
                )
    return list(map(span, notes))


def spans_at(times: Sequence[float], spans: Sequence[Span]) -> list[Span | None]:
    """The span that holds at each of the ascending `times`. Of several, that is the one that started last."""
    found: list[Span | None] = [None] * len(times)
    ordered = sorted(spans, key=lambda span: span.start)
    for span, next_start in zip(ordered, [*(span.start for span in ordered[1:]), math.inf], strict=False):
        end = next_start if span.end is None else span.end
        first, last = bisect_left(times, span.start - EARLY_S), bisect_left(times, end - EARLY_S)
        found[first:last] = [span] * (last - first)
    return found


def _notes(
    name: str, entries: Sequence[tuple[str, Record | str]], text_column: str, settings: FileSettings
) -> Iterator[Note]:
    records = [record if isinstance(record, dict) else {} for _, record in entries]
    cells = [as_tag(each.get(edge)) for each in records for edge in ("start", "end")]
    dated = on_dates([as_tag(each.get("date")) for each in records for _ in range(2)], cells, settings)
    moments = map(_moment, cells, parse_times(dated, settings))
    for place, record in entries:
        try:
            if isinstance(record, str):
                raise ValueError(record)
            start, end, column = next(moments), next(moments), text_column if text_column in record else "text"
            if start == Moment(None) or column not in record:
                raise ValueError(f"it needs a 'start' and a 'text', and has {', '.join(filter(record.get, record))}")
            text = cell_note(record[column], f"'{column}'")
        except (ValueError, UnreadableError) as error:
            raise ValueError(f"{place}: {error}") from None
        source = as_tag(record.get("source"), any_case=False)
        yield Note(f"{name}, {place}", source, start, end, text if text and text.strip() else None)


def _moment(cell: str, time: Time) -> Moment:
    seconds = of_day = None
    if ELAPSED.fullmatch(cell):
        seconds = sum(float(part) * 60.0**power for power, part in enumerate(cell.replace(",", ".").split(":")[::-1]))
    if TIME_OF_DAY.fullmatch(cell) and isinstance(
        found := parse_times([f"1970-01-01 {cell}"], FileSettings())[0], float
    ):
        of_day = found
    if isinstance(time, ValueError) and seconds is None and of_day is None:
        raise time
    return Moment(time if isinstance(time, float) else seconds, of_day)


def _is_a_time(cell: str) -> bool:
    return bool(re.fullmatch(r"\d[-\d:.,/+ TZapmAPM]*", cell))
