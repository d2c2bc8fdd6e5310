"""Reports' texts that memory has no room for, in a temporary file that not even a kill leaves behind."""

import sqlite3
from contextlib import suppress


class TextSpool:
    """The join's `Overflow`. A text that the disk has no room for either is missing when it is asked for."""

    def __init__(self) -> None:
        self._file = sqlite3.connect("", isolation_level=None)
        self._file.execute("CREATE TABLE texts (ticket INTEGER PRIMARY KEY, text TEXT)")

    def __setitem__(self, ticket: int, text: str) -> None:
        with suppress(sqlite3.OperationalError):
            self._file.execute("INSERT INTO texts VALUES (?, ?)", (ticket, text))

    def __delitem__(self, ticket: int) -> None:
        with suppress(sqlite3.OperationalError):
            self._file.execute("DELETE FROM texts WHERE ticket = ?", (ticket,))

    def get(self, ticket: int) -> str | None:
        row = self._file.execute("SELECT text FROM texts WHERE ticket = ?", (ticket,)).fetchone()
        return row[0] if row else None
