"""Mild distortions of a whole picture, drawn from broad families so that a classifier learns no one look."""

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage, signal

from wood_monitor.model.inputs.images import Pixels
from wood_trainer.corruptions import effects
from wood_trainer.corruptions.effects import Values

# Sizes are in pixels of a picture of this side.
USUAL_SIDE = 224


def soften(pixels: Pixels, rng: Generator) -> Values:
    """Convolve with a small random kernel, from round to drawn out and from even to speckled."""
    radius, angle = _spread(rng, 1.5, 6) * max(len(pixels) / USUAL_SIDE, 1), rng.uniform(0, np.pi)
    reach = int(radius) + 1
    rows, columns = np.mgrid[-reach : reach + 1, -reach : reach + 1] / radius
    along, across = rows * np.cos(angle) + columns * np.sin(angle), columns * np.cos(angle) - rows * np.sin(angle)
    distance = np.hypot(along, across * rng.choice([1, 1, rng.uniform(1, 6)]))
    kernel = np.exp(-2 * distance ** _spread(rng, 1.5, 8)) * rng.random(distance.shape) ** rng.choice([0, 0, 1])
    padded = np.pad(pixels, ((reach, reach), (reach, reach), (0, 0)), "reflect").astype(np.float32)
    blurred: Values = signal.fftconvolve(padded, kernel[..., None] / kernel.sum(), "valid", axes=(0, 1))
    return blurred


def ripple(pixels: Pixels, rng: Generator) -> Values:
    """Move each pixel by a random smooth field, as wet glass or hot air does."""
    grain = _spread(rng, 0.5, 5)
    shifts = np.stack([_field(len(pixels), rng, grain) for _ in range(2)]) * rng.uniform(0.7, 1.6) * grain**0.5
    places = np.indices(pixels.shape[:2]) + shifts
    return np.dstack([ndimage.map_coordinates(plane, places, order=1, mode="reflect") for plane in pixels.T.mT])


def speckle(pixels: Pixels, rng: Generator) -> Values:
    """Scatter light or dark specks, drops or streaks over the picture."""
    field = _field(len(pixels), rng, _spread(rng, 0.5, 4), stretch=rng.choice([1, _spread(rng, 2, 15)]))
    cover = np.clip((field - rng.uniform(0.8, 2.2)) * _spread(rng, 1, 6), 0, rng.uniform(0.4, 1))[..., None]
    veiled: Values = pixels + (_colour(rng, rng.choice([240, 240, 40])) - pixels) * cover
    return veiled


def veil(pixels: Pixels, rng: Generator) -> Values:
    """Fade the picture towards one shade, evenly or in clouds."""
    clouds = sum(_field(len(pixels), rng, grain) * grain ** rng.uniform(0.3, 1) for grain in (1, 4, 16, 48))
    cover = rng.uniform(0.25, 0.7) + rng.choice([0, rng.uniform(0.03, 0.2)]) * clouds / np.std(clouds)
    veiled: Values = pixels + (_colour(rng, rng.uniform(90, 255)) - pixels) * np.clip(cover, 0, 1)[..., None]
    return veiled


def coarsen(pixels: Pixels, rng: Generator) -> Values:
    """Shrink the picture and enlarge it again, as a stream that fell back to a lower resolution."""
    side, methods = max(1, round(len(pixels) / _spread(rng, 1.7, 4))), list(Image.Resampling)
    small = Image.fromarray(pixels).resize((side, side), methods[rng.integers(len(methods))])
    return np.asarray(small.resize(pixels.shape[:2], methods[rng.integers(len(methods))]))


def grain(pixels: Pixels, rng: Generator) -> Values:
    """Add noise, fine or coarse and grey or coloured."""
    size = _spread(rng, 0.2, 1.2)
    return pixels + _spread(rng, 7, 30) * np.dstack([_field(len(pixels), rng, size) for _ in range(rng.choice([1, 3]))])


def drain(pixels: Pixels, rng: Generator) -> Values:
    """Take most of the colour out, as an infrared filter that sticks does."""
    grey = (pixels @ rng.dirichlet([3, 6, 1]))[..., None]
    drained: Values = grey + (pixels - grey) * rng.uniform(0, 0.3)
    return drained


def recompress(pixels: Pixels, rng: Generator) -> Values:
    """Compress the picture as a JPEG of low quality."""
    return effects.as_jpeg(pixels, int(rng.integers(8, 30)))


# One with the name of a sensor fault is omitted with it.
DISTORTIONS = {
    "blur": soften,
    "ripple": ripple,
    "specks": speckle,
    "haze": veil,
    "pixelation": coarsen,
    "noise": grain,
    "lost-colour": drain,
    "compression": recompress,
}


def _spread(rng: Generator, low: float, high: float) -> float:
    """Log-uniform, so that the mild end is not rare."""
    return float(low * (high / low) ** rng.random())


def _colour(rng: Generator, shade: float) -> Values:
    colour: Values = shade * rng.uniform(0.85, 1, rng.choice([1, 3]))
    return colour


def _field(side: int, rng: Generator, grain: float, stretch: float = 1) -> Values:
    """Smooth noise of unit variance, with features `grain` pixels wide and `stretch` times as long."""
    rows, columns, angle = np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side), rng.uniform(0, np.pi)
    along, across = rows * np.cos(angle) + columns * np.sin(angle), columns * np.cos(angle) - rows * np.sin(angle)
    passed = np.exp(-2 * (np.pi * grain * side / USUAL_SIDE) ** 2 * ((stretch * along) ** 2 + across**2))
    field = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((side, side))) * passed, (side, side))
    scaled: Values = field / field.std()
    return scaled
