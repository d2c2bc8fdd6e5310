"""A source that the model was not fitted on, and WOOD's scores beside a fixed view."""

import pytest

from filming import blurred, lit
from parts import KINDS, StationRig, sample, scores_of_pair
from wood_monitor.messages import Scores
from wood_monitor.sources.source import Source

ALL = ["picture", "content", "note"]


def flagged_share(verdicts):
    return sum(each.status == "ood" for each in verdicts) / len(verdicts)


def taught(**options):
    rig = StationRig(**options)
    rig.show(KINDS * 70)
    return rig


@pytest.mark.parametrize("has_view", [False, True])
def test_a_station_that_is_added_later_says_that_it_is_learning_and_then_checks_all(has_view):
    rig = StationRig(has_view=has_view)
    learning = rig.show(KINDS * 17)[-1]
    assert (learning.status, learning.learned, "content" in learning.checked) == ("ok", 0.48, False)
    assert rig.sources["cam"].notes_learned == 0.48
    later = rig.show(KINDS * 70)[-100:]
    assert (later[-1].learned, later[-1].checked, rig.alerts) == (None, ALL, [])
    assert flagged_share(later) <= 0.1


@pytest.mark.parametrize(
    ("kind", "note", "cause", "reason"),
    [
        ("gear", "bolt", "wrong_note", "misaligned"),
        ("gear", "back in five minutes", "unknown_note", "new_domain"),
        ("spring", "spring", "unfamiliar", "new_domain"),
    ],
)
@pytest.mark.parametrize("has_view", [False, True])
def test_its_faults_fire_quickly_with_their_cause_also_after_it_was_stored(kind, note, cause, reason, has_view):
    rig = taught(has_view=has_view)
    rig.sources["cam"] = Source.unpack(rig.sources["cam"].pack())
    assert flagged_share(rig.show([kind] * 17, note)) == 1
    assert (rig.story(), rig.alerts[0].reason) == ([("firing", cause)], reason)


def test_a_slip_in_a_note_that_it_taught_itself_is_no_fault():
    assert flagged_share(taught().show(["washer"] * 40, "washr")) <= 0.15


def test_a_new_source_of_familiar_pairs_is_judged_by_the_model_from_its_first_frame():
    rig = StationRig()
    assert {tuple(each.checked) for each in rig.show(KINDS * 5, new_domain=-5)} == {tuple(ALL)}
    assert flagged_share(rig.show(KINDS * 80)) == 1
    assert rig.story() == [("firing", "new_domain")]


@pytest.mark.parametrize("role", ["station", None])
def test_a_source_that_may_be_the_models_own_never_learns_a_fault_that_it_starts_with(role):
    rig = StationRig(role)
    assert (flagged_share(rig.show(KINDS * 80)), rig.story()) == (1, [("firing", "new_domain")])
    rig.command("rebaseline")
    assert flagged_share(rig.show(KINDS * 100)[-90:]) <= 0.1
    assert flagged_share(rig.show(["gear"] * 10, "bolt")) == 1


@pytest.mark.parametrize("has_view", [False, True])
def test_a_new_model_that_does_not_know_it_learns_no_open_fault(has_view):
    rig = taught(has_view=has_view)
    rig.show(["spring"] * 30)
    for version in "bcde":
        rig.sources.use_model(version, {})
        assert flagged_share(rig.show(["spring"] * 30)) == 1
    assert rig.story() == [("firing", "unfamiliar")]


def known_with_a_view(role):
    rig = StationRig(role, has_view=True)
    rig.show(KINDS * 17, new_domain=-5)
    return rig


@pytest.mark.parametrize("factor", ["new_domain", "misaligned"])
def test_a_view_never_silences_the_model_on_a_station(factor):
    rig = known_with_a_view("station")
    verdict = rig.show(KINDS * 6, **{"new_domain": -5.0, factor: 6.0})[-1]
    assert (verdict.view, verdict.reason, verdict.checked) == ("ready", factor, ALL)
    assert verdict.score == pytest.approx(6 - 1.645, abs=0.01)
    assert rig.story() == [("firing", factor)]


def test_a_fault_of_the_lens_explains_the_scores_and_repairs_no_wrong_note():
    rig = known_with_a_view("station")
    rig.show(KINDS * 6, new_domain=-5, misaligned=6)
    assert rig.show(KINDS * 10, lens=lambda frames: blurred(frames, 1.5))[-1].checked == ["picture"]
    assert rig.story() == [("firing", "misaligned"), ("firing", "defocused")]


@pytest.mark.parametrize("role", ["scene", "newcomer", None])
def test_a_scene_under_its_one_note_passes_however_strange_the_night_is_to_the_model(role):
    rig = StationRig(role, has_view=True)
    verdicts = rig.show(["gear"] * 50, new_domain=-5) + rig.show(["gear"], "a stray note", new_domain=-5)
    verdicts += rig.show(["spring"] * 30, "gear")
    assert (flagged_share(verdicts), verdicts[-1].checked, rig.alerts) == (0, ["picture", "note"], [])


def test_a_scene_never_learns_a_note_that_is_not_about_it():
    rig = StationRig(has_view=True)
    rig.show(["gear"] * 70)
    assert flagged_share(rig.show(["gear"] * 220, "pizza", cosine=-0.1)) == 1
    assert rig.story() == [("firing", "wrong_note")]


def test_after_a_rebaseline_a_fixed_stations_notes_are_checked_as_soon_as_its_view_is():
    rig = known_with_a_view("station")
    rig.command("rebaseline")
    rig.show(KINDS * 15, new_domain=-5)
    rig.show(KINDS * 6, new_domain=-5, misaligned=6)
    assert rig.story() == [("firing", "misaligned")]


def test_a_first_frame_is_judged_whole_by_a_model_that_has_its_view_but_no_station():
    rig = StationRig(None, has_view=True)
    rig.sources.use_model("old", {"cam": known_with_a_view(None).sources["cam"].learned.view.pack()})
    assert [(each.view, each.status) for each in rig.show(["spring"])] == [("ready", "ood")]


def test_a_frozen_feed_teaches_nothing():
    rig = StationRig()
    scores = scores_of_pair(sample(rig.rng, "gear"), new_domain=9)
    rig.show(KINDS * 2)
    verdicts = [rig.send(scores=scores, role="newcomer", pixel_digest="the same") for _ in range(220)]
    assert verdicts[-1].learned == verdicts[0].learned == 0.04


@pytest.mark.parametrize(("factor", "story"), [("new_domain", []), ("misaligned", [("firing", "misaligned")])])
def test_dim_light_excuses_a_strange_picture_and_no_wrong_note(factor, story):
    rig = known_with_a_view("station")
    for brightness in (0.9, 0.8, 0.7, 0.6):
        rig.show(KINDS, new_domain=-5, lens=lambda frames, brightness=brightness: lit(frames, brightness))
    rig.show(KINDS * 8, **{"new_domain": -5.0, factor: 6.0}, lens=lambda frames: lit(frames, 0.55))
    assert rig.story() == story


def test_five_notes_for_each_picture_page_nobody_during_the_trial():
    rig = StationRig()
    for number in range(60):
        scores = scores_of_pair(sample(rig.rng, KINDS[number // 5 % 3]), new_domain=9)
        verdict = rig.send(scores=scores, role="newcomer", pixel_digest=str(number // 5))
    assert (verdict.learned, rig.alerts) == (0.11, [])


@pytest.mark.parametrize(("damage", "status"), [(-6, "ok"), (-1, "ood")])
def test_a_picture_alone_is_judged_on_the_scale_that_its_source_taught_itself(damage, status):
    verdict = taught().send(scores=Scores("noisy", damage), role="newcomer", note="optional")
    assert (verdict.status, verdict.checked) == (status, ["picture"])


def test_a_known_stations_wrong_notes_count_while_it_is_tried_for_a_view():
    rig = StationRig()
    rig.send(role="station")
    rig.sources["cam"].learned.view.matches = 1  # Two of its pictures happened to look alike.
    for number in range(10):
        rig.send(scores=Scores("misaligned", 8 + number), role="station")
    assert (rig.sources["cam"].learned.view.may_be_fixed, rig.story()) == (True, [("firing", "misaligned")])
