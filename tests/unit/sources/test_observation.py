"""From a frame to its observation, and from that to its verdict."""

import math

import pytest

from filming import station_pairs
from samples import decoded_by
from scores import Rig, observation
from wood_monitor.kafka.follower import describe
from wood_monitor.messages import Region, Scores, Verdict
from wood_monitor.model.loading import load_scorer
from wood_monitor.settings import load_settings
from wood_monitor.sources.inspection import DecodedPair, Inspector
from wood_monitor.sources.threshold import Threshold

AT_ONE = Threshold(1.0, "reference")


def inspected(scorer, count, note, text=None, may_be_fixed=True):
    pairs = [
        DecodedPair(decoded_by(scorer, image), "cam", 1e9 + second, note, text, {"id": str(second)})
        for second, (image, _) in enumerate(station_pairs(count, 0))
    ]
    return Inspector(scorer, load_settings()).inspect(pairs, None, lambda _: may_be_fixed)


@pytest.mark.parametrize(("score", "expected"), [(1.0, ("ok", None, False)), (1.001, ("ood", "noisy", True))])
def test_status_follows_from_score_and_threshold_and_only_ood_has_a_region(score, expected):
    scores = Scores("noisy", score, region=Region(left=0, top=0, right=1, bottom=1))
    verdict = observation().verdict(scores, AT_ONE)
    assert (verdict.status, verdict.reason, verdict.region is not None) == expected


@pytest.mark.parametrize("score", [math.nan, -math.inf])
def test_a_score_that_is_not_finite_is_never_ok(score, scorer, monkeypatch):
    monkeypatch.setattr(scorer, "score", lambda images, _: [Scores("noisy", score)] * len(images))
    verdict = Rig().step(*inspected(scorer, 1, "present", "a note"))
    assert (verdict.status, verdict.reason, verdict.score) == ("rejected", "not_scorable", None)


@pytest.mark.parametrize("may_be_fixed", [True, False])
@pytest.mark.parametrize(("note", "story"), [("optional", []), ("ignored", []), ("missing", [("firing", "unpaired")])])
def test_a_model_with_no_factors_misses_only_a_note_that_is_required(other_model_folder, note, story, may_be_fixed):
    rig, scorer = Rig(), load_scorer(load_settings(model=other_model_folder))
    verdicts = [rig.step(frame) for frame in inspected(scorer, 70, note, may_be_fixed=may_be_fixed)]
    assert rig.story() == story
    assert verdicts[-1].status == ("ok" if may_be_fixed and not story else "unpaired")


def test_an_id_cannot_drive_the_terminal():
    line = describe(Verdict(id="a\x1b[2J\nb", source="傷", status="unpaired", model_version="v"))
    assert line == "Note missing (unpaired) 傷 a\\x1b[2J\\nb"
