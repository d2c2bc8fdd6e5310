"""Times, as tables and file names spell them. One that has two meanings is refused."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import get_args

from dateutil import parser

from wood_monitor.settings.files import DateOrder, FileSettings

NUMBER = re.compile(r"\d+([.,]\d*)?")
TIME_OF_DAY = re.compile(r"\d\d?(:\d\d){1,2}([.,]\d+)?(\s*[ap]m)?", re.IGNORECASE)
# As seconds or milliseconds, these digits would lie in the 1970s or after LAST_SECOND. A column of floats adds ".0".
COMPACT_DATE = re.compile(
    r"((?:19[7-9]|20\d)\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))(\d{4}|\d{6}(?:[.,]\d+)?)?(?:[.,]0*)?"
)
YEAR_FIRST = re.compile(r"(\d{4})([-./:]) ?(\d\d?)\2 ?(\d\d?)(?!\d)\.?")
YEAR_IN_DOUBT = re.compile(r"(?<![\d:])(\d\d?)([-./]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
# The years 2001 and 2286. Digits that lie outside them as milliseconds are a date in some other order.
FIRST_CLOCK_SECOND, LAST_SECOND = 1e9, 1e10
DAY_S = 86_400
# Excel's numbers for the first days of 1970, 2000 and 2100.
EXCEL_1970, EXCEL_2000, EXCEL_2100 = 25_569, 36_526, 73_051

Time = float | ValueError | None


def parse_times(cells: Sequence[str], settings: FileSettings) -> list[Time]:
    """Each cell's seconds since 1970, what is wrong with it, or None if it is empty. With no zone it is in UTC.

    They go together, since one date such as 13/1/2026 settles the order of the others.
    """
    order = settings.date_order or _only_order([found for cell in cells if (found := _date_in_doubt(cell))])
    numbers = [float(cell.replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell)]
    may_be_excel = not settings.bare_times and all(EXCEL_2000 <= number < EXCEL_2100 for number in numbers)

    def seconds(cell: str) -> float:
        if compact := COMPACT_DATE.fullmatch(cell):
            return _dated(f"{compact[1]}T{compact[2] or '00'}", order)
        if not NUMBER.fullmatch(cell):
            return _dated(cell, order)
        if may_be_excel:
            raise _DoubtError("may be a date from Excel or a count of seconds; set `bare_times` to excel or elapsed")
        if (number := float(cell.replace(",", "."))) < EXCEL_2100 and settings.bare_times == "excel":
            # A sheet often shows too few decimals to hit a whole second.
            return round((number - EXCEL_1970) * DAY_S, 3 if re.search(r"\d{8}", cell) else 0)
        if re.match(r"0\d{5}", cell) or LAST_SECOND <= number < 1000 * FIRST_CLOCK_SECOND:
            raise ValueError
        return number if number < LAST_SECOND else number / 1000

    def time(cell: str) -> Time:
        try:
            if 0 <= (found := seconds(cell)) < LAST_SECOND:
                return found
        except _DoubtError as doubt:
            return ValueError(f"its time, {cell[:40]}, {doubt}")
        except (ValueError, ArithmeticError):
            pass
        return ValueError(f"its time, {cell[:40]}, is neither a date nor seconds or milliseconds since 1970")

    return [time(cell) if cell else None for cell in cells]


def on_date(day: str, cell: str) -> str:
    """A time of day with the date from another column. Any other cell stays as it is."""
    return f"{re.split(r'[ T]00:00', day)[0]} {cell}" if day and TIME_OF_DAY.fullmatch(cell) else cell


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
    """dateutil would guess at the order, at a missing part and at a zone, so it is left no choice."""
    if re.match(r"\d{4}-?\d\d-?\d\d($|[T ]\d\d)", cell):
        with suppress(ValueError):
            return seconds_of(datetime.fromisoformat(cell))
    if found := YEAR_FIRST.match(cell):
        cell = f"{date(int(found[1]), int(found[3]), int(found[4]))} {cell[found.end() :]}"
    elif found := _date_in_doubt(cell):
        if not order and _dates_of(found):
            orders = " or ".join(map(str, _dates_of(found)))
            raise _DoubtError(f"does not show which number is the day; set `date_order` to {orders}")
        if order not in _dates_of(found):
            raise ValueError
        cell = f"{cell[: found.start()]}{_dates_of(found)[order]} {cell[found.end() :]}"
    elif not (re.search(r"[a-zA-Z]{3}", cell) and re.search(r"(?<![\d+])(19|20)\d\d|\d\d?-[a-zA-Z]{3}-\d\d\b", cell)):
        raise ValueError
    if len(cell) > 100 or re.search(r"\d\.\d\d?(\s|$)", re.sub(r":\d\d\.", "", cell)):
        raise ValueError  # 12.30 would be taken for half past twelve only by some.
    cell = re.sub(r"(GMT|UTC)(?=[+-])|\(.*\)", "", cell)  # It would turn the sign of GMT+1 round.
    first, second = (parser.parse(cell, default=datetime(year, year, year), tzinfos=_zone) for year in (1, 3))
    if first != second:
        raise ValueError
    return seconds_of(first)


def _zone(name: str | None, offset_s: int | None) -> int:
    if name and offset_s is None:
        raise _DoubtError(f"has the zone {name}, and such names are not unique; write its offset, as in +01:00")
    return offset_s or 0


def _date_in_doubt(cell: str) -> re.Match[str] | None:
    return None if YEAR_FIRST.match(cell) else YEAR_IN_DOUBT.search(cell[:40])


def _dates_of(found: re.Match[str]) -> dict[DateOrder | None, date]:
    """By each order in which these numbers make a date."""
    first, second, last, dates = int(found[1]), int(found[3]), int(found[4]), {}
    year, may_lead = last if len(found[4]) == 4 else 2000 + last, len(found[1]) == len(found[4])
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
