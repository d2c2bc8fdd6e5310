"""Whether two pictures show the same view, and how far one is shifted against the other."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft

from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import THUMBNAIL, Map, Picture, unit

# The padding allows for shifts of up to half the picture.
_PADDED = (THUMBNAIL * 3 // 2,) * 2
_SHIFTS = np.rint(np.fft.fftfreq(_PADDED[0]) * _PADDED[0]).astype(int)
_DISTANCES = np.maximum.outer(np.abs(_SHIFTS), np.abs(_SHIFTS))


class Registration(NamedTuple):
    """Cosines of a picture's structure with a template's. The shift is the camera's, in shares of the picture."""

    in_place: float
    shifted: float
    right: float
    down: float

    @property
    def is_same_view(self) -> bool:
        """Whether the picture fits the template clearly better in place than at any shift."""
        return self.in_place - self.shifted > LIMITS.same_view_lead


def template_of(pictures: Sequence[Picture]) -> Map:
    """The pictures' mean structure, of unit length, in which whatever comes and goes has faded."""
    return unit(np.sum([picture.structure for picture in pictures], 0))


def register(picture: Picture, template: Map) -> Registration:
    """Cross-correlate the picture with a template, and return its best fits in place and shifted."""
    return register_with_each(picture, [template])[0]


def register_with_each(picture: Picture, templates: Sequence[Map]) -> list[Registration]:
    """The same for several templates, in one pair of transforms."""
    spectra = fft.rfft2(np.stack([picture.structure, *templates]), _PADDED)
    return list(map(_best_fits, fft.irfft2(spectra[1:] * spectra[0].conj(), _PADDED)))


def _best_fits(cosines: Map) -> Registration:
    far = np.where(LIMITS.least_shift_pixels <= _DISTANCES, cosines, -1)
    row, column = np.unravel_index(far.argmax(), far.shape)
    right, down = (float(_SHIFTS[index] / THUMBNAIL) for index in (column, row))
    return Registration(float(cosines[LIMITS.shake_pixels >= _DISTANCES].max()), float(far[row, column]), right, down)


def whose_view(picture: Picture, templates: Mapping[str, Map], own: Map | None = None) -> str | None:
    """Return the source whose view the picture shows, or None.

    That template must fit clearly better than the camera's `own`, since a renamed camera has two alike.
    """
    best = max(templates, key=lambda source: float(np.vdot(picture.structure, templates[source])), default=None)
    if best is None:
        return None
    place = register(picture, templates[best])
    rival = max(place.shifted, 0 if own is None else register(picture, own).in_place)
    return best if place.in_place - rival > LIMITS.same_view_lead / 2 else None


def similarities(picture: Picture, others: Sequence[Picture]) -> Map:
    """The cosine of the picture's structure with each of the others', allowing for shake."""
    padded = np.pad(picture.structure, LIMITS.shake_pixels)
    shaken = np.lib.stride_tricks.sliding_window_view(padded, picture.structure.shape)
    structures = np.stack([other.structure.ravel() for other in others])
    cosines: Map = (structures @ shaken.reshape(-1, THUMBNAIL**2).T).max(1)
    return cosines
