"""What a fixed camera's memory makes of its frames, and which incidents follow."""

import io
import itertools
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from filming import SIDE, CameraRig, blurred, covered, film, grainy, lit, seen, smeared, with_a_clock
from samples import yard_pairs
from wood_monitor.messages import Sample, Scores
from wood_monitor.views.keys import KeyFrames
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.memory import View

RIGHT_NOTE, REWORDED_NOTE, UNRELATED_NOTE = 0.12, 0.1, -0.03  # Cosines with the picture.


def one_incident(cause):
    return [("firing", cause), ("resolved", cause)]


def seeds_of(frames):
    """What `fit` keeps of a camera's normal footage."""
    view = View()
    for second, pixels in enumerate(frames):
        view.learn_from(seen(pixels)["view_input"], second)
    return {"cam": view.pack()}


@pytest.mark.parametrize("role", ["newcomer", "no note"])
def test_a_new_camera_says_that_it_is_learning_and_is_never_flagged_whatever_the_model_thinks(role):
    rig, scores = CameraRig(), Scores("new_domain", 99.0)
    if role == "newcomer":
        scores = scores._replace(p_ood=1.0, sample=Sample(b"", "belt", 0.1, (0, 99, 0)))
    fields = {"scores": scores, "role": "newcomer" if role == "newcomer" else None}
    steps = [rig.send(**seen(pixels, 0.1), **fields) for pixels in film(120)]
    assert [step.view for step in steps] == ["undecided"] * 3 + ["learning"] * 40 + ["ready"] * 77
    assert ({step.status for step in steps}, rig.alerts) == ({"ok"}, [])
    assert [step.checked for step in steps[:3]] == [[]] * 3


def hand_held(count):
    return [np.asarray(Image.open(io.BytesIO(image)).resize((SIDE, SIDE))) for image, _ in yard_pairs(count, seed=3)]


def test_a_camera_that_paged_in_its_installers_hands_is_learned_all_the_same():
    rig = CameraRig()
    steps = rig.play(hand_held(70) + film(160), score=99.0)
    assert (steps[-1].view, rig.story()) == ("ready", one_incident("noisy"))


def test_frames_that_lack_their_notes_do_not_make_an_installers_scores_count_as_normal():
    rig = CameraRig()
    rig.play(hand_held(70), score=99.0)
    rig.score([None] * 25)
    assert rig.play(film(450), score=99.0)[-1].view == "ready"
    assert ("resolved", "noisy") in rig.story()


def test_a_moving_source_that_stands_still_during_its_incident_is_not_learned_as_a_view():
    rig = CameraRig()
    for number, picture in enumerate(hand_held(30)):
        rig.play([picture], score=-number / 100)
    rig.play(hand_held(70), score=99.0)
    assert (rig.play(film(250), score=99.0)[-1].view, rig.story()) == (None, [("firing", "noisy")])
    rig.command("rebaseline")
    assert (rig.play(film(60), score=99.0)[-1].view, rig.story()) == ("ready", one_incident("noisy"))


def test_a_later_models_seed_overrules_a_trial_but_not_a_rebaseline():
    rig = CameraRig()
    assert rig.play(hand_held(10))[-1].view is None
    rig.sources.use_model("next", seeds_of(film(50)))
    assert rig.play(film(1))[-1].view == "ready"
    rig.command("rebaseline")
    assert rig.play(hand_held(80))[-1].view is None


def test_a_source_with_no_fixed_view_keeps_the_models_score():
    rig = CameraRig()
    steps = rig.play(hand_held(80), score=99.0)
    assert [step.status for step in steps] == ["ok"] * 6 + ["ood"] * 74
    assert (steps[-1].view, rig.story()) == (None, [("firing", "noisy")])


def test_a_setting_overrules_the_decision():
    assert CameraRig(fixed_view=False).play(film(10))[-1].view is None
    assert CameraRig(fixed_view=True).play(film(1))[-1].view == "learning"


def test_a_source_whose_view_is_turned_off_takes_no_seed_and_skips_no_pass():
    rig = CameraRig(fixed_view=False)
    rig.sources["cam"] = CameraRig().learn().sources["cam"]
    rig.sources.use_model("next", seeds_of(film(30)))
    rig.seconds["cam"] = 50
    assert ([each.view for each in rig.play(film(2))], rig.sources["cam"].is_settled) == ([None, None], False)


@pytest.mark.parametrize(
    ("fault", "cause", "reason"),
    [
        (covered, "covered", "noisy"),
        (blurred, "defocused", "noisy"),
        (lambda frames: lit(frames, 0.02), "too_dark", "noisy"),
        (lambda frames: lit(frames, 4), "too_bright", "noisy"),
        (lambda frames: film(len(frames), pan=0.2), "moved", "new_domain"),
        (lambda frames: film(len(frames), station=7), "moved", "new_domain"),
    ],
)
def test_a_fault_is_one_incident_with_its_cause_however_long_it_lasts(fault, cause, reason):
    rig = CameraRig().learn()
    rig.play(fault(film(100)))
    rig.play(film(11))
    assert rig.story() == one_incident(cause)
    assert (rig.alerts[0].reason, rig.alerts[0].frames, rig.alerts[0].fired_at.second) == (reason, 7, 56)


@pytest.mark.parametrize(("pan", "direction"), [(0.15, "right"), (-0.15, "left")])
def test_a_turn_has_its_direction(pan, direction):
    rig = CameraRig().learn()
    rig.play(film(7, pan=pan))
    assert rig.alerts[0].diagnosis.summary == f"The camera has been turned {direction}."


def test_crossed_cables_name_the_other_source():
    rig = CameraRig().learn("left", 0).learn("right", 1)
    rig.play(film(7, station=1), "left")
    assert (rig.story(), rig.alerts[0].diagnosis.other_source) == ([("firing", "other_view")], "right")


def test_a_camera_that_is_covered_and_then_swapped_pages_again():
    rig = CameraRig().learn("left", 0).learn("right", 1)
    rig.play(covered(film(20)) + film(20, station=1), "left")
    assert rig.story() == [("firing", "covered"), ("firing", "other_view"), ("resolved", "covered")]


def test_a_renamed_camera_is_not_said_to_show_its_old_names_view():
    rig = CameraRig().learn("old").learn("new")
    rig.play(covered(film(7), 0.5), "new")
    assert rig.story() == [("firing", "covered")]


def test_a_clock_that_is_set_back_keeps_no_incident_open():
    rig = CameraRig().learn()
    rig.play(covered(film(10)))
    rig.seconds["cam"] -= 3600
    rig.play(film(27))
    assert rig.story() == one_incident("covered")


def test_a_feed_that_is_frozen_from_its_first_frame_is_found():
    rig = CameraRig()
    rig.play(with_a_clock(film(1)[0], 160))
    assert rig.story() == [("firing", "frozen")]


def test_an_ignored_night_does_not_mend_a_lens():
    rig = CameraRig(view_ignore=["too_dark"]).learn()
    rig.play(blurred(film(20)) + lit(film(30), 0.02) + blurred(film(20)))
    assert rig.story() == [("firing", "defocused")]


def test_dirt_has_its_place():
    rig = CameraRig().learn()
    rig.play(smeared(film(17)))
    diagnosis = rig.alerts[0].diagnosis
    assert diagnosis.summary == "The lens is dirty at the top right of the picture."
    assert (diagnosis.region.left, diagnosis.region.right) == pytest.approx((0.6, 0.95), abs=0.1)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda frame: 0.45 * frame + 0.55 * frame.mean(),
        lambda frame: frame + np.random.default_rng(frame.sum()).normal(0, 25, (SIDE, SIDE, 1)),
    ],
    ids=["haze", "noise"],
)
def test_a_picture_that_is_degraded_all_over_is_damaged(spoil):
    rig = CameraRig().learn()
    rig.play([spoil(frame).clip(0, 255).astype(np.uint8) for frame in film(20)])
    assert rig.story() == [("firing", "damaged")]


def test_a_fault_that_grows_into_another_as_it_fires_is_one_incident():
    rig = CameraRig().learn()
    rig.play(blurred(film(8)) + covered(film(30)) + film(11))
    assert rig.story() == one_incident("defocused")


def test_an_open_incident_hides_no_other_kind():
    rig = CameraRig().learn(cosine=RIGHT_NOTE)
    rig.play(blurred(film(20), 1.5), cosine=RIGHT_NOTE)
    rig.play(blurred(film(20), 1.5), cosine=UNRELATED_NOTE)
    rig.play(lit(film(20), 0.02))
    assert rig.story() == [("firing", "defocused"), ("firing", "wrong_note"), ("firing", "too_dark")]
    rig.play(film(15), cosine=RIGHT_NOTE)
    assert [alert.state for alert in rig.alerts[3:]] == ["resolved"] * 3


@pytest.mark.parametrize(("seconds", "story"), [(2, []), (6, one_incident("covered"))])
def test_at_thirty_frames_a_second_it_is_the_seconds_that_count(seconds, story):
    rig = CameraRig().learn()
    rig.play(covered(film(30 * seconds)), step_s=1 / 30)
    rig.play(film(160), step_s=1 / 30)
    assert rig.story() == story


def test_at_one_frame_an_hour_it_is_the_frames_that_count():
    rig = CameraRig().learn()
    rig.play(covered(film(6)), step_s=3600)
    assert rig.alerts == []
    rig.play(covered(film(1)))
    assert rig.story() == [("firing", "covered")]


def test_the_first_clear_sky_is_no_cover():
    rig, rng = CameraRig(), np.random.default_rng(0)
    frames = film(80)
    for frame in frames[:60]:
        frame[:80] = rng.integers(170, 230, (10, 28, 1)).repeat(8, 0).repeat(8, 1)
    for frame in frames[60:]:
        frame[:80] = 200
    steps = rig.play(frames, step_s=3600)
    assert (steps[59].view, any(step.status == "ood" for step in steps[60:])) == ("ready", False)


def test_dusk_is_followed():
    rig = CameraRig().learn()
    steps = [rig.play(lit(film(1), factor), step_s=30)[0] for factor in np.geomspace(1, 0.25, 120)]
    assert not any(step.status == "ood" for step in steps)


@pytest.mark.parametrize(
    ("creep", "cause"),
    [
        (lambda share: blurred(film(4), 3 * share), "defocused"),
        (lambda share: film(4, pan=0.2 * share), "moved"),
        (lambda share: covered(film(8), 0.8 * share), "covered"),
    ],
)
@pytest.mark.parametrize("step_s", [2, 60])
def test_a_creeping_fault_is_not_learned(creep, cause, step_s):
    rig = CameraRig().learn()
    for share in np.linspace(0, 1, 17):
        rig.play(creep(share), step_s=step_s)
    rig.play(creep(1) * 10, step_s=step_s)
    assert rig.story() == [("firing", cause)]


def test_a_feed_is_frozen_although_its_clock_runs_and_an_empty_room_is_not():
    rig, (still,) = CameraRig().learn(), film(1)
    rig.play([grainy(still) for _ in range(100)])
    assert rig.alerts == []
    rig.play(with_a_clock(still, 60))
    rig.play(film(10))
    assert rig.story() == one_incident("frozen")


@pytest.mark.parametrize("notes", [True, False])
def test_frames_with_no_note_are_checked_too(notes):
    rig = CameraRig(notes=notes).learn()
    rig.play(covered(film(70)), score=None)
    assert rig.story() == [("firing", "covered"), *[("firing", "unpaired")] * notes]


@pytest.mark.parametrize(("note", "fires"), [(UNRELATED_NOTE, True), (REWORDED_NOTE, False)])
def test_a_scenes_note_need_only_be_about_its_picture(note, fires):
    rig = CameraRig().learn(cosine=RIGHT_NOTE)
    rig.play(film(20), cosine=note)
    assert rig.story() == [("firing", "wrong_note")] * fires


def test_a_rebaseline_learns_the_new_view_and_then_checks_it():
    rig = CameraRig().learn()
    rig.play(film(10, pan=0.2))
    rig.command("rebaseline")
    assert [step.view for step in rig.play(film(41, pan=0.2))] == ["learning"] * 40 + ["ready"]
    rig.play(film(7))
    assert rig.story() == [*one_incident("moved"), ("firing", "moved")]
    assert rig.alerts[-1].diagnosis.direction == "left"


def test_a_lens_that_is_covered_while_learning_pages_and_is_not_learned():
    rig = CameraRig()
    rig.play(film(20) + covered(film(60)) + film(60) + covered(film(7)))
    assert rig.story() == [*one_incident("covered"), ("firing", "covered")]


@pytest.mark.parametrize("start", ["setting", "rebaseline"])
@pytest.mark.parametrize(
    ("blank", "cause"), [(lambda frames: covered(frames, 1), "covered"), (lambda frames: lit(frames, 0), "too_dark")]
)
def test_a_camera_that_is_blank_from_the_start_of_its_learning_pages(start, blank, cause):
    rig = CameraRig(fixed_view=True) if start == "setting" else CameraRig().learn()
    if start == "rebaseline":
        rig.command("rebaseline")
    assert {verdict.status for verdict in rig.play(blank(film(60)))} == {"ood"}
    assert rig.story() == [("firing", cause)]
    assert (rig.play(film(60))[-1].view, rig.story()) == ("ready", one_incident(cause))


@pytest.mark.parametrize("has_seed", [False, True], ids=["no seed", "seed"])
@pytest.mark.parametrize("fault", [covered, blurred, smeared, lambda frames: film(len(frames), pan=0.2)])
def test_a_new_model_leaves_a_views_judgement_as_it_was(fault, has_seed):
    rigs, (before, after) = [CameraRig(), CameraRig()], (film(50) + fault(film(20)), fault(film(30)) + film(20))
    for rig in rigs:
        rig.play(before)
    rigs[1].sources.use_model("next", seeds_of(film(30) + fault(film(30))) if has_seed else {})
    scores = [[each.score for each in rig.play(after)] for rig in rigs]
    assert (scores[1], [each.state for each in rigs[1].alerts]) == (scores[0], ["firing", "resolved"])


@pytest.mark.parametrize("frames_before", [0, 1, 50])
@pytest.mark.parametrize("new_view", [{"pan": 0.2}, {"station": 7}], ids=["turned", "elsewhere"])
def test_an_old_seed_does_not_come_back_after_a_rebaseline(new_view, frames_before):
    rig, old = CameraRig(), seeds_of(film(30))
    rig.sources.use_model("first", old)
    rig.play(film(5))
    rig.command("rebaseline")
    rig.play(film(frames_before, **new_view))
    rig.sources.use_model("retrained", old)
    rig.play(film(50, **new_view))
    assert rig.alerts == []
    rig.play(film(7))
    assert rig.story() == [("firing", "moved")]


def test_many_cameras_that_are_covered_at_once_compute_each_template_once(monkeypatch):
    rig, view, cover = CameraRig(), CameraRig().learn().sources["cam"].learned.view, covered(film(7))
    for number in range(400):
        rig.sources[f"cam-{number}"].learned.view = view.model_copy(deep=True)
    computed, template, frames = Counter(), KeyFrames.template, [seen(pixels) for pixels in cover]
    monkeypatch.setattr(KeyFrames, "template", lambda keys: computed.update([id(keys)]) or template(keys))
    for fields, number in itertools.product(frames, range(200)):
        rig.send(source=f"cam-{number}", **fields)
    assert rig.story() == [("firing", "covered")] * 200
    assert Counter(computed.values()) == {1: 200, 2: 200}  # A covered camera also looks at its own.


def test_a_cause_can_be_ignored_for_one_source():
    rig = CameraRig(sources={"store-*": {"view_ignore": ["too_dark"]}}).learn("store-1").learn("hall")
    for source in ("store-1", "hall"):
        rig.play(lit(film(10), 0.02), source)
    assert [alert.source for alert in rig.alerts] == ["hall"]


def test_the_memory_is_bounded_and_survives_being_stored():
    rig, rng = CameraRig().learn(), np.random.default_rng(0)
    for factor in np.exp(0.4 * np.sin(np.arange(150) / 9)):
        (frame,) = lit(film(1), factor)
        frame[80:160] = rng.integers(0, 150, (10, 28, 1)).repeat(8, 0).repeat(8, 1)  # Traffic that never recurs.
        rig.play([frame], step_s=600)
    view = rig.sources["cam"].learned.view
    assert LIMITS.max_keys <= len(view.keys.pictures) <= LIMITS.max_keys + LIMITS.max_waiting
    assert sum(map(len, view.pack().values())) < 150_000
    assert View.unpack(view.pack()).pack() == view.pack()
