import math
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from wood_monitor.errors import WoodError
from wood_monitor.kafka.follower import describe
from wood_monitor.messages import Region, Scores, Verdict
from wood_monitor.sources.cusum import AlertRule, Observation, Suspicion
from wood_monitor.sources.threshold import Drift, Reference
from wood_monitor.sources.verdict import Subject, Threshold

ZERO_TO_100 = Reference.from_scores(range(101), false_alarm_rate=0.01)


def verdict(score):
    return Subject("id", "cam", "v").scored(Scores("noisy", score, 0.5, 0.5, 0.5), Threshold(1.0, "reference"))


def around(centre, count=501):
    return np.linspace(centre - 1, centre + 1, count).tolist()


@pytest.mark.parametrize(("score", "status", "reason"), [(1.0, "ok", None), (1.001, "ood", "noisy")])
def test_status_follows_from_score_and_threshold(score, status, reason):
    assert (verdict(score).status, verdict(score).reason) == (status, reason)


@pytest.mark.parametrize("score", [math.nan, -math.inf])
def test_a_score_that_is_not_finite_is_never_ok(score):
    assert (verdict(score).status, verdict(score).reason, verdict(score).score) == ("rejected", "not_scorable", None)


@pytest.mark.parametrize(("score", "shown"), [(0.0, False), (2.0, True)])
def test_only_an_ood_verdict_has_a_region(score, shown):
    scores = Scores("noisy", score, 0.5, 0.5, 0.5, region=Region(left=0, top=0, right=1, bottom=1))
    assert (Subject("id", "cam", "v").scored(scores, Threshold(1.0, "reference")).region is not None) == shown


def test_an_id_cannot_drive_the_terminal():
    line = describe(Verdict(id="a\x1b[2J\nb", source="傷", status="unpaired", model_version="v"))
    assert line == "unpaired       傷 a\\x1b[2J\\nb"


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
    assert Drift(offset).after(scores, ZERO_TO_100, suspicious).offset == pytest.approx(expected, abs=0.01)


def test_an_incident_fires_once_at_the_limit_and_resolves_once_at_zero():
    start = datetime(2026, 1, 1, tzinfo=UTC)
    state, alerts = Suspicion(incident_id="i", started_at=start), {}
    # Each batch of four takes 1 away, so the excess goes 2, 4, 4, 3, 2, 1, 0.
    for second, high_count in enumerate([3, 3, 4, 0, 0, 0, 0]):
        batch = [Observation(f"{second}.{n}", 0, n < high_count, "noisy" if n else "misaligned") for n in range(4)]
        now = start + timedelta(seconds=second)
        before, state = state, state.after(batch, batch[:high_count], AlertRule(slack=0.25, limit=4), now)
        if alert := state.alert_since(before, "cam", "v", now):
            alerts[second] = alert
    assert {second: alert.state for second, alert in alerts.items()} == {1: "firing", 6: "resolved"}
    assert [(alert.frames, alert.flagged, alert.reason) for alert in alerts.values()] == [
        (8, 6, "noisy"),
        (28, 10, "noisy"),
    ]
    assert alerts[6].example_ids == ["0.1", "0.2", "1.0", "1.1", "1.2"]
    assert (alerts[6].fired_at.second, alerts[6].resolved_at.second) == (1, 6)
