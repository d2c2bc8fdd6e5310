"""The key frames that stand for a source's view, and which frames become one."""

from collections.abc import Sequence

import numpy as np
from crc32c import crc32c
from pydantic import BaseModel, Field

from wood_monitor.views.comparison import Comparison, compare, light_gaps
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import Map, Picture
from wood_monitor.views.registration import template_of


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
    pictures: dict[str, Picture] = Field(default_factory=dict, exclude=True)

    model_config = {"arbitrary_types_allowed": True}

    def compare(self, picture: Picture) -> Comparison:
        """Compare a picture with the trusted keys, of which there must be one."""
        return compare(picture, self._pictures_of(self.trusted), [key.is_anchor for key in self.trusted])

    def names(self) -> list[str]:
        """The ids of all keys, trusted or waiting."""
        return [key.id for key in (*self.trusted, *self.waiting)]

    def template(self) -> Map:
        """The mean structure of the trusted keys."""
        return template_of(self._pictures_of(self.trusted))

    def trust(self, picture: Picture, now_s: float) -> None:
        """Make the picture a trusted key without quarantine, unless it is a key already."""
        if key := self._new_key(picture, now_s):
            self._admit(key)

    def offer(self, picture: Picture, comparison: Comparison, now_s: float, is_like_anchors: bool) -> None:
        """Put the picture in quarantine, if it adds to what is known and there is room."""
        is_due = self.offered_s is None or now_s - self.offered_s >= LIMITS.candidate_interval_s
        if not is_due or len(self.waiting) == LIMITS.max_waiting:
            return
        renews = is_like_anchors and self._expired_anchor(picture, now_s) is not None
        if (renews or is_novel(comparison)) and (key := self._new_key(picture, now_s)):
            key.renews, self.offered_s = renews, now_s
            self.waiting.append(key)

    def pass_a_frame(self, is_calm: bool) -> None:
        """Count one frame of quarantine, and trust the keys that have served it, unless a fault may be under way."""
        for key in self.waiting:
            key.waited += 1
        while is_calm and self.waiting and self.waiting[0].waited >= LIMITS.quarantine_frames:
            self._admit(self.waiting.pop(0))

    def drop_waiting(self) -> None:
        while self.waiting:
            del self.pictures[self.waiting.pop().id]

    def _new_key(self, picture: Picture, now_s: float) -> Key | None:
        if (name := f"{crc32c(picture.pack()):08x}") in self.pictures:
            return None
        self.pictures[name] = picture
        return Key(id=name, born_s=now_s)

    def _admit(self, key: Key) -> None:
        picture, anchors = self.pictures[key.id], [each for each in self.trusted if each.is_anchor]
        if key.renews and (expired := self._expired_anchor(picture, key.born_s)):
            expired.is_anchor, key.is_anchor = False, True
        elif (
            len(anchors) < LIMITS.first_anchors
            or light_gaps(picture, self._pictures_of(anchors)).min() > LIMITS.same_light / 2
        ):
            key.is_anchor = True
            if len(anchors) == LIMITS.max_anchors:
                # The newer one, or a run of ever newer lights could replace them all.
                max(self._most_alike([*anchors, key]), key=lambda each: each.born_s).is_anchor = False
        self.trusted.append(key)
        if len(self.trusted) > LIMITS.max_keys:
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
        structures = np.stack([picture.structure.ravel() for picture in pictures])
        likeness = structures @ structures.T - np.stack([light_gaps(picture, pictures) for picture in pictures])
        likeness[np.tril_indices(len(keys))] = -np.inf
        first, second = divmod(int(likeness.argmax()), len(keys))
        return keys[first], keys[second]

    def _pictures_of(self, keys: Sequence[Key]) -> list[Picture]:
        return [self.pictures[key.id] for key in keys]


def is_novel(comparison: Comparison) -> bool:
    """Whether the picture differs enough from every key, in structure or in light, to be worth keeping."""
    return comparison.similarity < LIMITS.same_structure or comparison.light_gap > LIMITS.same_exposure
