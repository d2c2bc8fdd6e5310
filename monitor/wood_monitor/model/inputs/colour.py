"""An 8-bit image in any mode to the sRGB that a viewer shows."""

import functools
import io

from PIL import Image, ImageChops, ImageCms

MAX_PROFILE_BYTES = 4 * 2**20
PROFILE_MODES = {"GRAY": "L", "RGB": "RGB", "CMYK": "CMYK"}
SCREEN_GAMMA = 2.2


def to_srgb(image: Image.Image, legacy: bool) -> Image.Image:
    """Lay the image on white, and apply its colour profile or gamma. Sparing with copies, which may take 320 MB each.

    A `legacy` model saw neither, and saw a wholly transparent image as white.
    """
    info = {} if legacy else image.info
    if image.mode == "La":  # Pillow converts it to nothing else.
        image = image.convert("LA")
    space = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        overlay = image if image.mode == "RGBA" else image.convert("RGBA")
        # Cameras leave the fourth byte of BGRx at 0.
        is_unused = not legacy and overlay.getbbox(alpha_only=True) is None
        image = Image.new("RGB", image.size, "white")
        image.paste(overlay, mask=None if is_unused else overlay)
    profile = info.get("icc_profile")
    is_usable = isinstance(profile, bytes) and len(profile) <= MAX_PROFILE_BYTES
    transform = _transform(profile) if is_usable else None
    if transform and transform.input_mode == space:  # Converters leave the old profile in a file of another kind.
        image = _in_mode(image, space)
        return transform.apply_in_place(image) if image.mode == "RGB" else transform.apply(image)
    image = _in_mode(image, "RGB")
    gamma = SCREEN_GAMMA * info.get("gamma", 0)  # PNG's gAMA, which gives way to a profile and to sRGB.
    if gamma and abs(gamma - 1) > 0.05 and not profile and "srgb" not in info:
        return image.point([round(255 * (value / 255) ** (1 / gamma)) for value in range(256)] * 3)
    return image


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


@functools.lru_cache(maxsize=8)
def _transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that cannot be used, and for sRGB, which would cost time and change nothing."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = PROFILE_MODES[source.profile.xcolor_space.strip()]
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, KeyError, ValueError, ImageCms.PyCMSError):
        return None
    ramp = Image.linear_gradient("L")
    card = Image.merge("RGB", [ramp, ramp.rotate(90), ramp.rotate(180)]).convert(mode)
    change = ImageChops.difference(transform.apply(card), card.convert("RGB"))
    return transform if max(change.tobytes()) > 1 else None
