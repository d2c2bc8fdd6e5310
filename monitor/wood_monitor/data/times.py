"""Times, as manifests and file names spell them."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from wood_monitor.text import as_text

NUMBER = re.compile(r"\d+([.,]\d*)?")
# As seconds or milliseconds, these digits would lie in the 1970s or after LAST_SECOND. A column of floats adds ".0".
COMPACT_DATE = re.compile(
    r"((?:19[7-9]|20\d)\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))(\d{4}|\d{6}(?:[.,]\d+)?)?(?:[.,]0*)?"
)
# As seconds this is the year 5138, and as milliseconds 1973.
FIRST_MILLISECOND = 1e11
# In the year 2286. Beyond it lie microseconds and mistyped dates, which would pass for milliseconds.
LAST_SECOND = 1e10
NAMED_TIME = re.compile(
    r"(?<!\d)(?:(20\d\d)[-_.]?(\d\d)[-_.]?(\d\d)[-_T /]?(\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)Z?|(1\d{9}(?:\d{3})?))(?!\d)"
)


def parse_time(cell: object) -> float | None:
    """Seconds since 1970, from ISO 8601 or from seconds or milliseconds. A time that names no zone is in UTC."""
    if not (text := as_text(cell).strip()):
        return None
    try:
        if (compact := COMPACT_DATE.fullmatch(text)) or not NUMBER.fullmatch(text):
            moment = datetime.fromisoformat(f"{compact[1]}T{compact[2] or '00'}" if compact else text)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        elif (seconds := float(text.replace(",", "."))) >= FIRST_MILLISECOND:
            seconds /= 1000
    except ValueError:
        seconds = -1
    if not 0 <= seconds < LAST_SECOND:
        raise ValueError(f"its time, {text[:40]}, is neither ISO 8601 nor seconds or milliseconds since 1970")
    return seconds


def time_in_name(name: str) -> float | None:
    """The time in a path such as `dock_20260301_120000` or `1772366400`, in UTC."""
    if found := NAMED_TIME.search(name):
        with suppress(ValueError):
            return parse_time(found[7] or "{}-{}-{}T{}:{}:{}".format(*found.groups()))
    return None


def as_clock(offset_s: float) -> str:
    """Spell a place in a video as a player does, such as `0:01:30` or `0:01:30.5`."""
    minutes, milliseconds = divmod(round(1000 * offset_s), 60_000)
    return f"{minutes // 60}:{minutes % 60:02}:{milliseconds / 1000:06.3f}".rstrip("0").rstrip(".")
