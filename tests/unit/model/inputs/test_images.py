import io

import numpy as np
import png
import pytest
import tifffile
from PIL import Image

from samples import saved_as
from wood_monitor.errors import UnreadableError
from wood_monitor.model.inputs import budget
from wood_monitor.model.inputs.images import decode

RAMP = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (48, 1))
GREY = Image.fromarray(RAMP)
JPEG = saved_as(Image.effect_noise((64, 64), 50), "JPEG")


def pixels(data):
    return decode(data, 32, Image.Resampling.BILINEAR).astype(int)


def deepened(top, dtype):
    return Image.fromarray((RAMP / 255 * top).astype(dtype))


def deep_colour(top, format, **options):
    values, file = np.stack([np.asarray(deepened(top, np.uint16))] * 3, axis=-1), io.BytesIO()
    if format == "PNG":
        png.from_array(values.reshape(len(values), -1), "RGB;16").write(file)
    else:
        tifffile.imwrite(file, values, photometric="rgb", **options)
    return file.getvalue()


def rotated_with_a_tag():
    tags = Image.Exif()
    tags[0x0112] = 6
    return saved_as(GREY.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=tags, quality=100)


SAME_PICTURE = {
    "rgb": saved_as(GREY.convert("RGB"), "BMP"),
    "palette": saved_as(GREY.convert("P"), "PNG"),
    "opaque alpha": saved_as(GREY.convert("RGBA"), "WEBP", lossless=True),
    "cmyk": saved_as(GREY.convert("CMYK"), "JPEG", quality=100),
    "12 bits": saved_as(deepened(4095, np.uint16), "PNG"),
    "16 bits": saved_as(deepened(65535, np.uint16), "TIFF"),
    "16 bits big-endian": saved_as(deepened(65535, ">u2"), "TIFF"),
    "12 bits of colour": deep_colour(4095, "PNG"),
    "10 bits of colour in strips": deep_colour(1023, "TIFF", rowsperstrip=8),
    "14 bits of colour, compressed": deep_colour(16383, "TIFF", compression="zlib", byteorder=">"),
    "16 bits of colour": deep_colour(65535, "PNG"),
    "float to 1": saved_as(deepened(1, np.float32), "TIFF"),
    "float to 255": saved_as(deepened(255, np.float32), "TIFF"),
    "exif rotation": rotated_with_a_tag(),
}


@pytest.mark.parametrize("form", SAME_PICTURE)
def test_every_form_of_a_picture_gives_its_pixels(form):
    assert np.abs(pixels(SAME_PICTURE[form]) - pixels(saved_as(GREY, "PNG"))).max() <= 2


@pytest.mark.parametrize("kind", ["grey", "RGBA"])
def test_strips_of_a_deep_picture_share_one_scale(monkeypatch, kind):
    values, file = (RAMP.T / 255 * 4095).astype(np.uint16), io.BytesIO()
    shown = Image.fromarray(RAMP.T)
    if kind == "RGBA":
        values = np.stack([values, values, values, RAMP.T[::-1] * np.uint16(257)], axis=-1)
        shown.putalpha(Image.fromarray(RAMP.T[::-1]))
    tifffile.imwrite(file, values, photometric="rgb" if kind == "RGBA" else "minisblack")
    monkeypatch.setattr(budget, "STRIP_PIXELS", 250)
    assert np.abs(pixels(file.getvalue()) - pixels(saved_as(shown, "PNG"))).max() <= 2


def test_a_single_pixel_is_a_picture():
    assert (pixels(saved_as(Image.new("RGB", (1, 1), (10, 20, 30)), "PNG")) == (10, 20, 30)).all()


def test_transparency_shows_white_and_not_the_colour_beneath():
    picture = Image.new("RGBA", (8, 8), (255, 0, 0, 0))
    picture.putpixel((0, 0), (255, 255, 255, 255))
    assert (pixels(saved_as(picture, "PNG")) == 255).all()


def test_the_edges_of_a_wide_frame_are_kept():
    frame = Image.new("RGB", (1920, 1080))
    frame.paste("white", (0, 0, 200, 1080))
    assert pixels(saved_as(frame, "JPEG"))[:, 0].min() > 240


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty_image"),
        (b"<html>502 Bad Gateway</html>", "not_an_image"),
        (saved_as(GREY, "EPS"), "not_an_image"),
        (JPEG[: len(JPEG) // 2], "damaged_image"),
        (saved_as(Image.new("1", (9000, 9000)), "PNG"), "image_too_large"),
        (saved_as(Image.new("1", (14000, 14000)), "PNG"), "image_too_large"),
    ],
    ids=["empty", "html", "postscript", "half", "81 megapixels", "196 megapixels"],
)
def test_an_unreadable_image_names_its_cause(data, cause):
    with pytest.raises(UnreadableError) as problem:
        pixels(data)
    assert problem.value.cause == cause
