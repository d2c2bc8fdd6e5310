"""A pair's two vectors in 512 bytes: enough to tell which text fits which picture, and which pictures are alike."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

WIDTH = 256
SIZE = 2 * WIDTH
# Like nothing else, for a frame that had no note.
NONE = bytes(SIZE)


def pack(images: Vectors, texts: Vectors) -> list[bytes]:
    """From (N, D) centred vectors. Adding up their slices keeps cosines, give or take 1 / sqrt(WIDTH)."""
    both = np.nan_to_num(np.stack([images, texts], 1))
    both = np.pad(both, [(0, 0), (0, 0), (0, -both.shape[2] % WIDTH)])
    folded = both.reshape(len(both), 2, -1, WIDTH).sum(2)
    scale = np.abs(folded).max(2, keepdims=True).clip(min=1e-9) / 127
    return [row.tobytes() for row in np.rint(folded / scale).astype(np.int8)]


def unpack(embeddings: Iterable[bytes]) -> tuple[Vectors, Vectors]:
    """The images' and the texts' unit vectors, each (N, WIDTH)."""
    both = np.frombuffer(b"".join(embeddings), np.int8).reshape(-1, 2, WIDTH).astype(np.float32)
    both /= np.linalg.norm(both, axis=2, keepdims=True).clip(min=1)
    return both[:, 0], both[:, 1]
