"""Whether a feed stands still, by the tiles of its frames that have come before, pixel for pixel."""

from crc32c import crc32c
from pydantic import BaseModel

from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import SIDE, Bytes

TILES = 8
DIGESTS = 65_535


def tile_digests(pixels: Bytes) -> list[int]:
    """A digest of each tile's place and pixels. A tile of one flat colour never changes anyway, and has none."""
    tiles = pixels.reshape(TILES, SIDE // TILES, TILES, -1).swapaxes(1, 2).reshape(TILES**2, -1)
    return [crc32c(tile, place) % DIGESTS for place, tile in enumerate(map(bytes, tiles)) if tile[3:] != tile[:-3]]


class Stillness(BaseModel):
    """A frozen picture that is coded again and again comes in a few variants, so it keeps more than the last frame.

    A codec `is_thrifty` if it repeats what has not moved, until its next key frame.
    """

    tiles: list[int] = []
    was_fresh: bool = True
    liveliness: float = 0  # Rises with each frame that is all new, and falls with any other.
    is_thrifty: bool = True

    def is_repeat(self, tiles: list[int]) -> bool:
        """Take in a frame's tiles, and return whether nearly all are known."""
        known = set(self.tiles)
        new = [tile for tile in tiles if tile not in known]
        share = 1 - len(new) / len(tiles) if tiles else float(not known)
        is_fresh = share < LIMITS.fresh_share
        self.tiles = tiles if is_fresh and self.was_fresh else [*self.tiles, *new][-LIMITS.kept_tiles :]
        self.was_fresh, step = is_fresh, 1 if is_fresh else -LIMITS.liveliness_fall
        self.liveliness = min(max(self.liveliness + step, 0), 2 * LIMITS.lively_frames)
        if share < LIMITS.still_share:
            self.is_thrifty = self.liveliness < LIMITS.lively_frames
        return share >= LIMITS.still_share
