"""What a failing lens, sensor or link does to a whole square picture. Sizes are shares of its side."""

import io

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from wood_monitor.model.inputs import images
from wood_monitor.model.inputs.images import Pixels

Values = NDArray[np.floating | np.integer]


def to_pixels(values: Values) -> Pixels:
    """Round and clip to 8-bit pixels."""
    pixels: Pixels = np.rint(values).clip(0, 255).astype(np.uint8)
    return pixels


def as_jpeg(pixels: Pixels, quality: int) -> Pixels:
    """Return the picture as it looks after JPEG compression."""
    return np.asarray(Image.open(io.BytesIO(images.as_jpeg(Image.fromarray(pixels), quality))))


def blur(pixels: Pixels, rng: Generator) -> Values:
    """Apply a Gaussian blur, as of a lens out of focus."""
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(len(pixels) * rng.uniform(0.008, 0.035))))


def motion(pixels: Pixels, rng: Generator) -> Values:
    """Smear the picture along a straight line, as when the camera moves."""
    side, angle = len(pixels), rng.choice([0, np.pi / 2, *rng.uniform(0, np.pi, 2)])
    reach = max(1, round(side * rng.uniform(0.012, 0.045)))
    padded = np.pad(pixels, ((reach, reach), (reach, reach), (0, 0)), "edge")
    corners = reach + np.rint(np.outer(range(-reach, reach + 1), [np.sin(angle), np.cos(angle)])).astype(int)
    return sum((padded[top : top + side, left : left + side] for top, left in corners), np.zeros(3)) / len(corners)


def pixelation(pixels: Pixels, rng: Generator) -> Values:
    """Average the picture into coarse square blocks."""
    small = Image.fromarray(pixels).reduce(max(2, round(len(pixels) * rng.uniform(0.013, 0.05))))
    return np.asarray(small.resize(pixels.shape[:2], Image.Resampling.NEAREST))


def haze(pixels: Pixels, rng: Generator) -> Values:
    """Blend the picture towards white or light grey."""
    grey = float(rng.choice([255, rng.uniform(160, 255)]))
    return pixels + (grey - pixels) * rng.uniform(0.25, 0.8)


def glare(pixels: Pixels, rng: Generator) -> Values:
    """Add a strong light, white or slightly tinted."""
    return pixels + rng.uniform(150, 400) * rng.uniform(rng.choice([0.7, 1]), 1, 3)


def overexposure(pixels: Pixels, rng: Generator) -> Values:
    """Multiply the brightness by 2.5 to 6, so that the highlights clip."""
    return pixels * rng.uniform(2.5, 6)


def low_light(pixels: Pixels, rng: Generator) -> Values:
    """Dim the picture to between 5% and 35% of its brightness, and add sensor noise."""
    return pixels * rng.uniform(0.05, 0.35) + _grain(pixels, rng) * rng.uniform(0, 9)


def obstruction(pixels: Pixels, rng: Generator) -> Values:
    """Cover the picture with one nearly opaque colour."""
    colour: Values = rng.uniform(0, 255, rng.choice([1, 3])) * rng.choice([0.2, 1])
    return pixels + (colour - pixels) * rng.uniform(0.8, 1)


def noise(pixels: Pixels, rng: Generator) -> Values:
    """Add strong Gaussian noise, grey or coloured."""
    return pixels + _grain(pixels, rng) * rng.uniform(10, 45)


def hot_pixels(pixels: Pixels, rng: Generator) -> Values:
    """Set the channels of up to about 6% of the pixels to full or zero brightness."""
    stuck = rng.random((*pixels.shape[:2], 1)) < 0.003 * 20 ** rng.random()
    return np.where(stuck, 255 * (_grain(pixels, rng) > -0.5), pixels)


def lines(pixels: Pixels, rng: Generator) -> Values:
    """Overwrite a few thin rows or columns with black, white or a grey."""
    result = pixels.copy()
    along = result.swapaxes(0, int(rng.integers(2)))
    thickness, value = rng.choice([1, 1, 2, 3]), rng.choice([0, 0, 255, int(rng.integers(256))])
    for start in rng.integers(len(pixels), size=rng.integers(2, 16)):
        along[start : start + thickness] = value
    return result


def banding(pixels: Pixels, rng: Generator) -> Values:
    """Add sinusoidal stripes of brightness, as from flicker or interference."""
    angle, waves = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)]), rng.uniform(6, 60)
    rows, columns = np.indices((*pixels.shape[:2], 1))[:2] / len(pixels)
    stripes: Values = np.sin(2 * np.pi * waves * (rows * np.cos(angle) + columns * np.sin(angle)))
    return pixels + rng.uniform(12, 45) * stripes


def tearing(pixels: Pixels, rng: Generator) -> Values:
    """Cut the picture into horizontal strips, and shift each sideways."""
    strips = np.split(pixels, np.sort(rng.integers(len(pixels), size=rng.integers(10, 40))))
    return np.concatenate([np.roll(strip, round(len(pixels) * rng.normal(0, 0.06)), 1) for strip in strips])


def compression(pixels: Pixels, rng: Generator) -> Values:
    """Compress the picture as a JPEG of very low quality."""
    return as_jpeg(pixels, int(rng.integers(2, 14)))


def posterisation(pixels: Pixels, rng: Generator) -> Values:
    """Quantise each channel to a few levels."""
    step = rng.uniform(32, 85)
    return np.rint(pixels / step) * step


def lost_colour(pixels: Pixels, rng: Generator) -> Values:
    """Remove most of one colour channel, and sometimes of a second."""
    gains: Values = rng.permutation([rng.uniform(0, 0.3), rng.choice([0.3, 1]), 1])
    return pixels * gains


def _grain(pixels: Pixels, rng: Generator) -> Values:
    """Standard normal noise, grey or coloured."""
    return rng.standard_normal((*pixels.shape[:2], rng.choice([1, 3])), np.float32)
