"""Texts with one word wrong, made from the user's own texts in any language that has spaces."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

import regex
from numpy.random import Generator

# The standard `re` would end a word at a combining mark, such as a vowel sign in Hindi.
WORD = regex.compile(r"\w+")
# A word that more of the texts have is mostly grammar, and another in its place would be no mistake.
MAX_SHARE = 0.5
# A count may be wrong for a picture, but no picture bears out a lot number.
CODE = regex.compile(r"\d\d")


class Substitutes:
    """Which words the texts use in each other's place, as "red" and "blue" both stand between "a" and "car"."""

    def __init__(self, texts: Collection[str]) -> None:
        counts = Counter(word for text in texts for word in set(WORD.findall(text)))
        self._between: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for text in texts:
            for word, neighbours in _in_context(text):
                if counts[word[0]] <= max(1, MAX_SHARE * len(texts)) and not CODE.search(word[0]):
                    self._between[neighbours].append(word[0])

    def mistake_in(self, text: str, true_texts: Iterable[str], rng: Generator) -> str | None:
        """`text` with one word replaced by one that none of the picture's `true_texts` has, if there is any."""
        true_words = {word for true in (text, *true_texts) for word in WORD.findall(true)}
        options = []
        for word, neighbours in _in_context(text):
            usual = self._between.get(neighbours, [])
            if word[0] in usual and (wrong := [other for other in usual if other not in true_words]):
                options.append((word, wrong))
        if not options:
            return None
        word, wrong = options[rng.integers(len(options))]
        return text[: word.start()] + wrong[rng.integers(len(wrong))] + text[word.end() :]


def _in_context(text: str) -> Iterator[tuple[regex.Match[str], tuple[str, str]]]:
    words = list(WORD.finditer(text))
    padded = ["", *(word[0] for word in words), ""]
    return zip(words, zip(padded, padded[2:], strict=False), strict=True)
