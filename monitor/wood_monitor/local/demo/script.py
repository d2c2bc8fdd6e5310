"""What the demo trains on, and what each camera sends when."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from wood_monitor.data.grouping import grouped, in_turns
from wood_monitor.data.groups import related_rows
from wood_monitor.data.manifest import Row
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.local.demo import scenes
from wood_monitor.model.inputs.images import as_jpeg, decode
from wood_monitor.terminal import warn

TRAINING_PAIRS = 128
OUTLIER_PAIRS = 8
MIN_OWN_PAIRS = 40
MAX_FRAME_BYTES = 8 * 2**20
ROUNDS = 52
FAULTY_ROUNDS = 14
PAN = 0.2

NORMAL, NEW_PART, WRONG_NOTE, COVERED = "normal pairs", "new part", "wrong note", "covered lens"
TURNED, CUT_OFF, NO_NOTE, NEW = "turned on purpose", "cut-off file", "missing note", "new camera"
SMEARED = "smeared lens"  # Footage has no new part to show.
# What each camera shows, and in which rounds. The turn is a false alarm, and stays.
FAULTS = {
    "camera-1": (NEW_PART, range(4, 4 + FAULTY_ROUNDS)),
    "camera-2": (WRONG_NOTE, range(6, 6 + FAULTY_ROUNDS)),
    "camera-3": (COVERED, range(9, 9 + FAULTY_ROUNDS)),
    "camera-4": (TURNED, range(14, ROUNDS)),
}
NEW_CAMERA = "camera-5"
MISHAPS = {("camera-4", 2): CUT_OFF, ("camera-3", 46): NO_NOTE}
CAMERAS = (*FAULTS, NEW_CAMERA)


@dataclass(frozen=True)
class Shot:
    """One pair that the demo sends. `staged` names its fault or other case, and `text` is None for no report."""

    id: str
    source: str
    staged: str
    image: bytes
    text: str | None


@dataclass(frozen=True)
class Script:
    """The demo's data: the normal pairs and outliers to train on, and the shots to stream in order."""

    training: list[Row]
    outliers: list[Row]
    shots: list[Shot]


def rendered_script() -> Script:
    """Make the script from synthetic footage of fixed cameras, the same on every run."""
    rng = np.random.default_rng(0)

    def film(camera: str, staged: str = NORMAL) -> Row:
        pair = scenes.station_pair(rng, CAMERAS.index(camera), PAN * (staged == TURNED), staged == NEW_PART)
        return replace(_row(*pair), source=camera)

    training = [
        replace(film(camera), time=number) for number in range(TRAINING_PAIRS // len(FAULTS)) for camera in FAULTS
    ]
    return _script(training, film, lambda row: scenes.belt_pair(rng, unlike=row.text)[1], {}, rng)


def own_script(rows: Sequence[Row]) -> Script:
    """Train on a sample of the user's pairs, and stream others that share no image or group with it."""
    rng = np.random.default_rng(0)
    rows = list(itertools.islice(_readable(rows, rng), 20 * TRAINING_PAIRS))
    families = defaultdict(list)
    numbers = related_rows([row.image_identity() for row in rows], [row.group for row in rows])
    for number, row in zip(numbers, rows, strict=True):
        families[number].append(row)
    if len(rows) < MIN_OWN_PAIRS or len(families) < 6:
        raise WoodError(
            f"the demo needs {MIN_OWN_PAIRS} readable pairs of at least 6 different images or groups, "
            f"and the manifest has {len(rows)} of {len(families)}"
        )
    ordered = list(families.values())
    cut = min(TRAINING_PAIRS, 2 * len(ordered) // 3)
    training, held_out = in_turns(ordered[:cut]), in_turns(ordered[cut:])

    def wrong_text(row: Row) -> str:
        others = [other for other in rows if other.text != row.text and other.image != row.image]
        others = [other for other in others if not row.category or other.category != row.category] or others
        return others[rng.integers(len(others))].text if others else row.text

    traffic = itertools.cycle(held_out)

    def film(_: str, staged: str) -> Row:
        return replace(next(traffic), image=scenes.yard_pair(rng)[0]) if staged == NEW_PART else next(traffic)

    photographs = [replace(row, source="") for row in training[:TRAINING_PAIRS]]
    return _script(photographs, film, wrong_text, {TURNED: NORMAL}, rng)


def footage_script(rows: Sequence[Row]) -> Script:
    """Let the demo's cameras play the user's in turn: trained on the earlier frames, and streaming the latest."""
    rng = np.random.default_rng(0)
    by_source = grouped(sorted(_readable(rows, rng), key=lambda row: row.time or 0), lambda row: row.source)
    reels = [reel for _, reel in sorted(by_source.items()) if len(reel) >= MIN_OWN_PAIRS]
    if not reels:
        raise WoodError(
            f"the demo needs {MIN_OWN_PAIRS} readable frames of one source, and the footage has at most "
            f"{max(map(len, by_source.values()), default=0)}; give more, or a higher --fps"
        )
    has_notes = all(row.has_text for reel in reels for row in reel)
    training, traffic = [], {}
    for camera, reel in zip(CAMERAS, itertools.cycle(reels)):
        held_out = min(ROUNDS, len(reel) // 2)
        earlier, latest = reel[:-held_out], reel[-held_out:]
        traffic[camera] = itertools.cycle(latest + latest[-2:0:-1])  # There and back, so that the picture never jumps.
        if camera in FAULTS:
            count = min(len(earlier), TRAINING_PAIRS // len(FAULTS))
            chosen = np.linspace(0, len(earlier) - 1, count).round().astype(int)
            training += [replace(earlier[index], source=camera) for index in chosen]

    def as_played(row: Row) -> Row:
        return row if has_notes else replace(row, text="", has_text=False)

    def film(camera: str, staged: str) -> Row:
        row = as_played(next(traffic[camera]))
        return replace(row, image=scenes.turned(_picture(row), PAN)) if staged == TURNED else row

    def wrong_text(row: Row) -> str:
        others = sorted({other.text for other in training} - {row.text}) or scenes.YARD_NOTES
        return others[rng.integers(len(others))]

    instead = {NEW_PART: SMEARED} | ({} if has_notes else {WRONG_NOTE: NORMAL, NO_NOTE: NORMAL})
    return _script(list(map(as_played, training)), film, wrong_text, instead, rng)


def _script(
    training: list[Row],
    film: Callable[[str, str], Row],
    wrong_text: Callable[[Row], str],
    instead: Mapping[str, str],
    rng: np.random.Generator,
) -> Script:
    """`film` gives a camera's next pair for what is staged. `instead` replaces the cases that this data cannot show."""
    shots = []
    for number, camera in itertools.product(range(ROUNDS), CAMERAS):
        fault, rounds = FAULTS.get(camera, (NEW, range(ROUNDS)))
        staged = fault if number in rounds else MISHAPS.get((camera, number), NORMAL)
        row = film(camera, staged := instead.get(staged, staged))
        shot = Shot(f"{camera}-{number:02}", camera, staged, row.read_image(), row.text if row.has_text else None)
        if len(shot.image) > MAX_FRAME_BYTES:
            shot = replace(shot, image=as_jpeg(_picture(row), scenes.QUALITY))
        if staged == WRONG_NOTE:
            shot = replace(shot, text=wrong_text(row))
        elif staged == SMEARED:
            shot = replace(shot, image=scenes.smeared(_picture(row)))
        elif staged == COVERED:
            shot = replace(shot, image=scenes.covered(_picture(row)))
        elif staged == CUT_OFF:
            shot = replace(shot, image=shot.image[: len(shot.image) // 2])
        elif staged == NO_NOTE:
            shot = replace(shot, text=None)
        shots.append(shot)
    return Script(training, [_row(*scenes.yard_pair(rng)) for _ in range(OUTLIER_PAIRS)], shots)


def _readable(rows: Sequence[Row], rng: np.random.Generator) -> Iterator[Row]:
    for index in rng.permutation(len(rows)):
        try:
            _picture(rows[index])
        except UnreadableError as problem:
            warn(f"skipping {rows[index].place}: {problem.detail}")
        else:
            yield rows[index]


def _picture(row: Row) -> Image.Image:
    return Image.fromarray(decode(row.read_image(), scenes.SIDE, Image.Resampling.BILINEAR))


def _row(image: bytes, text: str) -> Row:
    return Row(place="rendered", id="rendered", image=image, text=text)
