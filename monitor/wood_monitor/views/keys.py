"""The key frames that stand for a source's view, and which frames become one."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from crc32c import crc32c
from pydantic import BaseModel, Field

from wood_monitor.settings.cameras import Mask
from wood_monitor.views.comparison import Comparison, compare, light_gaps
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import Map, Picture
from wood_monitor.views.registration import similarities, template_of
from wood_monitor.views.view_input import Size

ANY_SIZE = (0, 0)


class Key(BaseModel):
    """One key frame: a past frame that new ones are compared with. Its picture is kept apart, under its `id`.

    An anchor outlasts the other keys, so that a slow change is still measured against the old view.
    """

    id: str
    born_s: float  # In the time for which its source has been watched.
    is_anchor: bool = False
    waited: int = 0
    renews: bool = False  # Whether it is near enough to an old anchor to take its place.


class KeyFrames(BaseModel):
    """A view's key frames: the `trusted` ones, and candidates `waiting` in quarantine.

    A frame waits before it is trusted, so that the start of a fault is not learned.
    """

    trusted: list[Key] = []
    waiting: list[Key] = []
    offered_s: float | None = None
    size: Size | None = None  # Of its frames, once one has come, or ANY_SIZE.
    pictures: dict[str, Picture] = Field(default_factory=dict, exclude=True)

    model_config = {"arbitrary_types_allowed": True}

    def compare(self, picture: Picture, reach: int, now_s: float, with_anchors: bool = True) -> Comparison:
        """Compare a picture with the trusted keys, of which there must be one, under the picture's mask."""
        age_s = now_s - min(key.born_s for key in self.trusted)
        creep = min(round(age_s / LIMITS.creep_s), LIMITS.longest_creep)
        # An anchor in a new light may already show a fault, so after the first days only older ones count.
        least_age_s = LIMITS.longest_night_s if age_s > 2 * LIMITS.longest_night_s else -math.inf
        is_anchor = [with_anchors and key.is_anchor and now_s - key.born_s > least_age_s for key in self.trusted]
        return compare(picture, self._like(picture), is_anchor, reach, max(creep, 0))

    def likeness(self, picture: Picture) -> tuple[float, float]:
        """A comparison's `similarity` and `light_gap` alone."""
        keys = self._like(picture)
        return (float(similarities(picture, keys).max()), float(light_gaps(picture, keys).min())) if keys else (0, 0)

    def note_size(self, size: Size | None) -> None:
        if size:
            self.size = size if self.size in (None, size) else ANY_SIZE

    def names(self) -> list[str]:
        """The ids of all keys, trusted or waiting."""
        return [key.id for key in (*self.trusted, *self.waiting)]

    def template(self, mask: Mask = ()) -> Map:
        """The mean structure of the trusted keys."""
        return template_of([picture.under(mask) for picture in self._pictures_of(self.trusted)])

    def trust(self, picture: Picture, now_s: float, most: int = LIMITS.max_keys) -> None:
        """Make the picture a trusted key without quarantine, unless it is a key already."""
        if key := self._new_key(picture, now_s):
            self._admit(key, most)

    def follow(self, picture: Picture, now_s: float, is_urgent: bool) -> None:
        """Trust a picture that has drifted only a little, so that moving light never adds up to a fault."""
        if is_urgent or now_s - self.trusted[-1].born_s >= LIMITS.follow_interval_s:
            self.trust(picture, now_s)

    def offer(self, picture: Picture, comparison: Comparison, now_s: float, wear: float, may_renew: bool) -> None:
        """Put the picture in quarantine, if it adds to what is known and there is room. `wear` is its highest ratio."""
        is_due = self.offered_s is None or now_s - self.offered_s >= LIMITS.candidate_interval_s
        if not is_due or len(self.waiting) == LIMITS.max_waiting:
            return
        renews = may_renew and wear < LIMITS.renewal_wear_share and self._expired_anchor(picture, now_s) is not None
        if (renews or wear > 1 or is_novel(comparison.similarity, comparison.light_gap)) and (
            key := self._new_key(picture, now_s)
        ):
            key.renews, self.offered_s = renews, now_s
            self.waiting.append(key)

    def pass_a_frame(self, is_calm: bool, is_doubtful: bool) -> None:
        """Count one frame of quarantine, and trust the keys that have served it, unless a fault may be under way."""
        for key in self.waiting:
            key.waited += 1
        term = LIMITS.doubtful_frames if is_doubtful else LIMITS.quarantine_frames
        while is_calm and self.waiting and self.waiting[0].waited >= term:
            self._admit(self.waiting.pop(0))

    def keep(self, is_kept: Callable[[Key], bool]) -> None:
        """Drop the other trusted keys, unless none would be left."""
        self.trusted = list(filter(is_kept, self.trusted)) or self.trusted
        self.pictures = {name: self.pictures[name] for name in self.names()}

    def drop_waiting(self) -> None:
        while self.waiting:
            del self.pictures[self.waiting.pop().id]

    def _new_key(self, picture: Picture, now_s: float) -> Key | None:
        if (name := f"{crc32c(picture.pack()):08x}") in self.pictures:
            return None
        self.pictures[name] = picture
        return Key(id=name, born_s=now_s)

    def _admit(self, key: Key, most: int = LIMITS.max_keys) -> None:
        picture, anchors = self.pictures[key.id], [each for each in self.trusted if each.is_anchor]
        if key.renews and (expired := self._expired_anchor(picture, key.born_s)):
            expired.is_anchor, key.is_anchor = False, True
        elif (
            len(anchors) < LIMITS.first_anchors
            or light_gaps(picture, self._pictures_of(anchors)).min() > LIMITS.same_light / 2
        ):
            key.is_anchor = True
            if len(anchors) >= most // 2:
                # The newer one, or a run of ever newer lights could replace them all.
                max(self._most_alike([*anchors, key]), key=lambda each: each.born_s).is_anchor = False
        self.trusted.append(key)
        if len(self.trusted) > most:
            spare = self._most_alike([each for each in self.trusted if not each.is_anchor])[0]
            self.trusted.remove(spare)
            del self.pictures[spare.id]

    def _expired_anchor(self, picture: Picture, now_s: float) -> Key | None:
        """One that is lit as the picture is."""
        old = [key for key in self.trusted if key.is_anchor and now_s - key.born_s > LIMITS.anchor_life_s]
        if old and (gaps := light_gaps(picture, self._pictures_of(old))).min() < LIMITS.same_light:
            return old[gaps.argmin()]
        return None

    def _most_alike(self, keys: Sequence[Key]) -> tuple[Key, Key]:
        """In the order of `keys`."""
        pictures = self._pictures_of(keys)
        structures = np.array([picture.structure.ravel() for picture in pictures])
        likeness = structures @ structures.T - np.array([light_gaps(picture, pictures) for picture in pictures])
        likeness[np.tril_indices(len(keys))] = -np.inf
        first, second = divmod(int(likeness.argmax()), len(keys))
        return keys[first], keys[second]

    def _like(self, picture: Picture) -> list[Picture]:
        return [each.under(picture.mask) for each in self._pictures_of(self.trusted)]

    def _pictures_of(self, keys: Sequence[Key]) -> list[Picture]:
        return [self.pictures[key.id] for key in keys]


def is_novel(similarity: float, light_gap: float) -> bool:
    """Whether a picture differs enough from every key, in structure or in light, to be worth keeping."""
    return similarity < LIMITS.same_structure or light_gap > LIMITS.same_exposure
