"""The notes as a model is to read them."""

from collections.abc import Sequence
from dataclasses import replace

from wood_monitor.data.manifest import Row
from wood_monitor.messages import DEFAULT_SOURCE
from wood_monitor.model.artifact import Cameras
from wood_monitor.model.inputs.texts import normalise_text
from wood_monitor.notes import without_codes, without_patterns
from wood_monitor.settings import Settings

# Notes repeat if there are at most this many different ones for each image.
REPEATING_SHARE = 0.5


def without_ignored(row: Row, settings: Settings) -> Row:
    """Remove from the row's text whatever matches its source's `ignore_patterns`."""
    patterns = settings.of(row.source or DEFAULT_SOURCE).ignore_patterns
    return replace(row, text=without_patterns(row.text, patterns)) if patterns else row


def note_habits(rows: Sequence[Row], settings: Settings, has_footage: bool) -> Cameras:
    """Decide whether the model drops codes, such as lot numbers, from the notes.

    By default it does so only for repeating notes or fixed cameras' footage. In free text, such as a radiologist's, a
    number may well be about the picture.
    """
    notes = {normalise_text(without_codes(without_ignored(row, settings).text)) for row in rows}
    repeat = len(notes) <= REPEATING_SHARE * len({row.image for row in rows})
    drops_codes = (has_footage or repeat) if settings.ignore_codes == "auto" else settings.ignore_codes
    return Cameras(drops_codes=drops_codes)


def as_read(rows: Sequence[Row], settings: Settings, drops_codes: bool) -> list[Row]:
    """The rows with their texts as the model reads them: less ignored patterns, and less codes if `drops_codes`."""
    kept = [without_ignored(row, settings) for row in rows]
    return [replace(row, text=without_codes(row.text)) for row in kept] if drops_codes else kept
