"""Which of a video's frames to keep."""

import math
from dataclasses import dataclass, field

# Containers round their timestamps, often to a millisecond.
ROUNDING_S = 0.0005


@dataclass
class Sampler:
    """Keeps the first frame in each period of 1 / `fps`. Periods with no frame are not made up for."""

    fps: float
    due: float = field(default=-math.inf, init=False)

    def takes(self, time: float) -> bool:
        if time + ROUNDING_S < self.due:
            return False
        # Counting from when it was due keeps the rate exact, although frames come a little late.
        is_in_step = time - self.due < 1 / self.fps
        self.due = (self.due if is_in_step else time) + 1 / self.fps
        return True
