"""An explanation's pictures."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from wood_monitor.commands.explain import Explanation

HEAT_COLOUR = (255, 40, 90)
HEAT_OPACITY, HOT_LOG_ODDS = 0.55, 8
PANEL, CAPTION, MARGIN = 400, 28, 8


def with_heat(picture: Image.Image, heat: NDArray[np.float32]) -> Image.Image:
    """Paint the heat map in red over a grey copy of the picture, so that no colour of the scene looks like damage."""
    opacities = HEAT_OPACITY * np.tanh(heat.clip(min=0) / HOT_LOG_ODDS)
    mask = Image.fromarray((255 * opacities).astype(np.uint8)).resize(picture.size, Image.Resampling.BICUBIC)
    return Image.composite(Image.new("RGB", picture.size, HEAT_COLOUR), picture.convert("L").convert("RGB"), mask)


def sheet(picture: Image.Image, explanation: Explanation) -> Image.Image:
    """Draw the frame beside its heat map, above the nearest normal examples."""
    top = [("Frame", picture)]
    if explanation.heat is not None:
        top.append(("Damage, in red", with_heat(picture, explanation.heat)))
    bottom = [(f"Normal {number}", each.picture) for number, each in enumerate(explanation.neighbours, 1)]
    rows = [(top, PANEL), *([(bottom, PANEL // 2)] if bottom else [])]
    page = Image.new("RGB", (2 * PANEL + MARGIN, sum(CAPTION + side for _, side in rows)), "white")
    pen, font, y = ImageDraw.Draw(page), ImageFont.load_default(16), 0
    for panels, side in rows:
        for place, (caption, image) in enumerate(panels):
            x = MARGIN + place * side
            pen.text((x, y + MARGIN), caption, "black", font)
            page.paste(ImageOps.contain(image, (side - MARGIN, side - MARGIN)), (x, y + CAPTION))
        y += CAPTION + side
    return page
