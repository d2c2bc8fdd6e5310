"""The latest texts' encodings, so that a repeated text is encoded once."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.inputs.texts import normalise_text

SIZE = 4096


class EncodedText(NamedTuple):
    """One text's unit vector and hashed terms, and whether it was too long to be read whole."""

    vector: NDArray[np.float32]
    terms: NDArray[np.uint8]
    truncated: bool


class TextCache:
    """A thread-safe LRU cache in front of the backbone's text encoder."""

    def __init__(self, backbone: Backbone, size: int = SIZE, encoder: CachedEncoder | None = None) -> None:
        self._backbone, self._encoder = backbone, encoder
        self._known = LRUCache[str, EncodedText](size)
        # Held while encoding, so that two batches with the same new text do not both encode it.
        self._lock = threading.Lock()

    def encode(self, texts: Sequence[str]) -> list[EncodedText]:
        """Normalise the texts, and return their encodings in order. Only those not in the cache are encoded."""
        texts = [normalise_text(text) for text in texts]
        with self._lock:
            # Kept apart, since a batch may hold more texts than the cache does.
            found = {text: self._known[text] for text in texts if text in self._known}
            if unseen := [text for text in dict.fromkeys(texts) if text not in found]:
                split = self._backbone.chunker.split_all(unseen)
                vectors = self._encoder.texts(unseen) if self._encoder else self._backbone.encode_chunks(split)
                for text, chunks, vector in zip(unseen, split, vectors.numpy(), strict=True):
                    found[text] = self._known[text] = EncodedText(vector.copy(), chunks.terms, chunks.truncated)
        return [found[text] for text in texts]
