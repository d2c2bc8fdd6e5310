"""Decoding frames for a model and for a view, and on several threads, since Pillow releases the interpreter's lock."""

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple, TypeVar

import joblib
import numpy as np
from PIL import Image

from wood_monitor.data.row import Loaded, Row
from wood_monitor.data.spool import Spool, Spooled
from wood_monitor.errors import UnreadableError
from wood_monitor.messages import DEFAULT_SOURCE
from wood_monitor.model.inputs.brightness import Scales
from wood_monitor.model.inputs.images import Pixels, decode, decode_with_size
from wood_monitor.settings.pictures import RangeSetting
from wood_monitor.views.picture import SIDE

Source = TypeVar("Source")
Result = TypeVar("Result")

# Beyond this they mostly wait for the lock.
MAX_THREADS = 8
# A view gets the same pixels under every model.
VIEW_FILTER = Image.Resampling.BILINEAR
VIEW_SHAPE = SIDE, VIEW_FILTER


class DecodedFrame(NamedTuple):
    """The model's pixels, the view's, and the frame's own width and height."""

    pixels: Pixels
    view_pixels: Pixels | None = None
    size: tuple[int, int] | None = None


Decoded = DecodedFrame | UnreadableError


class Decoder(NamedTuple):
    """How a model decodes its frames. The defaults are for no model."""

    shape: tuple[int, Image.Resampling] = VIEW_SHAPE
    scales: Scales = Scales()

    def frame(self, data: bytes, source: str, pixel_range: RangeSetting, for_view: bool = True) -> DecodedFrame:
        """Raises UnreadableError. Pixels for a view are left out if they would cost time, and are not wanted."""
        (side, resample), scale = self.shape, self.scales.of(source, pixel_range)
        filters = {resample, VIEW_FILTER} if for_view and side == SIDE else {resample}
        pixels, size = decode_with_size(data, side, filters, scale)
        if side == SIDE:
            return DecodedFrame(pixels[resample], pixels.get(VIEW_FILTER), size)
        return DecodedFrame(pixels[resample], decode(data, *VIEW_SHAPE, scale) if for_view else None, size)

    def load(self, row: Row, spool: Spool) -> Loaded:
        """Read and decode a row's image, and set the pixels aside for `row`. Raises UnreadableError."""
        data, source = row.read_image(), row.source or DEFAULT_SOURCE
        frame, scale = self.frame(data, source, "model"), self.scales.of(source, "model")
        assert frame.view_pixels is not None
        assert frame.size
        pixels = {(self.shape, scale): frame.pixels, (VIEW_SHAPE, scale): frame.view_pixels}
        kept: dict[object, Spooled] = {way: spool.add(pixels[way].tobytes()) for way in pixels}
        return Loaded(hashlib.sha256(data).hexdigest(), frame.size, kept)

    def row(self, row: Row) -> DecodedFrame:
        """A row's pixels, on the model's own scale for its source. Raises UnreadableError."""
        (side, _), source = self.shape, row.source or DEFAULT_SOURCE
        if row.loaded and (kept := row.loaded.pixels.get((self.shape, self.scales.of(source, "model")))):
            return DecodedFrame(
                np.frombuffer(kept.read_bytes(), np.uint8).reshape(side, side, 3), None, row.loaded.size
            )
        return self.frame(row.read_image(), source, "model", for_view=False)


def on_decoder_threads(work: Callable[[Source], Result], sources: Sequence[Source]) -> list[Result]:
    """Spread the work over the pool, and keep the order."""
    size = max(1, math.ceil(len(sources) / _thread_count()))
    shares = _threads().map(lambda at: list(map(work, sources[at : at + size])), range(0, len(sources), size))
    return list(chain.from_iterable(shares))


@functools.cache
def _thread_count() -> int:
    return min(int(joblib.cpu_count()), MAX_THREADS)


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_thread_count(), "decoder")
