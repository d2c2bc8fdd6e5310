"""What the paths of videos and pictures say of their sources and times."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from wood_monitor.data.files import is_video
from wood_monitor.data.times import parse_times, seconds_of
from wood_monitor.settings.files import PATTERN_PART, PATTERN_PARTS, FileSettings
from wood_monitor.text import as_text

DATE = (
    r"(?:(?P<year>20\d\d)[-_./]?(?P<month>0[1-9]|1[0-2])[-_./]?(?P<day>[0-3]\d)"
    r"|(?P<year_last>[0-3]?\d[-.][0-3]?\d[-.]20\d\d))"
)
CLOCK = (
    r"(?P<hour>[0-2]\d|\d(?=[-_.:]))[-_.:h]?(?P<minute>[0-5]\d)[-_.:m]?(?P<second>[0-5]\d)"
    r"(?P<fraction>[.,]\d{1,6}|\d{3})?(?:[ _\u202f]?(?P<half>[ap]m)(?![a-z]))?"
    # After a hyphen, four digits are more often a count than a zone.
    r"(?P<zone>Z|\+\d\d:?\d\d|(?(iso)-(?:0[1-9]|1[0-2]):?[03]0|(?!)))?"
)
NAMED_TIME = re.compile(
    rf"(?<!\d)(?:{DATE}(?:(?P<iso>T)|[-_ /]|, | at |__)?{CLOCK}|(?P<count>1\d{{9}}(?:\d{{3}})?))(?!\d)", re.I
)
NAMED_DAY = re.compile(rf"(?<!\d){DATE}(?!\d)")
# A date beside other digits, or a time of day that is no part of an IP address.
SEEMS_A_TIME = re.compile(
    rf"(?<!\d){DATE}|(?<!\d)(?<!\d\.)[0-2]?\d(?P<mark>[-_.:])[0-5]\d(?P=mark)[0-5]\d(?!\.?\d)"
    r"|(?<![\da-f])\d{6}(?:\d\d)?[-_T]?[0-2]\d[0-5]\d[0-5]\d(?![\da-f])"
)
ADVICE = "set `footage_pattern` to say where the source and the time are, as docs/footage.md shows, or to * for no time"


class Named(NamedTuple):
    """A file's `name` below its folder, and what that says. `time` may be only the start of a day, if it `is_day`."""

    path: Path
    name: str
    source: str
    time: float | None
    is_day: bool = False


def read_names(folder: Path, paths: Sequence[Path], settings: FileSettings) -> list[Named]:
    """Leave out those that do not fit the pattern. With none, raises ValueError for names that cannot be trusted."""
    names = [as_text(path.relative_to(folder).as_posix()) for path in paths]
    if pattern := settings.footage_pattern:
        named = [each for path, name in zip(paths, names, strict=True) if (each := _fitted(pattern, path, name))]
        if paths and not named:
            raise ValueError(f"none of its files, such as {names[0]}, fits the `footage_pattern` {pattern}")
    else:
        named = _by_default(paths, names, settings)
    own = as_text(folder.resolve().name)
    return [each._replace(source=each.source or own) for each in named]


def _fitted(pattern: str, path: Path, name: str) -> Named | None:
    """The pattern is for the end of the whole path, so that it fits whichever of its folders is given."""
    pieces = PATTERN_PART.split(pattern.lstrip("/"))
    spelled = "".join(f"({PATTERN_PARTS[each]})" if each in PATTERN_PARTS else re.escape(each) for each in pieces)
    if not (found := re.search(f"/{spelled}$", as_text(path.resolve().parent / path.name), re.IGNORECASE)):
        return None
    parts = dict(reversed(list(zip(pieces[1::2], found.groups(), strict=True))))  # The first of each counts.
    source, count, _ = (parts.pop(part, "") for part in ("{source}", "%s", "*"))
    try:
        time = seconds_of(datetime.strptime(" ".join(parts.values()), " ".join(parts))) if parts else None
    except ValueError:
        raise ValueError(f"by `footage_pattern`, the time in {name} is no date") from None
    time = float(f"{count[:10]}.{count[10:]}") if count else time
    return Named(path, name, source or _source_of(name, time), time)


def _by_default(paths: Sequence[Path], names: Sequence[str], settings: FileSettings) -> list[Named]:
    spellings = list(map(_spelled_time, names))
    named, doubts, times = [], [], parse_times(spellings, settings)
    for path, name, spelling, time in zip(paths, names, spellings, times, strict=True):
        if isinstance(time, ValueError):
            doubts.append((path, f"{name}: {time}"))
        elif time is None and (SEEMS_A_TIME.search(PurePosixPath(name).stem) or _is_filed_by_day(name)):
            doubts.append((path, f"{name} seems to hold a time that was not read; {ADVICE}"))
        time = None if isinstance(time, ValueError) else time
        named.append(Named(path, name, _source_of(name, time), time, " " not in spelling and not spelling.isdigit()))
    # Among many pictures, a few random names look like times.
    if serious := [doubt for path, doubt in doubts if is_video(path) or 2 * len(doubts) > len(paths)]:
        raise ValueError(serious[0])
    clips = [each for each in named if each.time and each.source.isdigit() and "/" not in each.name]
    if len(clips) > 1 and max(Counter(part for each in clips for part in (each.source, each.time)).values()) == 1:
        raise ValueError(f"in {clips[0].name}, {clips[0].source} may be a camera or an event's number; {ADVICE}")
    return named


def _spelled_time(name: str) -> str:
    """As a table would have it. The last in the path counts, and the first in a name that has a start and an end."""
    stem = PurePosixPath(name).stem
    found = NAMED_TIME.search(stem) or NAMED_TIME.search(name)
    if not found and (day := NAMED_DAY.search(stem)) and not re.search(r"\d", stem[day.end() :]):
        return day["year_last"] or "{year}-{month}-{day}".format_map(day)
    if not found or found["count"]:
        return found["count"] if found else ""
    parts = found.groupdict("")
    clock = f"{parts['hour']}:{parts['minute']}:{parts['second']}.{parts['fraction'].lstrip('.,') or 0}"
    date = parts["year_last"] or "{year}-{month}-{day}".format_map(parts)
    return f"{date} {clock} {parts['half']} {parts['zone']}".strip()


def _is_filed_by_day(name: str) -> bool:
    """Whether a date would be taken for the source."""
    return bool((found := NAMED_DAY.match(name)) and name[found.end() :].startswith("/"))


def _source_of(name: str, time: float | None) -> str:
    """The first subfolder that is no part of the time, or else a video's own name without its time, or else nothing."""
    *folders, own = name.split("/")
    if time and folders and (NAMED_DAY.match(name) or re.match(r"20\d\d[-_/]\d\d/", name)):
        folders = [each for each in folders if not re.fullmatch(r"[-_.T \d]+", each)]
    if folders:
        return folders[0]
    if not is_video(path := PurePosixPath(own)) or (time and not (NAMED_TIME.search(own) or NAMED_DAY.search(own))):
        return ""
    return (NAMED_DAY.sub("", NAMED_TIME.sub("", path.stem)) if time else path.stem).strip("-_. ")
