"""Whether two pictures show the same view, and how far one is shifted against the other."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import THUMBNAIL, Map, Picture, unit

# The padding allows for shifts of up to half the picture.
_PADDED = (THUMBNAIL * 3 // 2,) * 2
_SHIFTS = np.rint(np.fft.fftfreq(_PADDED[0]) * _PADDED[0]).astype(int)
_DISTANCES = np.maximum.outer(np.abs(_SHIFTS), np.abs(_SHIFTS))

Shift = tuple[int, int]


class Registration(NamedTuple):
    """The best cosines of a picture's structure with a template's: within the camera's reach, and beyond it.

    Each has its shift, which is the camera's, in pixels of the thumbnail to the right and down.
    """

    in_place: float
    shake: Shift
    shifted: float
    turn: Shift


def template_of(pictures: Sequence[Picture]) -> Map:
    """The pictures' mean structure, of unit length, in which whatever comes and goes has faded."""
    return unit(functools.reduce(np.add, (picture.structure for picture in pictures)))


def register(picture: Picture, template: Map, reach: int = 1) -> Registration:
    """Cross-correlate the picture with a template. A shift of up to `reach` pixels counts as none."""
    spectra = fft.rfft2(np.array([picture.structure, template]), _PADDED)
    cosines = fft.irfft2(spectra[1] * spectra[0].conj(), _PADDED, overwrite_x=True).ravel()

    def best(places: NDArray[np.intp]) -> tuple[float, Shift]:
        row, column = divmod(place := int(places[cosines[places].argmax()]), _PADDED[1])
        return float(cosines[place]), (int(_SHIFTS[column]), int(_SHIFTS[row]))

    within, beyond = _places(reach)
    return Registration(*best(within), *best(beyond))


@functools.cache
def _places(reach: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    return np.flatnonzero(reach >= _DISTANCES), np.flatnonzero(max(reach, 2) < _DISTANCES)


def shows(picture: Picture, template: Map, may_shake: bool = True) -> bool:
    """Whether it fits the template clearly better in place than shifted, or far better within a shake's reach."""

    def lead(reach: int) -> float:
        place = register(picture, template, reach)
        return place.in_place - place.shifted

    return lead(1) > LIMITS.same_view_lead or (may_shake and lead(LIMITS.longest_reach) > LIMITS.shaken_view_lead)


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
    """The cosine of the picture's structure with each of the others', allowing for a pixel of shake."""
    padded = np.zeros((THUMBNAIL + 2,) * 2, np.float32)
    padded[1:-1, 1:-1] = picture.structure
    shaken = np.array([padded[down:, right:][:THUMBNAIL, :THUMBNAIL] for down in range(3) for right in range(3)])
    structures = np.array([other.structure for other in others])
    cosines: Map = (structures.reshape(len(others), -1) @ shaken.reshape(len(shaken), -1).T).max(1)
    return cosines
