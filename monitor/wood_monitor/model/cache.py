"""Encoder outputs, keyed by their input, so that a later run need not encode it again."""

import hashlib
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
from torch import Tensor

from wood_monitor.errors import WoodError
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.encoders.image import EncodedImages
from wood_monitor.model.inputs.images import Pixels

Input = TypeVar("Input", Pixels, str)
Outputs = dict[str, Tensor]


class CachedEncoder:
    """Encodes with a backbone, and keeps the outputs in an SQLite file, which is safe to delete.

    Where `path` is None, it keeps nothing.
    """

    def __init__(self, backbone: Backbone, path: Path | None) -> None:
        self._backbone = backbone
        self.batch_size = backbone.batch_size
        # A folder has no revision, so what it outputs identifies it.
        fingerprint = torch.cat(backbone.probe()).numpy().tobytes()
        self._identity, self._early_identity = (
            hashlib.sha256(fingerprint + repr(kept).encode()).digest() for kept in (backbone.kept_tokens, None)
        )
        self._path = path
        self._used: set[bytes] = set()
        if path and not path.exists() and path.parent.is_dir():
            path.touch()  # SQLite would never let the group write, whatever the umask.
        with self._explained():
            self._store = sqlite3.connect(path) if path else None
            if self._store:
                self._store.execute("CREATE TABLE IF NOT EXISTS outputs_v1 (key BLOB PRIMARY KEY, tensors BLOB)")
                self._store.execute("CREATE TABLE IF NOT EXISTS uses_v1 (key BLOB PRIMARY KEY, time REAL)")

    def images(self, images: Sequence[Pixels]) -> EncodedImages:
        """`Backbone.encode_with_patches`, through the cache."""

        def encode(batch: Sequence[Pixels]) -> Outputs:
            vectors, patches = self._backbone.encode_with_patches(batch)
            return {"vectors": vectors, "patches": patches.half()}

        outputs = self._through_cache(images, [self._identity + b"image" + each.tobytes() for each in images], encode)
        return EncodedImages(outputs["vectors"], outputs["patches"].float())

    def patches(self, images: Sequence[Pixels]) -> Tensor:
        """`Backbone.encode_patches`, through the cache."""

        def encode(batch: Sequence[Pixels]) -> Outputs:
            return {"patches": self._backbone.encode_patches(batch).half()}

        contents = [self._early_identity + b"patches" + each.tobytes() for each in images]  # No token is merged yet.
        return self._through_cache(images, contents, encode)["patches"].float()

    def texts(self, texts: Sequence[str]) -> Tensor:
        """`Backbone.encode_texts`, through the cache."""

        def encode(batch: Sequence[str]) -> Outputs:
            return {"vectors": self._backbone.encode_texts(batch)}

        contents = [self._identity + b"text" + text.encode() for text in texts]
        return self._through_cache(texts, contents, encode)["vectors"]

    def close(self) -> None:
        if self._store:
            with self._explained(), closing(self._store), self._store:
                uses = [(key, time.time()) for key in self._used]
                self._store.executemany("INSERT OR REPLACE INTO uses_v1 VALUES (?, ?)", uses)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise WoodError(f"cannot use {self._path} as a cache: {error}") from error

    def _through_cache(
        self, inputs: Sequence[Input], contents: list[bytes], encode: Callable[[Sequence[Input]], Outputs]
    ) -> Outputs:
        if self._store is None:
            return encode(inputs)
        keys = [hashlib.sha256(content).digest() for content in contents]
        query = f"SELECT key, tensors FROM outputs_v1 WHERE key IN ({','.join('?' * len(keys))})"
        with self._explained():
            found = dict(self._store.execute(query, keys))
        self._used.update(keys)
        if missing := {key: item for key, item in zip(keys, inputs, strict=True) if key not in found}:
            outputs = encode(list(missing.values()))
            fresh = {
                key: safetensors.torch.save({name: values[index].contiguous() for name, values in outputs.items()})
                for index, key in enumerate(missing)
            }
            with self._explained(), self._store:
                self._store.executemany("INSERT OR REPLACE INTO outputs_v1 VALUES (?, ?)", fresh.items())
            found |= fresh
        each = [safetensors.torch.load(found[key]) for key in keys]
        return {name: torch.stack([tensors[name] for tensors in each]) for name in each[0]}


def forget_unused(path: Path, since: float) -> None:
    """Delete the cached outputs not used since that time. The file keeps its size, and later outputs fill it."""
    with closing(sqlite3.connect(path)) as store, store:
        store.execute("DELETE FROM uses_v1 WHERE time < ?", [since])
        store.execute("DELETE FROM outputs_v1 WHERE key NOT IN (SELECT key FROM uses_v1)")
