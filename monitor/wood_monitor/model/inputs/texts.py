"""Texts to the chunks of tokens that the encoder takes."""

import math
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wood_monitor.text import shortened

# Together they bound the work for one text, and the text cache's keys.
MAX_CHUNKS = 32
MAX_CHARACTERS = 16_000
# Two primes. Model folders store bucket numbers, so neither can change.
TERM_BUCKETS, PAIR_STRIDE = 8191, 1_000_003
# What a bucket holds, where 0 is nothing.
TOKEN_PAIR, TOKEN = 1, 2


class Chunks(NamedTuple):
    """One text as padded chunks of token ids, with its hashed terms and whether its end was cut off."""

    token_ids: list[list[int]]
    terms: NDArray[np.uint8]  # (TERM_BUCKETS,)
    truncated: bool


def normalise_text(text: str) -> str:
    """Fold case, spacing and Unicode form. SigLIP 2 was trained on lower case, but does not convert to it.

    One character past the limit is kept, as the sign that there was more.
    """
    return " ".join(unicodedata.normalize("NFC", shortened(text)).lower().split())[: MAX_CHARACTERS + 1]


class Chunker:
    """Tokenises texts, and splits each into at most MAX_CHUNKS chunks of the encoder's fixed length."""

    def __init__(self, tokenizer: Any, length: int) -> None:
        self._tokenizer = tokenizer
        *self._opening, self._closing = tokenizer("").input_ids
        self._padding: int = tokenizer.pad_token_id
        self._room = length - len(self._opening) - 1

    def split(self, text: str) -> Chunks:
        return self.split_all([text])[0]

    def split_all(self, texts: Sequence[str]) -> list[Chunks]:
        heads = [text[:MAX_CHARACTERS] for text in texts]
        found = self._tokenizer(  # `verbose` would warn of each text that needs several chunks.
            heads, add_special_tokens=False, split_special_tokens=True, return_attention_mask=False, verbose=False
        )
        return list(map(self._chunks, texts, found.input_ids))

    def _chunks(self, text: str, ids: list[int]) -> Chunks:
        """They are of even size, since a last one of a few tokens would mean little and count as much."""
        kept = np.array(ids[: MAX_CHUNKS * self._room], np.int64)
        parts = np.array_split(kept, math.ceil(len(kept) / self._room)) if len(kept) > self._room else [kept]
        truncated = len(text) > MAX_CHARACTERS or len(kept) < len(ids)
        return Chunks([self._frame(part.tolist()) for part in parts], _terms(kept), truncated)

    def _frame(self, ids: list[int]) -> list[int]:
        """SigLIP reads the last position and was trained on unmasked padding, so the length is fixed."""
        return [*self._opening, *ids, self._closing, *[self._padding] * (self._room - len(ids))]


def _terms(ids: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Which buckets hold one of the tokens, or else two neighbouring ones."""
    found = np.zeros(TERM_BUCKETS, np.uint8)
    found[((ids[:-1] + 1) * PAIR_STRIDE + ids[1:]) % TERM_BUCKETS] = TOKEN_PAIR
    found[ids % TERM_BUCKETS] = TOKEN
    return found
