"""The threshold and the alert rule over long runs of scores.

Normal scores are N(0, 1), and faulty ones 3.29 higher (AUROC 0.99). Changes start at record 10,000.
"""

import math
from typing import NamedTuple

import numpy as np
import pytest
from scipy.signal import lfilter
from structlog.testing import capture_logs

from scores import Rig, normal, observation, reference
from wood_monitor.errors import WoodError
from wood_monitor.sources.threshold import Reference, RollingThreshold

FAULT, ONSET = 3.29, 10_000
ZERO_TO_100 = Reference.from_scores(range(101), false_alarm_rate=0.01)


class Run(NamedTuple):
    thresholds: np.ndarray
    fired: list[int]
    resolved: list[int]
    warned: list[int]

    def flagged_percent(self, scores, start, end=None):
        return 100 * np.mean((scores > self.thresholds)[start:end])


def replay(scores, rate=0.05):
    """Return each record's threshold, and how many records had passed at each alert or warning."""
    rig, run = Rig(false_alarm_rate=rate), Run(np.empty(len(scores)), [], [], [])
    with capture_logs() as logs:
        for index, score in enumerate(scores.tolist()):
            run.thresholds[index] = rig.step(observation(score, index, reference=reference(rate))).threshold
            while rig.alerts:
                (run.fired if rig.alerts.pop().state == "firing" else run.resolved).append(index + 1)
            run.warned.extend(index + 1 for entry in logs if entry["event"] == "calibration_at_limit")
            logs.clear()
    return run


def around(centre, count=501):
    return np.linspace(centre - 1, centre + 1, count).tolist()


def ramp(count):
    """From 0 at the onset to 1, 30,000 records later."""
    return np.clip((np.arange(count) - ONSET) / 30_000, 0, 1)


def faults(count, share, end=math.inf):
    index = np.arange(count)
    return FAULT * ((np.random.default_rng(1).random(count) < share) & (index >= ONSET) & (index < end))


def test_the_reference_is_read_from_quantiles():
    assert Reference(threshold=99, high_cut=95, accepted_median=47.5, max_offset=0.75 * 45) == ZERO_TO_100


def test_a_rate_too_low_for_the_data_names_the_pairs_needed():
    with pytest.raises(WoodError, match="at least 1,000 pairs, and this one has 200"):
        Reference.from_scores(range(200), false_alarm_rate=0.001)


@pytest.mark.parametrize(
    ("offset", "scores", "suspicious", "expected"),
    [
        (0, around(57.5), False, 10),
        (0, around(57.5, count=499), False, 0),
        (0, around(57.5) + around(200), False, 10),
        (0, around(57.5) + [0.0, 0.0001] * 2500, False, 10),
        (0, around(90), False, 33.75),
        (0, around(0), False, -33.75),
        (5, around(0), True, 5),
        (-5, around(57.5), True, 0),
    ],
    ids=["follows", "too few", "high ignored", "frozen", "upper bound", "lower bound", "paused", "returns to 0"],
)
def test_the_offset_follows_the_median_of_accepted_scores(offset, scores, suspicious, expected):
    (threshold := RollingThreshold(offset=offset, reference=ZERO_TO_100)).follow(scores, suspicious)
    assert threshold.offset == pytest.approx(expected, abs=0.01)


def test_a_threshold_belongs_to_one_source_and_one_model_and_outlasts_a_rollback():
    rig = Rig()
    rig.score(normal(2000) - 1)
    verdicts = rig.send(source="other"), rig.send(model_version="next"), rig.send()
    assert [(each.threshold, each.calibration) for each in verdicts] == [
        *[(pytest.approx(1.643, abs=0.01), "reference")] * 2,
        (pytest.approx(0.69, abs=0.1), "rolling"),
    ]


@pytest.fixture
def rebaselined():
    """A planned change has raised every score by 4."""
    rig = Rig()
    rig.score(normal(200) + 4)
    rig.command("rebaseline")
    assert rig.score(normal(50) + 4)[-1].threshold == pytest.approx(5.645, abs=0.7)
    assert rig.story() == [("firing", "noisy"), ("resolved", "noisy")]
    rig.alerts.clear()
    return rig


def test_a_rebaselined_source_stays_quiet_and_a_later_fault_fires(rebaselined):
    assert rebaselined.score(normal(3000) + 4)[-1].threshold == pytest.approx(5.645, abs=0.25)
    assert rebaselined.alerts == []
    rebaselined.score(normal(100) + 4 + FAULT)
    assert rebaselined.story() == [("firing", "noisy")]


def test_the_baseline_belongs_to_its_model_and_the_next_one_is_never_blind(rebaselined):
    assert rebaselined.score(normal(100) + FAULT, model_version="next")[-1].threshold == pytest.approx(1.645, abs=0.01)
    assert rebaselined.story() == [("firing", "noisy")]


@pytest.mark.parametrize(
    ("drift", "rate", "low", "high"),
    [(0, 0.05, 3.5, 6.5), (1, 0.05, 3.5, 6.5), (-1, 0.05, 3.5, 6.5), (0, 0.01, 0.5, 1.6)],
)
def test_clean_or_drifting_traffic_keeps_its_false_alarm_rate(drift, rate, low, high):
    scores = normal(50_000) + drift * ramp(50_000)
    run = replay(scores, rate)
    assert low <= run.flagged_percent(scores, 40_000) <= high
    assert run.fired == []


def test_a_small_step_is_learned():
    scores = normal(50_000) + 0.5 * (np.arange(50_000) >= ONSET)
    run = replay(scores)
    assert 4 <= run.flagged_percent(scores, ONSET + 3000) <= 6
    assert run.fired == []


def test_a_new_source_that_scores_higher_is_learned():
    scores = normal(5000) + 0.5
    assert replay(scores).flagged_percent(scores, 1000) <= 9


@pytest.mark.parametrize("share", [0.02, 0.1, 0.3])
def test_lasting_faults_are_not_learned_as_normal(share):
    clean = normal(50_000)
    run = replay(clean + faults(50_000, share))
    assert 3.5 <= run.flagged_percent(clean, 40_000) <= 6.5
    assert run.flagged_percent(clean + FAULT, 40_000) >= 92


def test_a_burst_alerts_resolves_and_leaves_the_threshold_alone():
    clean = normal(20_000)
    run = replay(clean + faults(20_000, 1, end=15_000))
    for span in ((ONSET, 15_000), (15_000, 20_000)):
        assert 3.5 <= run.flagged_percent(clean, *span) <= 6.5
        assert run.flagged_percent(clean + FAULT, *span) >= 92
    ((fired,), (resolved,)) = run.fired, run.resolved
    assert ONSET < fired <= ONSET + 150
    assert 15_000 < resolved <= 16_000


def test_a_frozen_camera_leaves_the_threshold_alone():
    scores = normal(20_000)
    scores[ONSET:15_000] = -1
    run = replay(scores)
    assert 3.5 <= run.flagged_percent(scores, 15_000) <= 6.5
    assert run.flagged_percent(scores + FAULT, 15_000) >= 92


@pytest.mark.parametrize(("share", "within"), [(0.5, 300), (0.2, 1500)])
def test_partly_faulty_traffic_alerts_in_time(share, within):
    run = replay(normal(16_000) + faults(16_000, share, end=15_000))
    assert ONSET < run.fired[0] <= ONSET + within
    assert 15_000 < run.resolved[-1] <= 16_000


def test_slow_degradation_warns_then_alerts_and_stays_firing():
    shift = 4 * ramp(50_000)
    run = replay(normal(50_000) + shift)
    assert 1 < shift[run.warned[0]] <= 1.7
    assert shift[run.fired[0]] <= 2.4
    assert len(run.fired) == len(run.resolved) + 1


@pytest.mark.long
@pytest.mark.parametrize(("correlation", "allowed"), [(0, 0), (0.5, 0), (0.9, 5)])
def test_a_million_clean_records_hardly_ever_alert(correlation, allowed):
    scores = lfilter([math.sqrt(1 - correlation**2)], [1, -correlation], normal(1_000_000))
    assert len(replay(scores).fired) <= allowed
