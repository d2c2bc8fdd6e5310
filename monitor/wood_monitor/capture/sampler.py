"""Which of a camera's frames to keep."""

import math

USUAL_PERIOD_S, USUAL_KEY_GAP_S = 1, 3
JITTER = 1.15


class Sampler:
    """Keeps the first frame in each period of 1 / `fps`. Periods with no frame are not made up for.

    With no `fps` the period is a second, or that of a live stream's key frames if it is not much longer.
    """

    def __init__(self, fps: float | None) -> None:
        self.due = -math.inf
        self._period_s = 1 / fps if fps else USUAL_PERIOD_S
        self._longest_key_gap_s = JITTER * (self._period_s if fps else USUAL_KEY_GAP_S)
        self._key_at, self._key_gap_s = math.inf, 0.0

    def note_taken(self, time: float) -> None:
        # Counting from when it was due keeps the rate exact, although frames come a little early or late.
        self.due = (self.due if time - self.due < self._period_s else time) + self._period_s

    def wants(self, time: float, is_key_frame: bool) -> bool:
        """For a live stream. It waits for a key frame where those come often enough, since that decodes by itself."""
        if is_key_frame:
            self._key_at, self._key_gap_s = time, max(time - self._key_at, 0)
            return time >= self.due - min(self._key_gap_s, self._period_s) / 2
        return time >= self.due and max(self._key_gap_s, time - self._key_at) > self._longest_key_gap_s
