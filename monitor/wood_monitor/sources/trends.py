"""Each source's last day of verdicts, counted by the minute in Redis."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import redis
from numpy.typing import NDArray
from redis.client import Pipeline

from wood_monitor.messages import Verdict
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings

KEPT_HOURS = 24
# An hour is one string of big-endian int32: these five for each minute, and then the bins.
FRAMES, SCORED, FLAGGED, SCORE_SUM, THRESHOLD = range(COLUMNS := 5)
PER_UNIT = 100
# Of scores less their threshold, each one unit wide. The outer two are open.
BINS = 32
FIRST_BIN = 60 * COLUMNS
CELLS = FIRST_BIN + BINS


@dataclass(frozen=True)
class Trend:
    """One source's counts of verdicts, with a row for each minute from `start`, and a histogram of its scores.

    The histogram is of scores less their threshold, and counts from the full hour before `start`.
    """

    start: float
    minutes: NDArray[np.int64]
    histogram: NDArray[np.int64]

    def mean_scores(self) -> NDArray[np.float64]:
        return self._where_scored(self.minutes[:, SCORE_SUM] / PER_UNIT / self.minutes[:, SCORED].clip(min=1))

    def thresholds(self) -> NDArray[np.float64]:
        return self._where_scored(self.minutes[:, THRESHOLD] / PER_UNIT)

    def flag_rates(self) -> NDArray[np.float64]:
        return self._where_scored(self.minutes[:, FLAGGED] / self.minutes[:, SCORED].clip(min=1))

    def _where_scored(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.where(self.minutes[:, SCORED] > 0, values, np.nan)


class Trends:
    """Writes and reads each source's counts by the minute, for `status` and the console.

    It is shared by all replicas. Every method may raise redis.RedisError.
    """

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._keys = client, Keys(settings)
        self._lifetime_s = 86_400 * settings.state_ttl_days

    def add(self, writes: Pipeline, source: str, verdicts: Sequence[Verdict], now: float) -> None:
        """Queue the writes that count one source's verdicts in the current minute."""
        hour, minute = divmod(int(now // 60), 60)
        scored = [(each.score, each.threshold or 0.0) for each in verdicts if each.score is not None]
        row = minute * COLUMNS
        # The last cell comes first, so that Redis allocates the string once and to size.
        counts = Counter({CELLS - 1: 0, row + FRAMES: len(verdicts), row + SCORED: len(scored)})
        counts[row + FLAGGED] = sum(score > threshold for score, threshold in scored)
        counts[row + SCORE_SUM] = round(PER_UNIT * sum(score for score, _ in scored))
        counts.update(FIRST_BIN + _bin(score - threshold) for score, threshold in scored)
        cells = writes.bitfield(self._keys.trend(hour, source), "SAT")
        for cell, count in counts.items():
            cells.incrby("i32", f"#{cell}", count)
        if scored:
            cells.set("i32", f"#{row + THRESHOLD}", round(PER_UNIT * scored[-1][1]))
        cells.execute()
        writes.expire(self._keys.trend(hour, source), 3600 * (KEPT_HOURS + 1))

    def note_sources(self, writes: Pipeline, times: Mapping[str, float]) -> None:
        """Queue the writes that note when these sources last had a verdict."""
        writes.zadd(self._keys.sources, dict(times))
        writes.expire(self._keys.sources, self._lifetime_s)

    def last_verdicts(self) -> dict[str, float]:
        """The time of each source's last verdict, the latest first."""
        entries: Any = self._client.zrevrange(self._keys.sources, 0, -1, withscores=True)
        return {source.decode(): time for source, time in entries}

    def read(self, sources: Sequence[str], hours: int, now: float) -> list[Trend]:
        """Each source's trend over the last `hours`, up to and including the current minute."""
        last_hour, minute = divmod(int(now // 60), 60)
        names = [
            self._keys.trend(hour, source) for source in sources for hour in range(last_hour - hours, last_hour + 1)
        ]
        stored: Any = self._client.mget(names) if names else []
        joined = b"".join((each or b"").ljust(4 * CELLS, b"\0") for each in stored)
        cells = np.frombuffer(joined, ">i4").astype(np.int64).reshape(len(sources), hours + 1, CELLS)
        period = slice(minute + 1, minute + 1 + 60 * hours)
        start = 3600 * (last_hour - hours) + 60 * period.start
        minutes = cells[..., :FIRST_BIN].reshape(len(sources), 60 * (hours + 1), COLUMNS)[:, period]
        return [Trend(start, *own) for own in zip(minutes, cells[..., FIRST_BIN:].sum(1), strict=True)]


def _bin(margin: float) -> int:
    """Flagged scores, and only those, fall in the upper half."""
    return min(max(BINS // 2 - 1 - int(-margin // 1), 0), BINS - 1)
