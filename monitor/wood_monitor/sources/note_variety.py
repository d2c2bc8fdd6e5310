"""Whether a source keeps to one note. A stray one now and then does not make a scene into a station."""

import zlib

from pydantic import BaseModel

# Its notes vary for good once this many, among so many in a row, were not the commonest.
OTHER_NOTES, WINDOW = 10, 200
# Until then it has one note if that has come this often, and is this share of all.
LEAST_REPEATS, LEAST_SHARE = 3, 0.8


class NoteVariety(BaseModel):
    """It keeps digests, and no text."""

    do_vary: bool = False
    counts: dict[int, int] = {}
    latest: int | None = None

    @property
    def has_one_note(self) -> bool:
        commonest = max(self.counts.values(), default=0)
        return not self.do_vary and commonest >= max(LEAST_REPEATS, LEAST_SHARE * sum(self.counts.values()))

    def add(self, note: str) -> bool:
        """Count a note, and return whether it is another than the last one."""
        digest = zlib.crc32(note.encode())
        is_another, self.latest = digest != self.latest, digest
        if not self.do_vary:
            self.counts[digest] = self.counts.get(digest, 0) + 1
            commonest, total = max(self.counts, key=self.counts.__getitem__), sum(self.counts.values())
            self.do_vary = total - self.counts[commonest] >= OTHER_NOTES
            if total >= WINDOW:
                self.counts = {commonest: WINDOW // 4}
        return is_another
