"""Decoding frames for a model and for a view, and on several threads, since Pillow releases the interpreter's lock."""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple, TypeVar

import joblib
from PIL import Image

from wood_monitor.errors import UnreadableError
from wood_monitor.model.inputs.brightness import Scales
from wood_monitor.model.inputs.images import Pixels, decode, decode_with_size
from wood_monitor.settings.pictures import RangeSetting
from wood_monitor.views.picture import SIDE

Source = TypeVar("Source")
Result = TypeVar("Result")

# Beyond this they mostly wait for the lock.
MAX_THREADS = 8
# A view gets the same pixels under every model.
VIEW_SHAPE = SIDE, Image.Resampling.BILINEAR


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
        pixels, size = decode_with_size(data, *self.shape, scale := self.scales.of(source, pixel_range))
        if self.shape == VIEW_SHAPE:
            return DecodedFrame(pixels, pixels, size)
        return DecodedFrame(pixels, decode(data, *VIEW_SHAPE, scale) if for_view else None, size)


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
