"""Encoder outputs, keyed by their input, so that nothing is encoded twice."""

import hashlib
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from wood_monitor.errors import WoodError
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.images import Pixels

Input = TypeVar("Input", Pixels, str)


class CachedEncoder:
    """Keeps vectors in an SQLite file, or in memory where `path` is None. The file is safe to delete."""

    def __init__(self, backbone: Backbone, path: Path | None) -> None:
        self._backbone = backbone
        # A folder has no revision, so what it outputs identifies it.
        fingerprint = torch.cat(backbone.probe()).numpy().tobytes()
        self._identity = hashlib.sha256(fingerprint).digest()
        try:
            self._store = sqlite3.connect(path or ":memory:")
            self._store.execute("CREATE TABLE IF NOT EXISTS vectors_v1 (key BLOB PRIMARY KEY, vector BLOB)")
        except sqlite3.Error as error:
            raise WoodError(f"cannot use {path} as a cache: {error}") from error

    def images(self, images: Sequence[Pixels]) -> Tensor:
        contents = [b"image" + pixels.tobytes() for pixels in images]
        return self._through_cache(images, contents, self._backbone.encode_images)

    def texts(self, texts: Sequence[str]) -> Tensor:
        return self._through_cache(texts, [b"text" + text.encode() for text in texts], self._backbone.encode_texts)

    def close(self) -> None:
        self._store.close()

    def _through_cache(
        self, inputs: Sequence[Input], contents: list[bytes], encode: Callable[[Sequence[Input]], Tensor]
    ) -> Tensor:
        keys = [hashlib.sha256(self._identity + content).digest() for content in contents]
        query = f"SELECT key, vector FROM vectors_v1 WHERE key IN ({','.join('?' * len(keys))})"
        found = dict(self._store.execute(query, keys))
        if missing := {key: item for key, item in zip(keys, inputs, strict=True) if key not in found}:
            vectors = encode(list(missing.values())).numpy()
            fresh = {key: vector.tobytes() for key, vector in zip(missing, vectors, strict=True)}
            with self._store:
                self._store.executemany("INSERT OR REPLACE INTO vectors_v1 VALUES (?, ?)", fresh.items())
            found |= fresh
        return torch.from_numpy(np.stack([np.frombuffer(found[key], np.float32) for key in keys]))
