"""A source's time. It follows its frames' timestamps, and stays sane when they do not."""

from pydantic import BaseModel

# After so many frames in a row whose timestamps were not believed, the camera's clock is taken to have been set.
DOUBTED_FRAMES = 16
# A step forward is not believed if it is this long, or if it leads this far beyond the frame's arrival.
LONGEST_STEP_S, FURTHEST_AHEAD_S = 180 * 86_400, 3600
SLOWEST_PACE_S = 1.0


class Clock(BaseModel):
    """`now` is the time of the latest frame that counted. Views and incidents go by it, and by nothing else."""

    now: float = 0.0
    stamp: float | None = None  # The latest timestamp that was believed.
    offset_s: float = 0.0  # Keeps `now` from going back with the camera's clock, while an incident is under way.
    pace_s: float = SLOWEST_PACE_S  # What a frame is taken to last, while the camera's clock stands still.
    repeats: int = 0
    doubted: int = 0

    def advance(self, stamp: float, arrival: float, is_overtaken: bool, may_go_back: bool) -> bool:
        """Move on to a frame, and return True. For one that is late or wrongly stamped, return False.

        A frame `is_overtaken` if the monitor itself has given up waiting for it, which says nothing of its clock.
        """
        if self.stamp is None:
            self.stamp = self.now = stamp
            return True
        step_s = stamp - self.stamp
        if not 0 <= step_s <= LONGEST_STEP_S or min(step_s, stamp - arrival) > FURTHEST_AHEAD_S:
            self.doubted += not is_overtaken
            if self.doubted <= DOUBTED_FRAMES:
                return False
            self.offset_s = max(self.now + self.pace_s - stamp, 0)
        elif step_s:
            self.pace_s = min(step_s / (self.repeats + 1), SLOWEST_PACE_S)
        self.stamp, self.doubted, self.repeats = stamp, 0, 0 if step_s else self.repeats + 1
        if not step_s:
            self.now += self.pace_s
        elif may_go_back:
            self.now, self.offset_s = stamp, 0.0
        else:
            self.now = max(self.now, stamp + self.offset_s)
        return True
