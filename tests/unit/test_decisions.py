import math
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from wood_monitor.errors import WoodError
from wood_monitor.kafka.follower import describe
from wood_monitor.messages import Region, Scores, Verdict
from wood_monitor.sources.cusum import CusumRule, Vote
from wood_monitor.sources.kinds import OUT_OF_DISTRIBUTION
from wood_monitor.sources.record import SourceRecord
from wood_monitor.sources.threshold import Drift, Reference, Threshold
from wood_monitor.sources.verdict import Subject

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
    record, alerts = SourceRecord(), {}
    # Each frame takes 0.25 away, so the excess goes 0.75, 1.5, 1.25, 2, 2, 1.75 and so down.
    for second, is_high in enumerate([True, True, False, True, True, *[False] * 10]):
        vote = Vote(
            str(second), start + timedelta(seconds=second), "noisy" if second else "misaligned", is_high, is_high
        )
        for change in record.count(OUT_OF_DISTRIBUTION, vote, CusumRule(slack=0.25, limit=2)):
            alerts[second] = change.alert("cam", "v")
    assert {second: alert.state for second, alert in alerts.items()} == {3: "firing", 12: "resolved"}
    assert [(alert.frames, alert.flagged, alert.reason) for alert in alerts.values()] == [
        (4, 3, "noisy"),
        (13, 4, "noisy"),
    ]
    assert alerts[12].example_ids == ["0", "1", "3"]
    assert (alerts[12].fired_at.second, alerts[12].resolved_at.second) == (3, 12)
