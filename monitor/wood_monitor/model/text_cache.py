"""The latest texts' encodings, so that a repeated text is encoded once."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wood_monitor.model.backbone import Backbone
from wood_monitor.model.inputs.texts import normalise_text

SIZE = 4096


class EncodedText(NamedTuple):
    """One text's unit vector and hashed terms, and whether it was too long to be read whole."""

    vector: NDArray[np.float32]
    terms: NDArray[np.uint8]
    truncated: bool


class TextCache:
    """A thread-safe LRU cache in front of the backbone's text encoder."""

    def __init__(self, backbone: Backbone, size: int = SIZE) -> None:
        self._backbone, self._size = backbone, size
        self._known: OrderedDict[str, EncodedText] = OrderedDict()
        # Held while encoding, so that two batches with the same new text do not both encode it.
        self._lock = threading.Lock()

    def encode(self, texts: Sequence[str]) -> list[EncodedText]:
        """Normalise the texts, and return their encodings in order. Only those not in the cache are encoded."""
        texts = [normalise_text(text) for text in texts]
        with self._lock:
            if unseen := [text for text in dict.fromkeys(texts) if text not in self._known]:
                split = self._backbone.chunker.split_all(unseen)
                vectors = self._backbone.encode_chunks(split).numpy()
                for text, chunks, vector in zip(unseen, split, vectors, strict=True):
                    self._known[text] = EncodedText(vector.copy(), chunks.terms, chunks.truncated)
            for text in texts:
                self._known.move_to_end(text)
            encoded = [self._known[text] for text in texts]
            while len(self._known) > self._size:
                self._known.popitem(last=False)
        return encoded
