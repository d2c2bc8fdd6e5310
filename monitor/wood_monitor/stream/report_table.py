"""The reports that a frame may still need, by key and time, within a budget of memory."""

import bisect
import heapq
import itertools
import sys
from collections import OrderedDict
from dataclasses import replace
from typing import NamedTuple, Protocol

from wood_monitor.errors import UnreadableError
from wood_monitor.stream.records import Report

TEXT_MEMORY_BYTES = 64 * 2**20


class Overflow(Protocol):
    """Where texts wait that memory has no room for. A dict will do."""

    def __setitem__(self, ticket: int, text: str, /) -> None: ...
    def __delitem__(self, ticket: int, /) -> None: ...
    def get(self, ticket: int, /) -> str | None: ...


class Entry(NamedTuple):
    """A report under one time. Entries sort by time, and then as the reports were written."""

    time: float
    partition: int
    offset: int
    ticket: int
    report: Report
    is_in_overflow: bool


class ReportTable:
    """Holds up to `max_reports`. `dropped` counts those that it had to forget early.

    Each key's latest report stands for `standing_s` longer than the window.
    """

    def __init__(self, max_reports: int, overflow: Overflow, standing_s: float = 0) -> None:
        self.dropped, self.standing_s = 0, standing_s
        self._max_reports, self._overflow = max_reports, overflow
        self._by_key: dict[bytes | None, list[Entry]] = {}
        self._by_age: list[tuple[float, Entry]] = []
        self._standing: OrderedDict[bytes | None, Entry] = OrderedDict()  # Those past the window, about oldest first.
        self._text_bytes = 0
        self._tickets = itertools.count()

    def add(self, report: Report, time: float) -> None:
        """File a report under `time`. It ages by its own."""
        ticket, size = next(self._tickets), sys.getsizeof(report.text)
        if is_in_overflow := self._text_bytes + size > TEXT_MEMORY_BYTES:
            self._overflow[ticket], report = report.text, replace(report, text="")
        else:
            self._text_bytes += size
        entry = Entry(time, report.position.partition, report.position.offset, ticket, report, is_in_overflow)
        bisect.insort(self._by_key.setdefault(report.key, []), entry)
        heapq.heappush(self._by_age, (report.time, entry))
        if len(self._by_age) + len(self._standing) > self._max_reports:
            self._forget(self._standing.popitem(last=False)[1] if self._standing else heapq.heappop(self._by_age)[1])
            self.dropped += 1

    def find(self, key: bytes | None, time: float, window_s: float) -> Entry | None:
        """The latest entry at or before `time` that still stands, or else the first after it within the window."""
        entries = self._by_key.get(key, [])
        after = bisect.bisect_right(entries, time, key=lambda entry: entry.time)
        nearest = entries[max(after - 1, 0) : after + 1]
        return next((entry for entry in nearest if -window_s <= time - entry.time <= window_s + self.standing_s), None)

    def report_of(self, entry: Entry) -> Report:
        """The entry's report, with its text."""
        if not entry.is_in_overflow:
            return entry.report
        if (text := self._overflow.get(entry.ticket)) is None:
            problem = UnreadableError("report_dropped", "neither memory nor the temporary folder had room for it")
            return replace(entry.report, problem=problem)
        return replace(entry.report, text=text)

    def forget_before(self, time: float) -> None:
        """Forget the reports from before `time`, except each key's latest while it stands."""
        while self._by_age and self._by_age[0][0] < time:
            age, entry = heapq.heappop(self._by_age)
            if self.standing_s and entry.time == age:
                self._let_stand(entry)
            else:
                self._forget(entry)
        while self._standing and next(iter(self._standing.values())).time < time - self.standing_s:
            self._forget(self._standing.popitem(last=False)[1])

    def _let_stand(self, entry: Entry) -> None:
        if other := self._standing.pop(entry.report.key, None):
            self._forget(min(entry, other))
        self._standing[entry.report.key] = max(entry, other or entry)

    def _forget(self, entry: Entry) -> None:
        entries = self._by_key[entry.report.key]
        del entries[bisect.bisect_left(entries, entry)]
        if not entries:
            del self._by_key[entry.report.key]
        if entry.is_in_overflow:
            del self._overflow[entry.ticket]
        else:
            self._text_bytes -= sys.getsizeof(entry.report.text)
