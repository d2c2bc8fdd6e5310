"""Fixed cameras that break on cue. Each picture is rendered once, so that a frame costs the sender nothing."""

import io
import itertools
from functools import cache

import numpy as np
from PIL import Image

from filming import blurred, covered, lit, station_pairs, with_a_lorry

SIDE, TAKES, QUALITY = 224, 24, 60
FAULTS = ("covered", "turned", "defocused", "dark", "frozen")


class Camera:
    """Each needs a station of its own. `camera_model` knows station 0 as "a" and station 1 as "b"."""

    def __init__(self, name, station):
        self.name, self._pool, self._takes = name, _pool(station), itertools.cycle(range(TAKES))
        self._latest = self._pool["normal"][-1]

    def shoot(self, look):
        """A JPEG and its note. `look` is "normal", "lorry", "cut off" or one of FAULTS. Only "frozen" repeats."""
        if look != "frozen":
            self._latest = self._pool[look][next(self._takes)]
        return self._latest


def cameras(count):
    """Named a, b, c and so on. From the third on, the monitor has to learn their views."""
    return [Camera(chr(ord("a") + station), station) for station in range(count)]


@cache
def _pool(station):
    (frames, notes), (turned, turned_notes) = _takes(station, pan=0), _takes(station, pan=0.2)
    looks = {"normal": frames, "covered": covered(frames), "defocused": blurred(frames), "dark": lit(frames, 0.1)}
    looks["lorry"] = with_a_lorry(frames)
    pool = {look: list(zip(map(_jpeg, pictures), notes, strict=True)) for look, pictures in looks.items()}
    pool["turned"] = list(zip(map(_jpeg, turned), turned_notes, strict=True))
    return pool | {"cut off": [(image[:500], note) for image, note in pool["normal"]]}


def _takes(station, pan):
    images, notes = zip(*station_pairs(TAKES, station, seed=7, pan=pan), strict=True)
    return [np.asarray(Image.open(io.BytesIO(image)).resize((SIDE, SIDE))) for image in images], notes


def _jpeg(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=QUALITY, optimize=True)
    return file.getvalue()
