"""One pair at rest, wherever it was read from."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from wood_monitor.data.spool import Spooled
from wood_monitor.errors import UnreadableError
from wood_monitor.settings.groups import MAX_IMAGE_BYTES


class Loaded(NamedTuple):
    """What one reading of an image gave: its digest and size, and its pixels by the way of decoding them."""

    digest: str
    size: tuple[int, int]
    pixels: Mapping[object, Spooled]


@dataclass(frozen=True)
class Row:
    """One pair. `image` is a file, its bytes, or why the row cannot be used. Absent values are empty.

    `time` is in seconds since 1970. `camera` numbers the fixed cameras from 1, once the trainer has found them.
    `is_footage` marks a frame of a video or of a plain folder, whose source and time come from its file.
    The trainer keeps what it has `loaded` of `image`, so replace the two together.
    """

    place: str
    id: str
    image: Path | Spooled | bytes | UnreadableError
    text: str = ""
    source: str = ""
    category: str = ""
    group: str = ""
    label: str = ""
    time: float | None = None
    time_problem: str = ""
    has_text: bool = True
    camera: int = 0
    is_footage: bool = False
    loaded: Loaded | None = field(default=None, compare=False, repr=False)

    def read_image(self) -> bytes:
        """Return the image file's bytes, or raise UnreadableError."""
        if isinstance(self.image, UnreadableError):
            raise self.image
        if isinstance(self.image, bytes):
            return self.image
        try:
            if isinstance(self.image, Path) and self.image.stat().st_size > MAX_IMAGE_BYTES:
                raise UnreadableError("image_too_large", f"the image file has more than {MAX_IMAGE_BYTES:,} bytes")
            return self.image.read_bytes()
        except MemoryError:
            raise UnreadableError("image_too_large", "there is too little memory to read the image file") from None
        except (OSError, ValueError) as error:
            raise UnreadableError("missing_image", f"the image file cannot be read: {error}") from error

    def image_identity(self) -> str:
        """A digest of the image's bytes, which is equal for copies of one file, whatever they are called."""
        return self.loaded.digest if self.loaded else hashlib.sha256(self.read_image()).hexdigest()
