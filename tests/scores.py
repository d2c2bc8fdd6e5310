"""Synthetic scores for the tests of Redis state."""

from datetime import UTC, datetime
from statistics import NormalDist

import numpy as np

from wood_monitor.core.incident import Observation

EXACT_QUANTILES = [NormalDist().inv_cdf((rank + 0.5) / 2000) for rank in range(2000)]
NOW = datetime(2026, 1, 1, tzinfo=UTC)


def normal(count):
    return np.random.default_rng(0).standard_normal(count)


def observed(scores):
    return [Observation("id", score, score > 1.645, "noisy") for score in scores]


def delivered(states):
    alerts = []
    states.deliver_alerts(alerts.extend)
    return alerts
