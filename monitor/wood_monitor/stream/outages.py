"""Where a topic is out of order: after an outage, each producer delivers what it held whenever it reconnects."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

# The longest that the usual clients wait, by default, to reconnect and to give a record up.
RECONNECT_S = 30
HOLD_S = 300
# After its timeout, a producer needs up to this long to find the new leader and send again.
RESEND_S = 15
REMEMBERED = 100
SHORTEST_SUSPICIOUS_GAP_S = 2


@dataclass
class _Outage:
    since: float
    wait_until: float = -math.inf
    ends: Mapping[int, int] | None = None  # The offsets below which all that was held lies, once it is in.


class Outages:
    """Infers broker outages from regular look-ups of a topic's end offsets, and tracks the records they delay."""

    def __init__(self, longest_wait_s: float, producer_timeout_s: float = 0) -> None:
        """With `producer_timeout_s`, it waits until even a request that a frozen broker swallowed is sent again."""
        self._resend_s = producer_timeout_s and producer_timeout_s + RESEND_S
        self._longest_wait_s = min(longest_wait_s, RECONNECT_S)
        self._recent: deque[_Outage] = deque(maxlen=REMEMBERED)
        self._last_contact = -math.inf
        self._has_failed = False
        self._calm_since = -math.inf

    @property
    def is_waiting(self) -> bool:
        """Whether producers may still hold records from an outage. Until then an idle partition proves nothing."""
        return any(outage.ends is None for outage in self._recent)

    def note_failure(self, now: float) -> None:
        """Note a failed look-up. It starts an outage, unless producers have had no time to recover from the last."""
        has_recovered = not self._has_failed and self._last_contact - self._calm_since >= RESEND_S
        self._has_failed = True
        if has_recovered or not self._recent or self._recent[-1].ends is not None:
            self._recent.append(_Outage(self._last_contact if math.isfinite(self._last_contact) else now - HOLD_S))

    def note_contact(self, now: float, ends: Mapping[int, int], has_ever_lost_a_leader: bool) -> float:
        """Note a successful look-up. Return the seconds to wait for producers if it ends an outage, or else 0."""
        gap, wait_s = now - self._last_contact, 0.0
        is_suspicious = gap > max(self._longest_wait_s / 2, SHORTEST_SUSPICIOUS_GAP_S)
        if is_suspicious and (math.isfinite(gap) or has_ever_lost_a_leader):  # Nobody was looking.
            self.note_failure(now)
        if self._has_failed:
            wait_s = min(self._longest_wait_s, 2 * gap)  # Clients double their pause after each attempt.
            latest, self._calm_since = self._recent[-1], now
            latest.wait_until = max(latest.wait_until, now + max(wait_s, self._resend_s))
        self._last_contact, self._has_failed = now, False
        for outage in self._recent:
            is_calm = now >= min(self._calm_since + RESEND_S, self._recent[-1].wait_until)
            if outage.ends is None and now >= outage.wait_until and is_calm:
                outage.ends = ends
        return wait_s

    def disordered_from(self, positions: Mapping[int, int]) -> float:
        """The earliest time that a held record may have, among those still ahead of a reader at these offsets."""
        for outage in self._recent:
            if outage.ends is None or any(at < outage.ends.get(number, 0) for number, at in positions.items()):
                return outage.since
        return math.inf
