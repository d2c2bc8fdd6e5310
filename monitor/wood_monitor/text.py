"""Users' text, made safe to pass on."""

import math

# What pandas, databases and spreadsheets write for a missing value. "None" and "N/A" can be someone's own words.
NULL_SPELLINGS = frozenset({"nan", "NaN", "NaT", "null", "NULL", "\\N", "<NA>", "#N/A"})
NULLS = frozenset(word.lower() for word in NULL_SPELLINGS)
# More than the encoder reads, even where four code points compose into one letter.
KEPT_CHARACTERS = 65_536
# Joiners, with which Persian and the Indic scripts are spelled, and the marks of direction in pasted Arabic.
PART_OF_WRITING = "\u200c\u200d\u200e\u200f\u061c"


def as_text(value: object) -> str:
    """Convert any value to a string that is valid as UTF-8, and None to an empty one.

    JSON can spell half a surrogate pair, which neither UTF-8 nor a tokenizer accepts.
    """
    return "" if value is None else str(value).encode(errors="replace").decode()


def is_null(value: object, any_case: bool = True) -> bool:
    """Whether a cell or a field stands for a missing value. An empty text does not."""
    if isinstance(value, str):
        return value.strip().lower() in NULLS if any_case else value.strip() in NULL_SPELLINGS
    return value is None or (isinstance(value, float) and not math.isfinite(value))


def shortened(text: str) -> str:
    """Drop what no model would read, so that a huge text costs neither memory nor time."""
    if len(text) <= KEPT_CHARACTERS:
        return text
    return " ".join(text.split(maxsplit=KEPT_CHARACTERS))[:KEPT_CHARACTERS]


def printable(text: str) -> str:
    """Escape control characters, so that text stays on its line and cannot drive the terminal."""
    return "".join(
        letter if letter.isprintable() or letter in PART_OF_WRITING else repr(letter)[1:-1] for letter in text
    )
