"""Synthetic pictures for the demo: parts on a belt or a workbench, a yard, and a smeared lens."""

from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from wood_monitor.model.inputs.images import as_jpeg

SIDE, QUALITY = 320, 90
COLOURS = {
    "red": (200, 45, 40),
    "blue": (45, 90, 205),
    "green": (45, 160, 75),
    "yellow": (235, 200, 40),
}
NOTES = ("{colour} {part} on the belt", "{colour} {part}, no marks", "checked one {colour} {part}")
YARD_NOTES = ("lorry in the yard", "trees by the gate", "delivery waiting outside")

Colour = tuple[int, int, int]
Outline = Callable[[ImageDraw.ImageDraw], None]


def belt_pair(rng: np.random.Generator, unlike: str = "") -> tuple[bytes, str]:
    """A JPEG of one part, and a note about it. The part shares neither colour nor kind with the note `unlike`."""
    colour, part = _choose_part(rng, unlike)
    image = Image.new("RGB", (SIDE, SIDE), (68, 70, 74))
    draw = ImageDraw.Draw(image)
    for left in range(-int(rng.integers(16)), SIDE, 16):
        draw.line([left, 0, left, SIDE], fill=(30, 31, 34), width=3)
    for top in (0, SIDE - 26):
        draw.rectangle([0, top, SIDE, top + 26], fill=(165, 168, 172), outline=(20, 20, 20), width=2)
        for left in range(20, SIDE, 40):
            draw.circle((left, top + 13), 5, fill=(70, 70, 70))
    _lay_part(image, colour, PARTS[part], int(rng.integers(170, 215)), rng)
    return _photograph(image, rng), str(rng.choice(NOTES)).format(colour=colour, part=part)


def station_pair(rng: np.random.Generator, station: int, pan: float = 0, is_new: bool = False) -> tuple[bytes, str]:
    """A JPEG of one part from a fixed camera above a workbench, and a note about it.

    `pan` turns the camera right, by up to half of its picture. A part that `is_new` is a spring, which is never seen
    otherwise.
    """
    colour, part = _choose_part(rng, "")
    part, outline = ("spring", _spring) if is_new else (part, PARTS[part])
    image = _workbench(station).copy()
    _lay_part(image, colour, outline, int(rng.integers(150, 175)), rng)
    left = round(SIDE * (0.5 + pan))
    view = image.crop((left, 0, left + SIDE, SIDE))
    return _photograph(view, rng), str(rng.choice(NOTES)).format(colour=colour, part=part)


def yard_pair(rng: np.random.Generator) -> tuple[bytes, str]:
    """A JPEG of a yard, and a note about it: what a camera sees once it is knocked round to face the window."""
    image = Image.new("RGB", (SIDE, SIDE), _vary((150, 195, 235), rng))
    draw = ImageDraw.Draw(image)
    horizon = int(rng.integers(130, 200))
    draw.circle((int(rng.integers(SIDE)), int(rng.integers(20, 70))), 22, fill=(255, 244, 200))
    draw.rectangle([0, horizon, SIDE, SIDE], fill=_vary((120, 150, 90), rng))
    for left in rng.integers(0, SIDE, rng.integers(2, 6)).tolist():
        draw.rectangle([left - 4, horizon - 40, left + 4, horizon + 8], fill=(90, 60, 35))
        draw.circle((left, horizon - 55), int(rng.integers(20, 36)), fill=_vary((45, 110, 55), rng))
    left, floor = int(rng.integers(10, 140)), horizon + int(rng.integers(60, 100))
    draw.rectangle([left, floor - 70, left + 120, floor], fill=_vary((225, 225, 220), rng))
    draw.rectangle([left + 122, floor - 48, left + 162, floor], fill=_vary((170, 90, 70), rng))
    for wheel in (25, 95, 142):
        draw.circle((left + wheel, floor + 3), 13, fill=(25, 25, 25))
    return _photograph(image, rng), str(rng.choice(YARD_NOTES))


def smeared(image: Image.Image) -> bytes:
    """The picture through a greasy thumbprint over most of the lens."""
    image = image.convert("RGB")
    haze = image.filter(ImageFilter.GaussianBlur(0.02 * max(image.size)))
    spot = Image.radial_gradient("L").point(lambda distance: min(255, 3 * (255 - distance))).resize(image.size)
    return as_jpeg(Image.composite(haze, image, spot), QUALITY)


def covered(image: Image.Image) -> bytes:
    """The picture with brown tape over its upper three quarters."""
    tape = Image.new("L", image.size)
    tape.paste(255, (0, 0, image.width, 3 * image.height // 4))
    edge = tape.filter(ImageFilter.GaussianBlur(0.02 * image.height))
    return as_jpeg(Image.composite(Image.new("RGB", image.size, (130, 100, 65)), image.convert("RGB"), edge), QUALITY)


def turned(image: Image.Image, share: float) -> bytes:
    """The picture shifted to the left by a share of its width. What leaves on one side comes back on the other."""
    return as_jpeg(ImageChops.offset(image.convert("RGB"), -round(share * image.width), 0), QUALITY)


def _choose_part(rng: np.random.Generator, unlike: str) -> tuple[str, str]:
    colour = str(rng.choice([name for name in COLOURS if name not in unlike]))
    return colour, str(rng.choice([name for name in PARTS if name not in unlike]))


def _lay_part(image: Image.Image, colour: str, outline: Outline, size: int, rng: np.random.Generator) -> None:
    shape = Image.new("L", (200, 200))
    outline(ImageDraw.Draw(shape))
    shape = shape.rotate(rng.uniform(-40, 40), Image.Resampling.BICUBIC).resize((size, size))
    left, top = (
        (side - size) // 2 + int(shift) for side, shift in zip(image.size, rng.integers(-24, 25, 2), strict=True)
    )
    image.paste((12, 12, 14), (left + 5, top + 6), shape.filter(ImageFilter.GaussianBlur(3)))
    image.paste(COLOURS[colour], (left, top), shape)


@cache
def _workbench(station: int) -> Image.Image:
    """Twice as wide as a picture, with fittings that are this station's own."""
    rng = np.random.default_rng(station)
    image = Image.new("RGB", (2 * SIDE, SIDE), (92, 94, 98))
    draw = ImageDraw.Draw(image)
    for left, top, width, height, grey in rng.integers(
        (-20, -20, 10, 10, 50), (2 * SIDE, SIDE, 60, 60, 170), (160, 5)
    ).tolist():
        draw.rectangle([left, top, left + width, top + height], fill=(grey,) * 3, outline=(30, 31, 34), width=2)
    return image


def _gear(draw: ImageDraw.ImageDraw) -> None:
    angles = np.arange(48) * 2 * np.pi / 48
    radii = np.where(np.arange(48) % 4 < 2, 95, 72)
    draw.polygon(list(zip(100 + radii * np.cos(angles), 100 + radii * np.sin(angles), strict=True)), fill=255)
    draw.circle((100, 100), 22, fill=0)


def _bolt(draw: ImageDraw.ImageDraw) -> None:
    draw.rounded_rectangle([12, 60, 50, 140], 6, fill=255)
    draw.rectangle([50, 83, 190, 117], fill=255)
    for left in range(90, 184, 12):
        draw.polygon([left, 83, left + 5, 74, left + 10, 83, left + 10, 117, left + 5, 126, left, 117], fill=255)


def _plate(draw: ImageDraw.ImageDraw) -> None:
    draw.rounded_rectangle([30, 30, 170, 170], 8, fill=255)
    for corner in ((52, 52), (148, 52), (52, 148), (148, 148)):
        draw.circle(corner, 10, fill=0)


def _washer(draw: ImageDraw.ImageDraw) -> None:
    draw.circle((100, 100), 85, fill=255)
    draw.circle((100, 100), 46, fill=0)


def _spring(draw: ImageDraw.ImageDraw) -> None:
    for left in range(10, 160, 21):
        draw.ellipse([left, 50, left + 36, 150], outline=255, width=8)


PARTS: dict[str, Outline] = {"gear": _gear, "bolt": _bolt, "plate": _plate, "washer": _washer}


def _vary(colour: Colour, rng: np.random.Generator) -> Colour:
    red, green, blue = np.clip(colour + rng.integers(-25, 26, 3), 0, 255).tolist()
    return red, green, blue


def _photograph(image: Image.Image, rng: np.random.Generator) -> bytes:
    """Add a change of light and sensor noise."""
    pixels = np.asarray(image) * rng.uniform(0.88, 1.12) + rng.normal(0, 5, (SIDE, SIDE, 1))
    return as_jpeg(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), QUALITY)
