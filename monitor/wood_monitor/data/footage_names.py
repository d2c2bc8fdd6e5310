"""What the paths of videos and pictures say of their sources and times."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from wood_monitor.data.files import is_video
from wood_monitor.data.times import parse_times, seconds_of
from wood_monitor.settings.files import PATTERN_PART, PATTERN_PARTS, FileSettings
from wood_monitor.text import as_text

MONTH, DAY = r"0[1-9]|1[0-2]", r"0[1-9]|[12]\d|3[01]"
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
DATES = (
    rf"(?P<year>20\d\d)[-_./Y]?(?P<month>{MONTH})[-_./M]?(?P<day>{DAY})",
    r"(?P<year_last>[0-3]?\d[-.][0-3]?\d[-.]20\d\d)",
)
CLOCK = (
    r"(?P<hour>[0-2]\d|\d(?=[-_.:]))[-_.:h/]?(?P<minute>[0-5]\d)[-_.:m/]?(?P<second>[0-5]\d)"
    r"(?P<fraction>[.,]\d{1,6}|\d{3})?(?:[ _\u202f]?(?P<half>[ap]m)(?![a-z]))?"
    r"(?P<zone>Z|(?:(?: ?GMT| ?UTC)[+-]\d\d?|\+\d\d|-(?:0[1-9]|1[0-2])(?=[-:]?[03]0))(?:[-:]?(?:[03]0|45))?(?![-:]\d))?"
)
# In the order in which they are tried, since a channel's number before a year would pass for a day.
NAMED_TIMES = [
    *(re.compile(rf"(?<!\d){date}(?:[-T_ /]|, | at |__)?{CLOCK}(?!\d)", re.IGNORECASE) for date in DATES),
    re.compile(r"(?<!\d)(?P<count>1\d{9}(?:\d{3}|\.\d+)?)(?!\d)"),
]
NAMED_DAY = re.compile(rf"(?<!\d)(?:{'|'.join(DATES)})(?!\d)")
# A date beside other digits, or a time of day that is no part of a longer row of numbers, as in an IP address.
SEEMS_A_TIME = re.compile(
    rf"(?<!\d)(?:{'|'.join(DATES)}|\d\dM\d\dS|\d\d?[-_ ]?(?i:{MONTHS})[a-z]*[-_ ]?20\d\d)"
    r"|(?<!\d)(?<!\d[-.])[0-2]?\d(?P<mark>[-_.:])[0-5]\d(?P=mark)[0-5]\d(?!(?P=mark)?\d)"
    rf"|(?<![\da-f])(?:\d\d(?:{MONTH})(?:{DAY})|(?:{DAY}){{2}}(?:20)?\d\d)[-_T]?[0-2]\d[0-5]\d[0-5]\d(?![\da-f])"
)
# Enough for a video in a folder that has a date.
MAY_BE_A_TIME = re.compile(r"(?<!\d)(?:[0-5]\d[-_.][0-5]\d|[0-2]\d[0-5]\d[0-5]\d)(?!\d)")
# Enough for a picture in such a folder, if all of its source's are so. A count would pass 0060, or end before it.
MAY_BE_A_MINUTE = re.compile(r"(?<!\d)(?P<hour>[01]\d|2[0-3])[-_.h]?[0-5]\d$")
ADVICE = "set `footage_pattern` to say where the source and the time are, as docs/footage.md shows, or to * for no time"
UNREAD = f"seems to hold a time that was not read; {ADVICE}"


class Named(NamedTuple):
    """A file's `name` below its folder, and what that says. `time` may be only the start of a day, if it `is_day`."""

    path: Path
    name: str
    source: str
    time: float | None
    is_day: bool = False


def read_names(folder: Path, paths: Sequence[Path], settings: FileSettings, source: str | None = None) -> list[Named]:
    """Leave out those that do not fit the pattern. With none, raises ValueError for names that cannot be trusted."""
    names = [as_text(path.relative_to(folder).as_posix()) for path in paths]
    if pattern := settings.footage_pattern:
        named = [each for path, name in zip(paths, names, strict=True) if (each := _fitted(pattern, path, name))]
        if paths and not named:
            raise ValueError(f"none of its files, such as {names[0]}, fits the `footage_pattern` {pattern}")
    else:
        named = _by_default(paths, names, settings)
        if not source:
            _check_sources([each for each in named if each.time and is_video(each.path)])
    own = as_text(folder.resolve().name)
    return [each._replace(source=source or each.source or own) for each in named]


def _fitted(pattern: str, path: Path, name: str) -> Named | None:
    """The pattern is for the end of the whole path, so that it fits whichever of its folders is given."""
    pieces = PATTERN_PART.split(pattern.lstrip("/"))
    # Where one number touches the next, each must have both of its digits.
    spelled = (
        "".join(f"({PATTERN_PARTS[each]})" if each in PATTERN_PARTS else re.escape(each) for each in pieces)
        .replace(r"\d?)(\d", r"\d)(\d")
        .replace(r"\d)(\d\d?)", r"\d)(\d\d)")
    )
    whole = as_text(os.path.abspath(path))  # noqa: PTH100, a link's own name counts.
    if not (found := re.search(f"/{spelled}$", whole, re.IGNORECASE)):
        return None
    parts = dict(reversed(list(zip(pieces[1::2], found.groups(), strict=True))))  # The first of each counts.
    source, count, _ = (parts.pop(part, "") for part in ("{source}", "%s", "*"))
    try:
        time = seconds_of(datetime.strptime(" ".join(parts.values()), " ".join(parts))) if parts else None
    except ValueError:
        raise ValueError(f"by `footage_pattern`, the time in {name} is no date") from None
    time = float(f"{count[:10]}.{count[10:]}") if count else time
    return Named(path, name, source or (_source_of(name, time) if "/" in name or not time else ""), time)


def _by_default(paths: Sequence[Path], names: Sequence[str], settings: FileSettings) -> list[Named]:
    found = [_time_in(PurePosixPath(name).stem) or _time_in(name) for name in names]
    # After a hyphen, four digits may as well be a count. They are a zone if every name has one.
    has_zones = all(each.groupdict().get("zone") for each in found if each)
    spellings = [_spelled(each, has_zones) if each else _day_in(name) for each, name in zip(found, names, strict=True)]
    named, doubts = [], defaultdict(list)
    for path, name, match, time in zip(paths, names, found, parse_times(spellings, settings), strict=True):
        known = None if isinstance(time, ValueError) else time
        named.append(each := Named(path, name, _source_of(name, known), known, is_day=not match))
        if isinstance(time, ValueError):
            doubts[each.source].append((path, f"{name}: {time}"))
        elif time is None and _seems_timed(PurePosixPath(name)):
            doubts[each.source].append((path, f"{name} {UNREAD}"))
    sizes = Counter(each.source for each in named)
    for source, own in doubts.items():  # Among many pictures, a few random names look like times.
        if serious := [doubt for path, doubt in own if is_video(path) or 2 * len(own) > sizes[source]]:
            raise ValueError(serious[0])
    _check_minutes([each for each in named if each.time is None])
    return named


def _check_minutes(untimed: Sequence[Named]) -> None:
    """Raise ValueError if a source's files are named like `2026-03-01/1310.jpg`."""
    minutes = [(each, NAMED_DAY.search(each.name) and MAY_BE_A_MINUTE.search(each.path.stem)) for each in untimed]
    counted = {each.source for each, minute in minutes if not minute}
    for each, minute in minutes:
        if minute and int(minute["hour"]) and each.source not in counted:
            raise ValueError(f"{each.name} {UNREAD}")


def _check_sources(clips: Sequence[Named]) -> None:
    """Raise ValueError if one camera's clips would each be a source, or two cameras' would be one."""
    series, at_once = defaultdict(list), defaultdict(set)
    for each in clips:
        if "/" not in each.name:
            series[re.sub(r"^\d+$|\d{3,}|\d\d[MS]", "#", each.source)].append(each)
        at_once[each.source, each.time].add(re.sub(r"\d", "", PurePosixPath(each.name).stem))
    for own in series.values():
        if 1 < len(own) == len({each.source for each in own}) == len({each.time for each in own}):
            raise ValueError(f"in {own[0].name}, {own[0].source} may be a camera or a clip's number; {ADVICE}")
    if clip := next((each for each in clips if len(at_once[each.source, each.time]) > 1), None):
        raise ValueError(f"{clip.name} starts with another clip of its source, which may be another camera's; {ADVICE}")


def _time_in(name: str) -> re.Match[str] | None:
    return next(filter(None, (each.search(name) for each in NAMED_TIMES)), None)


def _spelled(found: re.Match[str], has_zones: bool) -> str:
    """As a table would have it."""
    if count := (parts := found.groupdict("")).get("count"):
        return count
    clock = f"{parts['hour']}:{parts['minute']}:{parts['second']}.{parts['fraction'].lstrip('.,') or 0}"
    zone = parts["zone"] if has_zones or not parts["zone"].startswith("-") else ""
    return f"{_date(parts)} {clock} {parts['half']} {zone}".strip()


def _day_in(name: str) -> str:
    found = NAMED_DAY.search(stem := PurePosixPath(name).stem)
    return _date(found.groupdict("")) if found and not re.search(r"\d", stem[found.end() :]) else ""


def _date(parts: dict[str, str]) -> str:
    return parts.get("year_last") or "{year}-{month}-{day}".format_map(parts)


def _seems_timed(name: PurePosixPath) -> bool:
    """Also if a date would be taken for the source."""
    is_dated = (
        is_video(name)
        and NAMED_DAY.search(str(name.parent))
        and (MAY_BE_A_TIME.search(name.stem) or re.search(r"/[0-2]\d/[0-5]\d\.", str(name)))
    )
    return bool(SEEMS_A_TIME.search(name.stem) or is_dated or re.match(rf"{NAMED_DAY.pattern}/", str(name)))


def _source_of(name: str, time: float | None) -> str:
    """The first subfolder that is no part of the time, or else a video's own name without its time, or else nothing."""
    if time and (found := _time_in(name)) and not found.start() and "/" in name[: found.end() + 1]:
        return ""
    if time and (day := NAMED_DAY.match(name) or re.match(r"20\d\d[-_/]\d\d(?=/)", name)):
        name = re.sub(r"^/([0-2]\d/)?", "", name[day.end() :]) if name[day.end() :].startswith("/") else name
    if "/" in name or not is_video(PurePosixPath(name)):
        return name.rpartition("/")[0].partition("/")[0]
    own = PurePosixPath(name).stem
    for each in (*NAMED_TIMES, *[NAMED_DAY] * bool(time)):
        own = each.sub("", own)
    return own.strip("-_. ")
