"""What is wrong with a manifest, found without a model."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel

from wood_monitor.data.grouping import grouped
from wood_monitor.data.manifest import Row
from wood_monitor.errors import UnreadableError
from wood_monitor.model.inputs.images import Pixels, decode
from wood_monitor.model.inputs.texts import normalise_text
from wood_monitor.terminal import progress
from wood_trainer.data.footage import find_cameras
from wood_trainer.data.lookalikes import earlier_lookalikes

THUMBNAIL_SIDE = 24
COMMON_TEXT_SHARE, COMMON_TEXT_IMAGES = 0.3, 10

Kind = Literal["unreadable", "duplicate", "near_duplicate", "leak", "uninformative_text", "bad_time"]

REMEDIES: dict[Kind, str] = {
    "unreadable": "Mend or remove them. `fit` skips them.",
    "duplicate": "Remove the repeats, which count twice in the threshold.",
    "near_duplicate": "Give each set one `group`, or the threshold will be too low.",
    "leak": "Merge those groups. `fit` does so for equal files, but not for pictures that only look the same.",
    "uninformative_text": "Such a text cannot show a wrong pairing. Use a fuller column if there is one.",
    "bad_time": "Mend them. `fit` ignores them, and `replay` refuses them.",
}


class Problem(BaseModel):
    """One thing that is wrong with the manifest's row at `place`."""

    kind: Kind
    place: str
    detail: str


def audit(rows: Sequence[Row]) -> list[Problem]:
    """Find unreadable images, bad times, duplicates, leaks across groups and uninformative texts."""
    problems, readable, thumbnails = [], [], dict[str, Pixels]()
    for row in progress(rows, len(rows), "Checking"):
        try:
            if (image := row.image_identity()) not in thumbnails:
                # From a larger decode, since a JPEG's own eightfold reduction differs too much from a PNG's.
                picture = Image.fromarray(decode(row.read_image(), 4 * THUMBNAIL_SIDE, Image.Resampling.BICUBIC))
                thumbnails[image] = np.asarray(picture.reduce(4))
            readable.append((row, image))
        except UnreadableError as error:
            problems.append(Problem(kind="unreadable", place=row.place, detail=error.detail))
    problems += [Problem(kind="bad_time", place=row.place, detail=row.time_problem) for row in rows if row.time_problem]
    # A fixed camera's frames are alike and share their notes by nature, and `fit` splits them by time.
    filmed = {index for camera in find_cameras([row for row, _ in readable]) for index in camera}
    photos = [each for index, each in enumerate(readable) if index not in filmed]
    thumbnails = {image: thumbnails[image] for _, image in photos}
    return [*problems, *_duplicates(readable), *_lookalikes(photos, thumbnails), *_uninformative_texts(photos)]


def _duplicates(rows: Sequence[tuple[Row, str]]) -> Iterator[Problem]:
    for (first, _), *repeats in _sets(rows, lambda row, image: (image, normalise_text(row.text))):
        for row, _ in repeats:
            yield Problem(kind="duplicate", place=row.place, detail=f"it has the image and text of {first.place}")
    for (first, _), *others in _sets(rows, lambda _, image: image):
        for row, _ in others:
            if first.group and row.group and row.group != first.group:
                yield Problem(kind="leak", place=row.place, detail=f"its image is in another group at {first.place}")


def _lookalikes(rows: Sequence[tuple[Row, str]], thumbnails: dict[str, Pixels]) -> Iterator[Problem]:
    """Different files of one picture."""
    if len(thumbnails) < 2:
        return
    owners = [own[0][0] for own in _sets(rows, lambda _, image: image)]
    for index, others in earlier_lookalikes(np.stack(list(thumbnails.values()))):
        row = owners[index]
        for first in (owners[other] for other in others):
            if not (row.group and row.group == first.group):
                kind: Kind = "leak" if row.group and first.group else "near_duplicate"
                yield Problem(kind=kind, place=row.place, detail=f"its image looks the same as that of {first.place}")
                break


def _uninformative_texts(rows: Sequence[tuple[Row, str]]) -> Iterator[Problem]:
    rows = [(row, image) for row, image in rows if row.has_text]
    uses = Counter(text for text, _ in {(normalise_text(row.text), image) for row, image in rows})
    images = len({image for _, image in rows})
    for row, _ in rows:
        text = normalise_text(row.text)
        if not any(map(str.isalpha, text)):
            detail = "its text has no word"
        elif uses[text] > max(COMMON_TEXT_SHARE * images, COMMON_TEXT_IMAGES):
            detail = f"its text comes with {uses[text] / images:.0%} of the images"
        else:
            continue
        yield Problem(kind="uninformative_text", place=row.place, detail=detail)


def _sets(rows: Iterable[tuple[Row, str]], key: Callable[[Row, str], Hashable]) -> Iterable[list[tuple[Row, str]]]:
    """In the order of their first members."""
    return grouped(rows, lambda each: key(*each)).values()
