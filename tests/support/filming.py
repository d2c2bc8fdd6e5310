"""Rendered footage of fixed cameras, its faults, and a rig that plays it through the rules with no model."""

import io
import itertools
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from scores import Rig
from wood_monitor.local.demo import scenes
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


def smeared(frames, left=0.6, top=0.1, side=0.35):
    """By a round patch of grime that still lets some light through."""
    ImageDraw.Draw(spot := Image.new("L", (SIDE, SIDE))).ellipse(
        [SIDE * each for each in (left, top, left + side, top + side)], 255
    )
    share = np.asarray(spot.filter(ImageFilter.GaussianBlur(6)))[..., None] / 255
    grime = (0.55 * each + 0.45 * np.array([70, 60, 50]) for each in blurred(frames, 4))
    return [np.rint(frame + share * (over - frame)).astype(np.uint8) for frame, over in zip(frames, grime, strict=True)]


def with_a_lorry(frames):
    """Its plain side, with a painted band, fills 45% of the picture."""
    lorry = np.full((SIDE * 3 // 4, SIDE * 3 // 5, 3), 205, np.uint8)
    lorry[-44:] = np.random.default_rng(0).integers(0, 255, (22, 67, 1)).repeat(2, 0).repeat(2, 1)
    frames = [frame.copy() for frame in frames]
    for frame in frames:
        frame[SIDE // 8 : SIDE // 8 + len(lorry), : lorry.shape[1]] = lorry
    return list(map(grainy, frames))


def seen(pixels, cosine=None, size=None):
    """The fields of an observation that come from its pixels."""
    return {"pixel_digest": str(hash(pixels.tobytes())), "view_input": ViewInput.of(pixels, size, cosine)}


class CameraRig(Rig):
    def play(self, frames, source="cam", step_s=1, score=0.0, cosine=None, size=None):
        """Return the verdicts."""
        ignored = {} if self.settings.notes else {"note": "ignored"}
        return [self.send(score, source, step_s, **seen(pixels, cosine, size), **ignored) for pixels in frames]

    def learn(self, source="cam", station=0, **details):
        assert self.play(film(50, station), source, **details)[-1].view == "ready"
        return self
