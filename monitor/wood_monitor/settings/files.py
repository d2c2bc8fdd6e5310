"""The settings for how manifests and footage are read."""

import re
from typing import Any, Literal

from pydantic import field_validator

from wood_monitor.settings.groups import Group

DateOrder = Literal["day_first", "month_first", "year_first"]
# What each part of a `footage_pattern` matches.
PATTERN_PARTS = {
    "{source}": r"[^/]+?",
    "*": r"[^/]*?",
    "%Y": r"\d{4}",
    "%y": r"\d\d",
    **dict.fromkeys(["%m", "%d", "%H", "%I", "%M", "%S"], r"\d\d?"),
    "%b": r"[a-z]{3}",
    "%p": r"[ap]m",
    "%f": r"\d{1,6}",
    "%z": r"Z|[+-]\d\d:?\d\d",
    "%s": r"\d{10}(?:\d{3})?",
}
PATTERN_PART = re.compile(r"(\{\w*\}|\*|%.?)")


class FileSettings(Group, title="Manifests and footage"):
    """[footage.md](footage.md) explains these."""

    date_order: DateOrder | None = None
    """How to read a date such as `3/1/2026` or `26-03-01`. By default the other dates in the file must settle it."""
    bare_times: Literal["elapsed", "excel", "time_of_day"] | None = None
    """What a time with no date means: the time since the start, Excel's count of days, or in a table of notes the time
    of day. By default it is `elapsed`, and is refused where it may well be one of the others."""
    footage_pattern: str | None = None
    """Where a path has the source and the time, such as `%Y-%m-%d/%H/{source}/%M.%S.mp4`."""

    @field_validator("footage_pattern")
    @classmethod
    def _has_known_parts(cls, pattern: str | None) -> str | None:
        parts = set(PATTERN_PART.findall(pattern or ""))
        if parts - PATTERN_PARTS.keys():
            raise ValueError(f"can have only these parts: {' '.join(PATTERN_PARTS)}")
        has_date = parts & {"%Y", "%y"} and parts & {"%m", "%b"} and "%d" in parts
        if parts - {"{source}", "*", "%s"} and not has_date:
            raise ValueError("should have a year, a month and a day, or no time at all")
        if ("%I" in parts) != ("%p" in parts):
            raise ValueError("needs %I and %p together, or %H alone")
        return pattern

    def file_settings(self) -> dict[str, Any]:
        """Those of this group that are set."""
        return self.model_dump(include=set(FileSettings.model_fields), exclude_none=True)
