"""Synthetic scores, and a rig that steps observations through their sources with no model and no server."""

from collections import Counter
from datetime import UTC, datetime
from functools import cache
from statistics import NormalDist

import numpy as np

from wood_monitor.messages import Scores
from wood_monitor.settings import load_settings
from wood_monitor.sources.fleet import Sources
from wood_monitor.sources.observation import Observation
from wood_monitor.sources.source import Command
from wood_monitor.sources.threshold import Reference

EXACT_QUANTILES = [NormalDist().inv_cdf((rank + 0.5) / 2000) for rank in range(2000)]
NOW = datetime(2026, 1, 1, tzinfo=UTC)


def normal(count):
    return np.random.default_rng(0).standard_normal(count)


@cache
def reference(rate=0.05):
    return Reference.from_scores(EXACT_QUANTILES, rate)


def observation(score=0.0, second=0, **fields):
    """Taken that many seconds after NOW. With no score, it lacks its note."""
    scored = {"note": "missing"} if score is None else {"scores": Scores("noisy", score)}
    usual = {"id": f"{second:g}", "source": "cam", "model_version": "m", "reference": reference()}
    return Observation(**usual | scored | {"time": NOW.timestamp() + second} | fields)


class Rig:
    """Each source's frames follow on from its last ones. `alerts` has all that they have raised."""

    def __init__(self, **changes):
        self.settings = load_settings(**changes)
        self.sources, self.alerts, self.seconds = Sources(self.settings), [], Counter()
        self.sources.use_model("m", {})

    def step(self, frame, **circumstances):
        verdict, alerts = self.sources.step(frame, **circumstances)
        self.alerts += alerts
        return verdict

    def send(self, score=0.0, source="cam", step_s=1, **fields):
        """One frame, under the serving model. Return its verdict."""
        model = {"model_version": self.sources.model_version, "reference": reference(self.settings.false_alarm_rate)}
        frame = observation(score, self.seconds[source], source=source, **model | fields)
        self.seconds[source] += step_s
        return self.step(frame)

    def score(self, scores, source="cam", **fields):
        return [self.send(score, source, **fields) for score in scores]

    def command(self, action, source="cam", **fields):
        at = datetime.fromtimestamp(NOW.timestamp() + self.seconds[source], UTC)
        self.alerts += self.sources[source].obey(
            Command(action=action, source=source, at=at, **fields), self.settings.of(source)
        )

    def story(self):
        return [(alert.state, alert.diagnosis.cause if alert.diagnosis else alert.reason) for alert in self.alerts]
