"""Rendered footage of fixed cameras, its faults, and a rig that plays it through the rules with no model."""

import io
import itertools
from collections import Counter
from datetime import timedelta
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from scores import EXACT_QUANTILES, NOW
from wood_monitor.local.demo import scenes
from wood_monitor.settings import load_settings
from wood_monitor.sources.offline import OfflineStates
from wood_monitor.sources.rules import ModelFacts
from wood_monitor.sources.verdict import Observation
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


def observations(frames, start_s=0, step_s=1, heat=None, note=None, score=0.0):
    reason = "unpaired" if score is None else "noisy"
    return [
        Observation(
            f"{at:g}",
            score,
            reason,
            str(hash(pixels.tobytes())),
            NOW + timedelta(seconds=at),
            ViewInput(pixels, heat, note),
        )
        for pixels, at in zip(frames, itertools.count(start_s, step_s))
    ]


class Rig:
    def __init__(self, **changes):
        settings = load_settings(**changes)
        self.states, self.alerts, self.seconds = OfflineStates(settings), [], Counter()
        self.model = ModelFacts.of("m", EXACT_QUANTILES, {}, settings)

    def play(self, frames, source="cam", step_s=1, **details):
        steps = [
            self.states.step(self.model, source, frame, frame.time)
            for frame in observations(frames, self.seconds[source], step_s, **details)
        ]
        self.seconds[source] += step_s * len(frames)
        self.alerts += [alert for step in steps for alert in step.alerts]
        return steps

    def learn(self, source="cam", station=0, **details):
        assert self.play(film(50, station), source, **details)[-1].finding.state == "ready"
        return self

    def story(self):
        return [(alert.state, alert.diagnosis.cause if alert.diagnosis else alert.reason) for alert in self.alerts]
