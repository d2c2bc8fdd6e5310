"""Which frames of a partition are finished, in a form that fits in Kafka's offset metadata.

Frames finish out of order. The committed offset is the lowest open one, so the metadata must say which
later ones are open too, or a restart would score the finished ones again.
"""

import base64
import json
import re
from bisect import bisect_left
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

from wood_monitor.errors import WoodError

FORMAT_VERSION = 1
# What brokers take. A bitmap of MAX_SPAN offsets fits, and so does a list of MAX_LISTED.
MAX_METADATA_CHARACTERS = 4096
MAX_SPAN = 20_000
MAX_LISTED = 250


class Checkpoint(NamedTuple):
    """What is committed for a partition: its lowest open offset, and metadata that names the other open ones."""

    offset: int
    metadata: str

    def is_of_another_topic(self, topic_id: str) -> bool:
        """Whether it was committed for a topic that has since been deleted, and had the same name."""
        named = re.search(r'"topic":"(\w+)"', self.metadata)
        return bool(topic_id and named and named[1] != topic_id)


class OffsetTracker:
    """Tracks which offsets of one partition are open, that is, read but not yet dealt with.

    Every offset below `end` is finished unless it is open.
    """

    def __init__(self, end: int = 0, open_offsets: Iterable[int] = ()) -> None:
        self._end = end
        self._open = OrderedDict.fromkeys(sorted(open_offsets))  # A set that knows its lowest member.
        self._not_yet_reread = deque(self._open)
        self.next_to_read = self._lowest_open()

    @classmethod
    def restore(cls, checkpoint: Checkpoint) -> Self:
        """Rebuild a tracker from a committed checkpoint.

        Empty metadata, as an operator's reset leaves, means that nothing from the offset on is finished.
        """
        if not checkpoint.metadata:
            return cls(checkpoint.offset)
        try:
            stored = json.loads(checkpoint.metadata)
            if stored["v"] != FORMAT_VERSION:
                raise WoodError(f"the committed offsets have format {stored['v']}; upgrade wood-monitor")
            if stored["low"] != checkpoint.offset:
                raise ValueError
            distances = stored["open"] if "open" in stored else _set_bits(base64.b64decode(stored["bits"]))
            return cls(stored["end"], (checkpoint.offset + distance for distance in distances))
        except (ValueError, KeyError, TypeError):
            raise WoodError(
                f"the metadata of committed offset {checkpoint.offset} was not written by wood-monitor for that "
                "offset; use another prefix, or reset the group's offsets"
            ) from None

    def skip_to(self, offset: int) -> None:
        """Note that `offset` is the next record. Retention or compaction removed any unread ones before it."""
        if offset < self.next_to_read:
            raise WoodError(
                f"the topic went back from offset {self.next_to_read} to {offset}, so it was truncated; "
                "reset the group's offsets"
            )
        self.next_to_read = offset
        while self._not_yet_reread and self._not_yet_reread[0] < offset:
            del self._open[self._not_yet_reread.popleft()]
        self._end = max(self._end, offset)

    def unread_before(self, offset: int) -> int:
        """How many offsets below this one still have to be read for their verdict."""
        return bisect_left(self._not_yet_reread, offset) + max(offset - self._end, 0)

    def unfinished_before(self, offset: int) -> int:
        """How many offsets below the topic's end have no verdict, whether they were read or not."""
        return len(self._open) + max(offset - self._end, 0)

    def has_room_for(self, offset: int) -> bool:
        """Whether every later checkpoint would still fit if `offset` were opened."""
        return offset < self._end or len(self._open) < MAX_LISTED or offset < self._lowest_open() + MAX_SPAN

    def admit(self, offset: int) -> bool:
        """Note that `offset` was read, and return whether it still needs a verdict."""
        self.skip_to(offset)
        self.next_to_read += 1
        if self._not_yet_reread and self._not_yet_reread[0] == offset:
            self._not_yet_reread.popleft()
        if offset >= self._end:
            self._end = offset + 1
            self._open[offset] = None
        return offset in self._open

    def finish(self, offsets: Collection[int], topic_id: str = "") -> Checkpoint:
        """Close `offsets`, and return the checkpoint. If that is not then committed, throw this tracker away."""
        for offset in offsets:
            del self._open[offset]
        low = self._lowest_open()
        stored: dict[str, object] = {"v": FORMAT_VERSION, "low": low, "end": self._end}
        if topic_id:
            stored["topic"] = topic_id
        distances = [offset - low for offset in self._open]
        if len(distances) <= MAX_LISTED:
            stored["open"] = distances
        else:
            stored["bits"] = base64.b64encode(_bitmap(distances)).decode()
        return Checkpoint(low, json.dumps(stored, separators=(",", ":")))

    def _lowest_open(self) -> int:
        return next(iter(self._open), self._end)


def _bitmap(indexes: list[int]) -> bytes:
    bitmap = bytearray(indexes[-1] // 8 + 1)
    for index in indexes:
        bitmap[index // 8] |= 1 << index % 8
    return bytes(bitmap)


def _set_bits(bitmap: bytes) -> list[int]:
    return [index for index in range(8 * len(bitmap)) if bitmap[index // 8] >> index % 8 & 1]
