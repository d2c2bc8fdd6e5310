"""A valid file gives the picture that a viewer shows, and any other is refused for its true cause."""

import io
import struct

import imagecodecs
import numpy as np
import png
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin, TiffImagePlugin

from cards import COLOUR, GREY, as_png, as_tiff, between, errors
from samples import saved_as
from wood_monitor.errors import UnreadableError
from wood_monitor.model.inputs.brightness import Scale

CARD = Image.fromarray(COLOUR)
DEEP_GREY, DEEP_COLOUR = between(0, 65535), between(0, 65535, card=COLOUR)
OPAQUE = np.full_like(GREY, 255)
ON_ITS_SIDE = CARD.transpose(Image.Transpose.ROTATE_90)
LINEAR = 255 * (COLOUR / 255) ** 2.2
TURNED = [(ExifTags.Base.Orientation, "H", 1, 6)]


def profile(gamma, colours="rgb"):
    srgb = {"whitepoint": (0.3127, 0.329), "primaries": (0.64, 0.33, 0.3, 0.6, 0.15, 0.06)}
    return imagecodecs.cms_profile(
        colours, gamma=gamma, **(srgb if colours == "rgb" else {"whitepoint": srgb["whitepoint"]})
    )


def with_chunk(name, content):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(name, content)
    return chunks


def exif_with_a_resolution_in_words():
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.tagtype[ExifTags.Base.XResolution] = 2
    tags[ExifTags.Base.XResolution], tags[ExifTags.Base.Orientation] = "high", 6
    return b"Exif\0\0II*\0\x08\0\0\0" + tags.tobytes(8)


def deep_png_on_its_side():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    *chunks, end = png.Reader(bytes=as_png(np.rot90(DEEP_COLOUR))).chunks()
    png.write_chunks(file := io.BytesIO(), [*chunks, (b"eXIf", exif.tobytes()[6:]), end])
    return file.getvalue()


def packed(values, bits, photometric):
    """A TIFF whose samples are not padded to whole bytes."""
    strip = np.packbits(np.unpackbits(values.astype(">u2")[..., None].view(np.uint8), axis=-1)[..., -bits:]).tobytes()
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    channels = np.atleast_3d(values).shape[2]
    tags.update({256: 64, 257: 64, 258: (bits,) * channels, 262: photometric, 273: 0, 277: channels, 279: len(strip)})
    tags.save(file := io.BytesIO())
    return file.getvalue() + strip


GREYS = {
    "white is zero": as_tiff(65535 - DEEP_GREY, "miniswhite"),
    "white is zero, big-endian": as_tiff(4095 - between(0, 4095), "miniswhite", byteorder=">"),
    "16 bits with alpha": as_tiff(np.dstack([DEEP_GREY, 257 * OPAQUE.astype(np.uint16)]), extrasamples=[2]),
    "premultiplied": as_tiff(np.dstack([GREY, OPAQUE]), extrasamples=[1]),
    "alpha in its own plane": as_tiff(np.stack([GREY, OPAQUE]), extrasamples=[2], planarconfig="separate"),
    "a second band": as_tiff(np.dstack([DEEP_GREY, DEEP_GREY.T]), extrasamples=[0]),
    "half floats": as_tiff(between(0, 1, np.float16)),
    "double floats": as_tiff(between(0, 1, np.float64), compression="lzw", predictor=True),
    "32 bits": as_tiff(between(0, 2**32 - 1, np.uint32)),
    "14 bits, packed": packed(between(0, 2**14 - 1), 14, 1),
    "first of two pages": as_tiff(np.stack([DEEP_GREY, DEEP_GREY.T])),
    "png of 12 bits with alpha": as_png(np.dstack([between(0, 4095), 257 * OPAQUE.astype(np.uint16)])),
    "pgm": saved_as(Image.fromarray(GREY), "PPM"),
    "pgm of 16 bits": saved_as(Image.fromarray(DEEP_GREY), "PPM"),
    "gif": saved_as(Image.fromarray(GREY), "GIF"),
    "profile of the wrong kind": saved_as(Image.fromarray(GREY), "PNG", icc_profile=profile(1.0)),
}
COLOURS = {
    "planes": as_tiff(np.moveaxis(DEEP_COLOUR, 2, 0), "rgb", planarconfig="separate"),
    "planes of 8 bits": as_tiff(np.moveaxis(COLOUR, 2, 0), "rgb", planarconfig="separate"),
    "tiles in a BigTIFF": as_tiff(DEEP_COLOUR, "rgb", tile=(48, 48), bigtiff=True, compression="zstd"),
    "12 bits, packed": packed(between(0, 4095, card=COLOUR), 12, 2),
    "floats": as_tiff(between(0, 1, np.float32, COLOUR), "rgb"),
    "tiff on its side": as_tiff(np.rot90(COLOUR), "rgb", extratags=TURNED),
    "deep tiff on its side": as_tiff(np.rot90(DEEP_COLOUR), "rgb", extratags=TURNED),
    "deep png on its side": deep_png_on_its_side(),
    "unused fourth byte": as_png(np.dstack([COLOUR, 0 * GREY])),
    "unused fourth sample": as_png(np.dstack([DEEP_COLOUR, 0 * DEEP_GREY])),
    "mistyped exif tag": saved_as(ON_ITS_SIDE, "PNG", exif=exif_with_a_resolution_in_words()),
    "unreadable exif": saved_as(CARD, "PNG", exif=b"Exif\0\0not a directory"),
    "unreadable profile": saved_as(CARD, "PNG", icc_profile=b"not a profile"),
    "srgb": saved_as(CARD, "PNG", icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()),
    "comment with a bad checksum": saved_as(CARD, "PNG", pnginfo=with_chunk(b"tEXt", b"a\0bcd")).replace(
        b"bcd", b"xyz"
    ),
    **{format: saved_as(CARD, format) for format in ("PPM", "JPEG2000", "TGA", "PCX", "QOI", "SGI", "DDS")},
}


@pytest.mark.parametrize("form", GREYS | COLOURS)
def test_a_lossless_file_gives_the_card(form):
    assert errors((GREYS | COLOURS)[form], GREY if form in GREYS else COLOUR).max() <= 1


LINEAR_CARD = Image.fromarray(LINEAR.round().astype(np.uint8))
ROUGH = {
    "avif": saved_as(CARD, "AVIF", quality=90, speed=10),
    "jpeg with a mistyped exif tag": saved_as(ON_ITS_SIDE, "JPEG", quality=95, exif=exif_with_a_resolution_in_words()),
    "linear profile": saved_as(LINEAR_CARD, "PNG", icc_profile=profile(1.0)),
    "linear profile at 16 bits": as_tiff((257 * LINEAR).astype(np.uint16), "rgb", iccprofile=profile(1.0)),
    "linear by png's gamma": saved_as(LINEAR_CARD, "PNG", pnginfo=with_chunk(b"gAMA", struct.pack(">I", 100_000))),
}


@pytest.mark.parametrize("form", ROUGH)
def test_a_lossy_or_linear_file_comes_close_to_the_card(form):
    assert errors(ROUGH[form], COLOUR).mean() < 3


def test_a_grey_profile_is_applied():
    linear = Image.fromarray((255 * (GREY / 255) ** 2.2).round().astype(np.uint8))
    assert errors(saved_as(linear, "PNG", icc_profile=profile(1.0, "gray"))).mean() < 3


def test_premultiplied_colour_is_not_darkened_twice():
    half = np.dstack([DEEP_COLOUR // 2, np.full_like(DEEP_GREY, 2**15)])
    assert errors(as_tiff(half, "rgb", extrasamples=[1]), COLOUR / 2 + 127.5, Scale((0, 65535))).max() <= 2


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
def test_a_jpeg_may_lack_its_end_marker_and_nothing_more(options):
    whole = saved_as(CARD, "JPEG", quality=95, **options)
    assert errors(whole[:-2], np.asarray(Image.open(io.BytesIO(whole)))).max() == 0
    at_a_restart = [whole.index(b"\xff\xd1")] if "restart_marker_rows" in options else []
    for length in (len(whole) * 2 // 3, len(whole) - 20, *at_a_restart):
        with pytest.raises(UnreadableError, match="truncated"):
            errors(whole[:length])
    with pytest.raises(UnreadableError, match="truncated"):
        errors(whole[: len(whole) * 2 // 3] + bytes(len(whole)))


def test_a_signed_8_bit_tiff_is_black_at_its_lowest_value():
    assert errors(as_tiff((GREY.astype(int) - 128).astype(np.int8))).max() <= 1


HEIC = b"\0\0\0\x1cftypheic\0\0\0\0mif1heicmiaf" + bytes(64)
REFUSED = {
    "heic": (HEIC, "not_an_image", "HEIC"),
    "pdf": (saved_as(CARD, "PDF"), "not_an_image", "PDF"),
    "icon": (saved_as(CARD, "ICO"), "not_an_image", "ICO"),
    "text like a pgm": (b"P2 line stopped", "not_an_image", "no known image format"),
    "protobuf like a pcx": (b"\x0a\x05cam-1\x12\x7f" + bytes(range(127)), "not_an_image", "no known image format"),
    "jpeg header": (saved_as(CARD, "JPEG")[:4], "damaged_image", "header is damaged"),
    "half a png": (as_png(COLOUR)[:200], "damaged_image", "cannot be decoded"),
    "half a deep png": (as_png(DEEP_COLOUR)[:-60], "damaged_image", "cannot be decoded"),
    "half a tiff": (as_tiff(COLOUR, "rgb")[:5000], "damaged_image", "cannot be decoded"),
    "half a deep tiff": (as_tiff(DEEP_GREY)[:5000], "damaged_image", "cannot be decoded"),
    "tiff without its directory": (saved_as(CARD, "TIFF", compression="tiff_lzw")[:900], "damaged_image", "cut short"),
    "complex": (as_tiff(GREY.astype(np.complex64)), "unsupported_image", "complex"),
    "deep lab": (as_tiff(DEEP_COLOUR, "cielab"), "unsupported_image", "CIELAB at 16 bits"),
    "jpeg 2000 in a tiff": (as_tiff(DEEP_GREY, compression="jpeg2000"), "unsupported_image", "JPEG2000"),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("form", REFUSED)
def test_a_refusal_names_its_true_cause(form):
    data, cause, words = REFUSED[form]
    with pytest.raises(UnreadableError, match=words) as problem:
        errors(data)
    assert problem.value.cause == cause


@pytest.mark.parametrize(
    ("data", "seen"),
    [
        (ROUGH["linear profile"], np.asarray(LINEAR_CARD)),
        (GREYS["white is zero"], 255 - GREY),
        (COLOURS["unused fourth byte"], OPAQUE),
    ],
    ids=["profile", "white is zero", "transparent"],
)
def test_an_old_model_sees_what_it_was_trained_on(data, seen):
    assert errors(data, seen, Scale(legacy=True)).max() == 0
