"""The parts of a note that say nothing about its picture, such as lot numbers."""

import re
from collections.abc import Iterable

from wood_monitor.text import shortened

# A model that was fitted without codes relies on these two, so they cannot change.
LABEL = re.compile(r"(lot|batch|order|serial|job|ticket|ref|id|sn|s/n|no|nr|number|code|#)[.:#]*", re.IGNORECASE)
CODE_DIGITS = 3
PUNCTUATION = ",;:.-/|()[]"


def without_codes(note: str) -> str:
    """Drop each word with three digits or more, and each with a digit that follows a label, with that label.

    "belt clear, lot 17" becomes "belt clear". The count in "2 bottles" stays.
    """
    words, kept = shortened(note).split(), list[str]()
    for word in words:
        digits, before = sum(map(str.isdigit, word)), len(kept)
        while digits and kept and LABEL.fullmatch(kept[-1].lstrip("([")):
            kept.pop()
        if digits < CODE_DIGITS and len(kept) == before and not (digits and word.lstrip("([").startswith("#")):
            kept.append(word)
    return note if len(kept) == len(words) else _tidied(kept)


def without_patterns(note: str, patterns: Iterable[str]) -> str:
    """Drop whatever matches one of the regular expressions, in any case."""
    kept = note
    for pattern in patterns:
        kept = re.sub(pattern, " ", shortened(kept), flags=re.IGNORECASE)
    return note if kept == note else _tidied(kept.split())


def _tidied(words: list[str]) -> str:
    return " ".join(word for word in words if word.strip(PUNCTUATION)).strip(",;:-/| ")
