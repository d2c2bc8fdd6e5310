"""Bytes set aside in a temporary file, so that memory need not hold all the images inside a manifest."""

import hashlib
import os
import tempfile
import weakref
from dataclasses import dataclass

from wood_monitor.output_files import writing_to


class Spool:
    """An append-only temporary file of byte strings, in which equal contents are kept once.

    The file has no name, so even a kill leaves nothing behind.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115, it lives as long as the rows that point into it.
        self._starts: dict[bytes, int] = {}
        weakref.finalize(self, self._file.close)

    def add(self, data: bytes) -> "Spooled":
        digest = hashlib.sha256(data).digest()
        if digest not in self._starts:
            self._starts[digest] = self._file.tell()
            place = f"{tempfile.gettempdir()} (set TMPDIR to use another place)"
            with writing_to(place), open(self._file.fileno(), "wb", closefd=False) as file:
                file.write(data)
        return Spooled(self, self._starts[digest], len(data))

    def read(self, start: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, start)


@dataclass(frozen=True)
class Spooled:
    """A handle to bytes in a spool, with `read_bytes` as on a Path."""

    spool: Spool
    start: int
    size: int

    def read_bytes(self) -> bytes:
        return self.spool.read(self.start, self.size)
