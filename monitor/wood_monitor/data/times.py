"""Times, as tables and file names spell them. One that has two meanings is refused."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import get_args

from dateutil import parser

from wood_monitor.settings.files import DateOrder, FileSettings

NUMBER = re.compile(r"\d+([.,]\d*)?")
CLOCK = (
    r"(?P<hour>\d\d?)(?:(?::|(?=\d)|(?=[-.]\d\d[-.]\d\d))[-.]?(?P<minute>\d\d)(?:[-.:]?(?P<second>\d\d(?:[.,]\d+)?))?)?"
    r"\s*(?P<half>[ap]\.?m\b\.?)?\s*"
    r"\(?(?P<zone>[a-z]{1,5})?\s*(?:(?P<sign>[+-])(?P<hours>\d\d?)[-:]?(?P<minutes>\d\d)?)?\)?"
    r"(?(sign)\s*(?:[a-z]{2,5}\b|\([^)]*\)|\[[^]]*\])?)"
)
BESIDE_A_DATE = re.compile(rf"(?:[a-z]{{3,9}}\b)?[-T_:,\s]*(?:{CLOCK})?", re.IGNORECASE)
AMONG_WORDS = re.compile(rf"(?:at |:)?(?<!\d)(?=\d\d?(?::\d\d|\s*[ap]m\b)){CLOCK}", re.IGNORECASE)
TIME_OF_DAY = re.compile(rf"(?=\d\d?(?::|\s*[ap]m)){CLOCK}", re.IGNORECASE)
# As seconds or milliseconds, these digits would lie in the 1970s or after LAST_SECOND. A column of floats adds ".0".
COMPACT_DATE = re.compile(
    r"((?:19[7-9]|20\d)\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))(\d{4}|\d{6}(?:[.,]\d+)?)?(?:[.,]0*)?"
)
YEAR_FIRST = re.compile(
    r"(?<![\d.,+-])(\d{4})(?:(?:[-./年]|(?<=^\d{4}):) ?(\d\d?)[-./:月] ?(\d\d?)(?!\d)[.日]?|(?<=^\d{4})(\d\d)(\d\d))"
)
YEAR_IN_DOUBT = re.compile(r"(?<![\d:])(\d\d?)([-./]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
# The years 2001 and 2286. Digits that lie outside them as milliseconds are a date in some other order.
FIRST_CLOCK_SECOND, LAST_SECOND = 1e9, 1e10
DAY_S, LONGEST_TIME = 86_400, 100
# Excel's numbers for the first days of 1970, 2000 and 2100.
EXCEL_1970, EXCEL_2000, EXCEL_2100 = 25_569, 36_526, 73_051

Time = float | ValueError | None


def parse_times(cells: Sequence[str], settings: FileSettings) -> list[Time]:
    """Each cell's seconds since 1970, what is wrong with it, or None if it is empty. With no zone it is in UTC.

    They go together, since one date such as 13/1/2026 settles the order of the others.
    """
    order = settings.date_order or _only_order([found for cell in cells if (found := _date_in_doubt(cell))])
    numbers = [
        number
        for cell in cells
        if NUMBER.fullmatch(cell) and 1 <= (number := float(cell.replace(",", "."))) < FIRST_CLOCK_SECOND
    ]
    may_be_excel = numbers and not settings.bare_times and EXCEL_2000 <= min(numbers) <= max(numbers) < EXCEL_2100

    def seconds(cell: str) -> float:
        if compact := COMPACT_DATE.fullmatch(cell):
            return _dated(f"{compact[1]}T{compact[2] or '00'}", order)
        if not NUMBER.fullmatch(cell):
            return _dated(cell, order)
        if may_be_excel and not re.match(r"\d{10}", cell):
            raise _DoubtError("may be a date from Excel or a count of seconds; set `bare_times` to excel or elapsed")
        if (number := float(cell.replace(",", "."))) < EXCEL_2100 and settings.bare_times == "excel":
            # A sheet often shows too few decimals to hit a whole second.
            return round((number - EXCEL_1970) * DAY_S, 3 if re.search(r"\d{8}", cell) else 0)
        if re.match(r"0\d{5}", cell) and settings.bare_times != "elapsed":
            raise _DoubtError("may be a date or a time of day; write it as one, or set `bare_times` to elapsed")
        units = (unit for unit in (1e3, 1e6, 1e9) if FIRST_CLOCK_SECOND <= number / unit < LAST_SECOND)
        return number / next(units, 1)

    def time(cell: str) -> Time:
        try:
            if len(cell) <= LONGEST_TIME and 0 <= (found := seconds(cell)) < LAST_SECOND:
                return found
        except _DoubtError as doubt:
            return ValueError(f"its time, {cell[:40]}, {doubt}")
        except (ValueError, LookupError, ArithmeticError):
            pass
        return ValueError(f"its time, {cell[:40]}, is neither a date nor a count since 1970")

    return [time(cell) if cell else None for cell in cells]


def on_dates(days: Sequence[str], cells: Sequence[str], settings: FileSettings) -> list[str]:
    """Join a column of times of day to one of dates. Other cells stay as they are."""
    are_digits = all(re.fullmatch(r"\d{3,6}|\d\d?[.,]\d+|", cell) for cell in cells)
    return [
        f"{re.split('[ T]0?0:00| 12:00:00 AM', day)[0]} {cell}"
        if day and cell and settings.bare_times != "elapsed" and (are_digits or TIME_OF_DAY.fullmatch(cell))
        else cell
        for day, cell in zip(days, cells, strict=True)
    ]


def seconds_of(moment: datetime) -> float:
    """Since 1970. With no zone it is in UTC."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def as_clock(offset_s: float) -> str:
    """Spell a place in a video as a player does, such as `0:01:30` or `0:01:30.5`."""
    minutes, milliseconds = divmod(round(1000 * offset_s), 60_000)
    return f"{minutes // 60}:{minutes % 60:02}:{milliseconds / 1000:06.3f}".rstrip("0").rstrip(".")


class _DoubtError(ValueError):
    pass


def _dated(cell: str, order: DateOrder | None) -> float:
    if found := YEAR_FIRST.search(cell):
        day, rest = date(*map(int, filter(None, found.groups()))), cell[: found.start()] + cell[found.end() :]
    elif found := _date_in_doubt(cell):
        if (dates := _dates_of(found)) and order not in dates:
            raise _DoubtError(f"may have its day in another place; set `date_order` to {' or '.join(map(str, dates))}")
        day, rest = dates[order], cell[: found.start()] + cell[found.end() :]
    elif re.match(r"\d{4}-?W", cell):
        return seconds_of(datetime.fromisoformat(cell))
    else:
        rest = found[0].removeprefix("at") if (found := AMONG_WORDS.search(cell)) else ""
        day = _date_in_words(cell.replace(rest, " ") if rest else cell, order)
    if not (clock := BESIDE_A_DATE.fullmatch(rest)):
        raise ValueError
    return _on(day, clock.groupdict(""))


def _date_in_words(words: str, order: DateOrder | None) -> date:
    """dateutil fills in whatever is missing, which shows when it is given two different things to fill in."""
    options = {"ignoretz": True, "yearfirst": order == "year_first", "dayfirst": order != "year_first"}
    first, second = (parser.parse(words, default=datetime(part, part, part), **options) for part in (1, 3))  # type: ignore[call-overload]
    if first != second or first.hour or not re.search(r"[a-zA-Z]{3}", words):
        raise ValueError
    return date(first.year, first.month, first.day)


def _on(day: date, clock: dict[str, str]) -> float:
    if clock["zone"].upper() not in ("", "Z", "UTC", "GMT") and not clock["sign"]:
        raise _DoubtError(
            f"has the zone {clock['zone']}, and such names are not unique; write its offset, as in +01:00"
        )
    hour, minute, hours, minutes = (int(clock[part] or 0) for part in ("hour", "minute", "hours", "minutes"))
    hour = hour % 12 + 12 * (clock["half"][0] in "pP") if clock["half"] and hour <= 12 else hour
    if (
        (second := float(clock["second"].replace(",", ".") or 0)) >= 61
        or hours > 14
        or (clock["sign"] and not clock["minute"])
    ):
        raise ValueError
    offset = timedelta(hours=hours, minutes=minutes) * (-1 if clock["sign"] == "-" else 1)
    return seconds_of(datetime(day.year, day.month, day.day, hour, minute) - offset) + round(second, 6)


def _date_in_doubt(cell: str) -> re.Match[str] | None:
    return None if YEAR_FIRST.search(cell[:LONGEST_TIME]) else YEAR_IN_DOUBT.search(cell[:40])


def _dates_of(found: re.Match[str]) -> dict[DateOrder | None, date]:
    """By each order in which these numbers make a date."""
    first, second, last, dates = int(found[1]), int(found[3]), int(found[4]), {}
    year = last if len(found[4]) == 4 else last + (1900 if last >= 70 else 2000)
    may_lead = len(found[1]) == len(found[4])
    readings = (year, second, first), (year, first, second), ((2000 + first) * may_lead, second, last)
    for order, parts in zip(get_args(DateOrder), readings, strict=True):
        with suppress(ValueError):
            dates[order] = date(*parts)
    return dates


def _only_order(found: Sequence[re.Match[str]]) -> DateOrder | None:
    readings = list(filter(None, map(_dates_of, found)))
    orders = [order for order in get_args(DateOrder) if all(order in dates for dates in readings)]
    is_dotted = "day_first" in orders and all(each[2] == "." and len(each[4]) == 4 for each in found)
    is_settled = len({tuple(dates[order] for dates in readings) for order in orders}) == 1
    return orders[0] if is_dotted or is_settled else None
