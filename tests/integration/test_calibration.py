"""The threshold and the alert rule on real Redis, with one writer and with two that race.

Normal scores are N(0, 1), and faulty ones 3.29 higher (AUROC 0.99). Changes start at record 10,000.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from scipy.signal import lfilter
from structlog.testing import capture_logs

from scores import NOW, delivered, normal, observed

FAULT, ONSET, BATCH = 3.29, 10_000, 50


class Run(NamedTuple):
    thresholds: np.ndarray
    fired: list[int]
    resolved: list[int]
    warned: list[int]

    def flagged_percent(self, scores, start, end=None):
        return 100 * np.mean((scores > self.thresholds)[start:end])


@pytest.fixture(params=[1, pytest.param(2, marks=pytest.mark.long)], ids=["one writer", "two writers"])
def replay(request, new_states):
    """Return each record's threshold, and how many records had passed at each alert or warning."""

    def run(scores, rate=0.05):
        writers = [new_states(rate) for _ in range(request.param)]
        result = Run(np.empty(len(scores)), [], [], [])

        def write(states, start):
            result.thresholds[start : start + BATCH] = states.thresholds(["cam"])["cam"].value
            states.record(str(start), {"cam": observed(scores[start : start + BATCH].tolist())}, NOW)

        stride = BATCH * len(writers)
        with ThreadPoolExecutor(len(writers)) as pool, capture_logs() as logs:
            for end in range(stride, len(scores) + 1, stride):
                list((pool.map if len(writers) > 1 else map)(write, writers, range(end - stride, end, BATCH)))
                for alert in delivered(writers[0]):
                    (result.fired if alert.state == "firing" else result.resolved).append(end)
                result.warned.extend(end for entry in logs if entry["event"] == "calibration_at_limit")
                logs.clear()
        return result

    return run


def ramp(count):
    """From 0 at the onset to 1, 30,000 records later."""
    return np.clip((np.arange(count) - ONSET) / 30_000, 0, 1)


def faults(count, share, end=math.inf):
    index = np.arange(count)
    return FAULT * ((np.random.default_rng(1).random(count) < share) & (index >= ONSET) & (index < end))


@pytest.mark.parametrize(
    ("drift", "rate", "low", "high"),
    [(0, 0.05, 3.5, 6.5), (1, 0.05, 3.5, 6.5), (-1, 0.05, 3.5, 6.5), (0, 0.01, 0.5, 1.6)],
)
def test_clean_or_drifting_traffic_keeps_its_false_alarm_rate(replay, drift, rate, low, high):
    scores = normal(50_000) + drift * ramp(50_000)
    run = replay(scores, rate)
    assert low <= run.flagged_percent(scores, 40_000) <= high
    assert run.fired == []


def test_a_small_step_is_learned(replay):
    scores = normal(50_000) + 0.5 * (np.arange(50_000) >= ONSET)
    run = replay(scores)
    assert 4 <= run.flagged_percent(scores, ONSET + 3000) <= 6
    assert run.fired == []


def test_a_new_source_that_scores_higher_is_learned(replay):
    scores = normal(5000) + 0.5
    assert replay(scores).flagged_percent(scores, 1000) <= 9


@pytest.mark.parametrize("share", [0.02, 0.1, 0.3])
def test_lasting_faults_are_not_learned_as_normal(replay, share):
    clean = normal(50_000)
    run = replay(clean + faults(50_000, share))
    assert 3.5 <= run.flagged_percent(clean, 40_000) <= 6.5
    assert run.flagged_percent(clean + FAULT, 40_000) >= 92


def test_a_burst_alerts_resolves_and_leaves_the_threshold_alone(replay):
    clean = normal(20_000)
    run = replay(clean + faults(20_000, 1, end=15_000))
    for span in ((ONSET, 15_000), (15_000, 20_000)):
        assert 3.5 <= run.flagged_percent(clean, *span) <= 6.5
        assert run.flagged_percent(clean + FAULT, *span) >= 92
    ((fired,), (resolved,)) = run.fired, run.resolved
    assert ONSET < fired <= ONSET + 150
    assert 15_000 < resolved <= 16_000


def test_a_frozen_camera_leaves_the_threshold_alone(replay):
    scores = normal(20_000)
    scores[ONSET:15_000] = -1
    run = replay(scores)
    assert 3.5 <= run.flagged_percent(scores, 15_000) <= 6.5
    assert run.flagged_percent(scores + FAULT, 15_000) >= 92


@pytest.mark.parametrize(("share", "within"), [(0.5, 300), (0.2, 1500)])
def test_partly_faulty_traffic_alerts_in_time(replay, share, within):
    run = replay(normal(16_000) + faults(16_000, share, end=15_000))
    assert ONSET < run.fired[0] <= ONSET + within
    assert 15_000 < run.resolved[-1] <= 16_000


def test_slow_degradation_warns_then_alerts_and_stays_firing(replay):
    shift = 4 * ramp(50_000)
    run = replay(normal(50_000) + shift)
    assert 1 < shift[run.warned[0]] <= 1.7
    assert shift[run.fired[0]] <= 2.4
    assert len(run.fired) == len(run.resolved) + 1


@pytest.mark.long
@pytest.mark.parametrize(("correlation", "allowed"), [(0, 0), (0.5, 0), (0.9, 5)])
def test_a_million_clean_records_hardly_ever_alert(replay, correlation, allowed):
    scores = lfilter([math.sqrt(1 - correlation**2)], [1, -correlation], normal(1_000_000))
    assert len(replay(scores).fired) <= allowed
