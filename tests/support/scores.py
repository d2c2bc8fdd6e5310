"""Synthetic scores for the tests of Redis state."""

from datetime import UTC, datetime
from statistics import NormalDist

import numpy as np

from wood_monitor.alerts.outbox import Outbox
from wood_monitor.sources.verdict import Observation

EXACT_QUANTILES = [NormalDist().inv_cdf((rank + 0.5) / 2000) for rank in range(2000)]
NOW = datetime(2026, 1, 1, tzinfo=UTC)


def normal(count):
    return np.random.default_rng(0).standard_normal(count)


def observed(scores):
    return [Observation("id", score, "noisy") for score in scores]


def outbox_of(states):
    return Outbox(states._client, states._settings)


def delivered(states):
    alerts = []
    outbox_of(states).deliver_to_kafka(alerts.extend, diagnose=list)
    return alerts
