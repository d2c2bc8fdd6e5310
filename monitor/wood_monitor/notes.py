"""What can be a note, and the parts of one that say nothing about its picture, such as lot numbers."""

import re
from collections.abc import Iterable

from wood_monitor.errors import UnreadableError
from wood_monitor.text import as_text, is_null, shortened

# A model that was fitted without codes relies on these two, so they cannot change.
LABEL = re.compile(r"(lot|batch|order|serial|job|ticket|ref|id|sn|s/n|no|nr|number|code|#)[.:#]*", re.IGNORECASE)
CODE_DIGITS = 3
PUNCTUATION = ",;:.-/|()[]"
# Python's str() of a dict, Kafka Connect's of a struct, and XML.
WRAPPED = re.compile(r"\s*(\{'[^']{1,256}': |Struct\{\w+=|<\?xml )")
# Control codes, except for white space, escapes, and the frames and separators that barcode scanners add.
BINARY = re.compile(r"[\x00\x01\x05-\x08\x0e-\x1a]")
# So many of those that scanners add are UTF-16 with no mark, as Cyrillic's is.
SCANNER_CODES, MOST_SCANNER_CODES = "\x02\x03\x04", 1 / 3


def as_note(value: object, what: str) -> str | None:
    """A report, a field or a cell as a note, or None if it stands for a missing one. Raises UnreadableError."""
    if isinstance(value, list | dict | bytes | bool):
        raise UnreadableError("bad_field", f"{what} is a {type(value).__name__}, and should be text or a number")
    if is_null(value):
        return None
    text = as_text(value).rstrip("\0\x1a")
    if BINARY.search(text) or sum(map(text.count, SCANNER_CODES)) > max(3, MOST_SCANNER_CODES * len(text)):
        raise UnreadableError("wrong_format", f"{what} is binary or UTF-16, and should be UTF-8 text")
    if WRAPPED.match(text):
        raise UnreadableError("wrong_format", f"{what} is an object or XML written out as text; give the note itself")
    return text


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
