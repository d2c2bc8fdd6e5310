"""Rendered footage of fixed cameras, its faults, and a rig that plays it through the rules with no model."""

import io
import itertools
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from scores import Rig
from wood_monitor.local.demo import scenes
from wood_monitor.views.picture import Picture, tile_digests
from wood_monitor.views.view_input import ViewInput

SIDE, TAKES = 224, 24
_counter = itertools.count()


def station_pairs(count, station, seed=0, pan=0):
    rng = np.random.default_rng([seed, station])
    return [scenes.station_pair(rng, station, pan) for _ in range(count)]


@cache
def _takes(station, pan):
    return [
        np.asarray(Image.open(io.BytesIO(image)).resize((SIDE, SIDE)))
        for image, _ in station_pairs(TAKES, station, pan=pan)
    ]


def film(count, station=0, pan=0):
    """No two frames are the same, as with any real sensor."""
    return [grainy(_takes(station, pan)[next(_counter) % TAKES]) for _ in range(count)]


def grainy(pixels):
    noise = np.random.default_rng(next(_counter)).integers(-1, 2, (SIDE, SIDE, 1), np.int16)
    return (pixels + noise).clip(0, 255).astype(np.uint8)


def lit(frames, factor):
    return [(frame * float(factor)).clip(0, 255).astype(np.uint8) for frame in frames]


def blurred(frames, radius=3):
    return [np.asarray(Image.fromarray(frame).filter(ImageFilter.GaussianBlur(float(radius)))) for frame in frames]


def covered(frames, share=2 / 3):
    """By a card from the left."""
    card = np.arange(SIDE)[:, None] < int(share * SIDE)
    return [grainy(np.where(card, np.uint8(150), frame)) for frame in frames]


def with_a_clock(frame, count):
    pictures = [Image.fromarray(frame) for _ in range(count)]
    for second, picture in enumerate(pictures):
        ImageDraw.Draw(picture).text((4, 4), f"2026-01-01 12:{second // 60:02}:{second % 60:02}", fill="white")
    return list(map(np.asarray, pictures))


def seen(pixels, heat=None, cosine=None):
    """The fields of an observation that come from its pixels."""
    picture = {"picture": Picture.of(pixels, heat), "tiles": tile_digests(pixels), "side": len(pixels)}
    return {"pixel_digest": str(hash(pixels.tobytes())), "view_input": ViewInput(**picture, cosine=cosine)}


class CameraRig(Rig):
    def play(self, frames, source="cam", step_s=1, score=0.0, heat=None, cosine=None):
        """Return the verdicts."""
        ignored = {} if self.settings.notes else {"note": "ignored"}
        return [self.send(score, source, step_s, **seen(pixels, heat, cosine), **ignored) for pixels in frames]

    def learn(self, source="cam", station=0, **details):
        assert self.play(film(50, station), source, **details)[-1].view == "ready"
        return self
