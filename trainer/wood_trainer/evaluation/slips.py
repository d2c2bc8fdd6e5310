"""An operator's slips in English, for `wrong_word`. `fit` never sees this list, so it cannot flatter a model."""

import re

import torch

# Each word plainly contradicts the others of its row. Shades that people confuse, such as grey and brown, are left out.
CONTRASTS = (
    ("left", "right"),
    ("upper", "lower"),
    ("top", "bottom"),
    ("above", "below"),
    ("inside", "outside"),
    ("open", "closed"),
    ("full", "empty"),
    ("large", "small"),
    ("long", "short"),
    ("wide", "narrow"),
    ("thick", "thin"),
    ("straight", "curved"),
    ("dark", "bright"),
    ("wet", "dry"),
    ("many", "few"),
    ("standing", "sitting"),
    ("man", "woman"),
    ("boy", "girl"),
    ("two", "three", "four", "five"),
    ("black", "white", "red", "yellow", "green", "blue"),
)
CONTRARIES = {word: [other for other in row if other != word] for row in CONTRASTS for word in row}
ANY_WORD = re.compile(rf"\b(?a:{'|'.join(CONTRARIES)})\b", re.IGNORECASE)


def with_a_slip(text: str) -> str | None:
    """`text` with one word turned into a contrary, if it has such a word. It draws from torch's global generator."""
    if not (found := list(ANY_WORD.finditer(text))):
        return None
    word = found[torch.randint(len(found), ())]
    contraries = CONTRARIES[word[0].lower()]
    return text[: word.start()] + contraries[torch.randint(len(contraries), ())] + text[word.end() :]
