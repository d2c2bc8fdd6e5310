"""How dark a camera's picture usually gets in each hour of the day."""

from pydantic import BaseModel

from wood_monitor.views.limits import LIMITS

HOUR_S, HOURS = 3600, 24


class Hours(BaseModel):
    """Levels are logarithms of brightness. Today's wait in `recent`, or darkness would excuse itself hour by hour."""

    darkest: dict[int, float] = {}  # By the hour of the day, in UTC.
    recent: dict[int, float] = {}  # By the hours since 1970.

    def note(self, level: float, time: float, since_s: float = 0) -> None:
        """Count a normal picture, also for the hours since the last one."""
        now = int(time // HOUR_S)
        for hour in range(min(int((time - since_s) // HOUR_S) + 1, now), now + 1):
            self.recent[hour] = round(min(level, self.recent.get(hour, level)), 2)
        for hour in [each for each in self.recent if abs(now - each) >= HOURS / 2]:
            today = self.recent.pop(hour)
            self.darkest[hour % HOURS] = min(today, self.darkest.get(hour % HOURS, today) + LIMITS.forgotten_darkness)

    def allow(self, level: float, start: float, end: float) -> None:
        """Make that level usual at once, in the hours of this period."""
        for hour in range(int(start // HOUR_S), int(end // HOUR_S) + 1)[-HOURS:]:
            self.darkest[hour % HOURS] = min(level, self.darkest.get(hour % HOURS, level))

    def usual(self, time: float) -> float | None:
        """The darkest level within an hour of this time of day, or None if it has not been watched then."""
        hour = int(time // HOUR_S)
        if hour % HOURS not in self.darkest:
            return None
        return min(
            self.darkest[near] for near in ((hour + step) % HOURS for step in (-1, 0, 1)) if near in self.darkest
        )

    def lately(self) -> float:
        """The darkest level in the last two hours that were watched."""
        return min((self.recent[hour] for hour in sorted(self.recent)[-2:]), default=0)
