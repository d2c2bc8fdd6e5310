"""The words and the notes that one source keeps using, by which a slip is told from something new."""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from rapidfuzz import process
from rapidfuzz.distance import OSA

# A word or a note is usual if it came this often. No rarer one is stored as text, since it may be about one person.
USUAL_COUNT = 3
# A source keeps to its words, or to its notes, if at most this share of its notes had one that came only once.
NEW_SHARE = 0.05
# So few words are a station's own language, even if more of its notes bring a new one.
FEW_WORDS, NEW_SHARE_OF_FEW = 200, 0.3
MAX_WORDS, MAX_NOTES = 2000, 256
SHORTEST_MENDED_WORD, LONGEST_MENDED_NOTE = 4, 1000
# A rewording is at most this share as far from its note as from any other, by the text encoder.
REWORDING_RATIO = 0.53


class Vocabulary(BaseModel):
    """The usual `words` and `notes`, normalised. Either is empty for a source whose text is too free for it."""

    words: list[str] = []
    notes: list[str] = []
    rare: list[int] = []  # Digests of the other words and notes that it has used.

    @classmethod
    def of(cls, notes: Sequence[str]) -> Self:
        """From a source's normal notes."""
        words, wholes = Counter(word for note in notes for word in set(note.split())), Counter(notes)
        usual_words, usual_notes = (
            [part for part, n in each.most_common() if n >= USUAL_COUNT] for each in (words, wholes)
        )
        with_new_words = sum(any(words[word] == 1 for word in note.split()) for note in notes) / len(notes)
        limit = NEW_SHARE_OF_FEW if len(usual_words) <= FEW_WORDS else NEW_SHARE
        if with_new_words > limit or not 0 < len(usual_words) <= MAX_WORDS:
            return cls()
        do_notes_repeat = (
            sum(n == 1 for n in wholes.values()) <= NEW_SHARE * len(notes) and len(usual_notes) <= MAX_NOTES
        )
        rare = {part for part, n in (words | wholes if do_notes_repeat else words).items() if n < USUAL_COUNT}
        return cls(words=usual_words, notes=usual_notes if do_notes_repeat else [], rare=sorted(map(_digest, rare)))

    def parts(self, note: str) -> list[str]:
        """What must each be known: the whole note if its notes repeat, or else the words."""
        return [note] if self.notes else note.split() if self.words else []

    def is_unknown(self, note: str) -> bool:
        return not all(self._is_known(part, self.notes or self.words) for part in self.parts(note))

    def mended(self, note: str) -> str:
        """Replace each unknown word that is one slip from just one usual word. A slip in a number changes its sense."""
        is_worth_it = len(note) <= LONGEST_MENDED_NOTE and self.is_unknown(note)
        return " ".join(map(self._mended_word, note.split())) if is_worth_it else note

    def reworded(self, note: str, encode: Callable[[Sequence[str]], NDArray[np.float32]]) -> str:
        """The usual note that says the same in other words or another language, or else the note itself."""
        if len(self.notes) < 2 or not self.is_unknown(note):
            return note
        vectors = encode([*self.notes, note])
        distances = 1 - vectors[:-1] @ vectors[-1]
        nearest, second = np.argsort(distances)[:2]
        return self.notes[int(nearest)] if distances[nearest] < REWORDING_RATIO * distances[second] else note

    def _is_known(self, part: str, usual: list[str]) -> bool:
        return part in usual or _digest(part) in self.rare

    def _mended_word(self, word: str) -> str:
        if self._is_known(word, self.words) or any(map(str.isdigit, word)):
            return word
        near = process.extract(word, self.words, scorer=OSA.distance, score_cutoff=1)
        return near[0][0] if len(near) == 1 and len(near[0][0]) >= SHORTEST_MENDED_WORD else word


def _digest(text: str) -> int:
    return zlib.crc32(text.encode())
