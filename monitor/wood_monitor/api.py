"""Scoring from Python. torch is imported only once a model is loaded."""

import io
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from wood_monitor.data.manifest import Row
from wood_monitor.errors import UnreadableError
from wood_monitor.messages import Verdict
from wood_monitor.settings import load_settings
from wood_monitor.settings.pictures import RangeSetting
from wood_monitor.text import as_text

if TYPE_CHECKING:
    from PIL import Image

Picture: TypeAlias = "str | os.PathLike[str] | bytes | Image.Image"


class Detector:
    """Scores image and text pairs with a model folder, or with a registry's current model.

    `device`, `false_alarm_rate` and `pixel_range` are the settings of those names, and default as they do. Raises
    WoodError if the model cannot be loaded.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        device: str | None = None,
        false_alarm_rate: float | None = None,
        pixel_range: RangeSetting | None = None,
    ) -> None:
        from wood_monitor.commands.score import FileScorer
        from wood_monitor.model.encoders.cpu_threads import start_threads_in_a_host
        from wood_monitor.model.pretrained import library_output_kept

        settings = load_settings(
            model=Path(model), device=device, false_alarm_rate=false_alarm_rate, pixel_range=pixel_range
        )
        start_threads_in_a_host()
        with library_output_kept():
            self._scorer = FileScorer(settings, is_note_optional=True)

    def score(self, image: Picture, text: str | None = None, *, source: str = "") -> Verdict:
        """Return the verdict for one pair.

        `image` is a file's path or bytes, or a Pillow image. One that cannot be read is `rejected`. With no `text`,
        only the picture is checked. `source` names the camera, whose view and calibration the model may have.
        """
        return next(self.score_many([(image, text)], source=source))

    def score_many(self, pairs: Iterable[tuple[Picture, str | None]], *, source: str = "") -> Iterator[Verdict]:
        """Yield a verdict for each pair, in order. A verdict's `id` is its pair's index, from 0.

        Pairs are scored in batches, reading only a little ahead.
        """
        rows = (_row(str(place), image, text, source) for place, (image, text) in enumerate(pairs))
        return self._scorer.verdicts(iter(lambda: list(islice(rows, self._scorer.batch_size)), []))


def _row(place: str, image: Picture, text: str | None, source: str) -> Row:
    from PIL import Image

    if not isinstance(text, str | None):
        raise TypeError(f"the text of pair {place} should be a str, not {type(text).__name__}")
    content = _as_file(image) if isinstance(image, Image.Image) else image if isinstance(image, bytes) else Path(image)
    return Row(f"pair {place}", place, content, as_text(text or ""), source, has_text=text is not None)


def _as_file(image: "Image.Image") -> bytes | UnreadableError:
    """TIFF loses nothing in any mode. Other EXIF tags would overwrite its own, with a size that may have changed."""
    from PIL.ExifTags import Base

    from wood_monitor.model.inputs.formats import orientation_of

    try:
        image.load()
        orientation = {Base.Orientation: turn if (turn := orientation_of(image)) in range(1, 9) else 1}
        image.save(file := io.BytesIO(), "TIFF", compression="raw", tiffinfo=orientation)
        return file.getvalue()
    except MemoryError:
        return UnreadableError("image_too_large", "there is too little memory to decode the image")
    except (OSError, ValueError) as error:
        return UnreadableError("damaged_image", f"the image cannot be decoded: {error}")
