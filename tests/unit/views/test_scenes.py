"""A camera's other normal states: those that a person accepts, and nights."""

import numpy as np
import pytest

from filming import SIDE, CameraRig, blurred, covered, film, grainy, lit, seen, smeared, with_a_lorry
from scores import NOW
from wood_monitor.sources.source import Source

HOUR_S = 3600
SCENES = {
    "lorry": with_a_lorry,
    "other place": lambda frames: film(len(frames), pan=0.2),
    "soft": lambda frames: blurred(frames, 1.6),
    "black": lambda frames: lit(frames, 0.02),
}


def black(count):
    return lit(film(count), 0.02)


def fired(rig):
    return [cause for state, cause in rig.story() if state == "firing"]


def statuses(verdicts):
    return {each.status for each in verdicts}


def accept(rig, action="accept"):
    rig.command(action, subject=rig.alerts[0].incident_id)


def restart(rig):
    rig.sources["cam"] = Source.unpack(rig.sources["cam"].pack())


def hours(rig, frames_of, count, step_s=600):
    return rig.play(frames_of(round(count * HOUR_S / step_s)), step_s=step_s)


def since(hour):
    """A camera whose view is learned at that hour of the first day."""
    rig = CameraRig()
    rig.seconds["cam"] = hour * HOUR_S - 50
    return rig.learn()


@pytest.mark.parametrize(
    ("thing", "summary"),
    [(with_a_lorry, "Something large stands in front of the camera."), (covered, "Something covers the lens.")],
)
def test_a_large_thing_in_front_is_told_from_a_cover(thing, summary):
    rig = CameraRig().learn()
    rig.play(thing(film(40)))
    assert [each.diagnosis.summary for each in rig.alerts] == [summary]


@pytest.mark.parametrize("scene", SCENES)
def test_an_accepted_scene_is_normal_at_once_beside_the_old_view_until_that_is_undone(scene):
    rig, show = CameraRig().learn(), SCENES[scene]
    rig.play(show(film(20)))
    accept(rig)
    assert [(each.state, each.accepted) for each in rig.alerts] == [("firing", False), ("resolved", True)]
    restart(rig)
    rig.sources.use_model("next", {})
    assert statuses(rig.play(show(film(20)) + film(20) + show(film(20)))) == {"ok"}
    accept(rig, "undo_accept")
    rig.play(show(film(20)))
    assert [each.state for each in rig.alerts[2:]] == ["firing"]


@pytest.mark.parametrize("behind", [lambda frames: frames, with_a_lorry], ids=["old view", "accepted scene"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [(lambda frames: covered(frames, 0.95), "covered"), (blurred, "defocused"), (smeared, "dirty")],
)
def test_faults_are_still_found_in_both_scenes(fault, cause, behind):
    rig = CameraRig().learn()
    rig.play(with_a_lorry(film(20)))
    accept(rig)
    rig.play(fault(behind(film(20))))
    assert fired(rig)[1:] == [cause]


def test_an_incident_can_be_accepted_after_the_thing_has_left():
    rig = CameraRig().learn()
    rig.play(with_a_lorry(film(20)) + film(20))
    accept(rig)
    assert (statuses(rig.play(with_a_lorry(film(20)))), len(rig.alerts)) == ({"ok"}, 2)


def test_labels_accept_their_scene_until_the_last_is_withdrawn():
    rig, frames = CameraRig().learn(), with_a_lorry(film(20))
    rig.play(frames)
    for name, pixels in (("normal", film(1)[0]), ("one", frames[3]), ("two", frames[9])):
        rig.command("accept", subject=name, frame=seen(pixels)["view_input"], frame_time=NOW.timestamp())
        assert [each.accepted for each in rig.alerts[1:]] == [True] * (name != "normal")
    for name, status in (("one", "ok"), ("two", "ood")):
        rig.command("undo_accept", subject=name)
        assert statuses(rig.play(with_a_lorry(film(5)))[1:]) == {status}


def test_labels_accept_a_scene_after_the_thing_has_left():
    rig, frames = CameraRig().learn(), with_a_lorry(film(20))
    rig.play(frames + film(20))
    rig.command("accept", subject="one", frame=seen(frames[3])["view_input"], frame_time=NOW.timestamp())
    assert (statuses(rig.play(with_a_lorry(film(20)))), len(rig.alerts)) == ({"ok"}, 2)


def test_a_label_leaves_no_picture_with_a_source_that_the_model_judges():
    rig = CameraRig(fixed_view=False)
    rig.play(film(20))
    rig.command("accept", subject="one", frame=seen(film(1)[0])["view_input"])
    assert rig.sources["cam"].learned.view.arrays() == {}


def test_the_scenes_that_are_kept_are_bounded():
    rig = CameraRig().learn()
    for _ in range(8):
        rig.play(covered(film(8)) + film(12))
    scenes = rig.sources["cam"].learned.view.scenes
    assert [each.incident for each in scenes.kept] == [each.incident_id for each in rig.alerts[::-2][:4]]


def test_black_nights_that_fall_slowly_never_page_and_darkness_at_noon_does():
    rig, dusk = since(12), np.geomspace(1, 0.02, 60)
    for _ in range(2):
        hours(rig, film, 7)
        rig.play([lit(film(1), factor)[0] for factor in dusk], step_s=60)
        hours(rig, black, 9)
        rig.play([lit(film(1), factor)[0] for factor in dusk[::-1]], step_s=60)
        hours(rig, film, 6)
    assert rig.alerts == []
    rig.play(black(7))
    assert fired(rig) == ["too_dark"]


def test_a_time_lapse_whose_night_falls_between_two_frames_never_pages():
    rig = since(12)
    verdicts = [
        each
        for _ in range(3)
        for part, count in ((film, 8), (black, 10), (film, 6))
        for each in hours(rig, part, count, HOUR_S)
    ]
    assert (statuses(verdicts), rig.alerts) == ({"ok"}, [])


def test_lamps_that_go_off_each_night_page_once():
    rig = since(12)
    for _ in range(3):
        for part, count in ((film, 8), (black, 10), (film, 6)):
            hours(rig, part, count, 300)
    assert rig.story() == [("firing", "too_dark"), ("resolved", "too_dark")]
    rig.play(black(7))
    assert fired(rig) == ["too_dark"] * 2


def test_an_accepted_night_runs_its_course_and_excuses_no_bag_at_noon():
    rig = since(22)
    rig.play(black(10))
    accept(rig)
    assert statuses(hours(rig, black, 8)) == {"ok"}
    hours(rig, film, 6)
    rig.play(black(10) + film(20))
    assert fired(rig) == ["too_dark"] * 2
    hours(rig, film, 10)
    assert statuses(hours(rig, black, 7)) == {"ok"}


@pytest.mark.parametrize("cover", [black, lambda count: covered(film(count))], ids=["black", "card"])
def test_a_cover_is_not_learned_by_lasting_nor_mended_by_the_night(cover):
    rig = since(12)
    for part, count in ((film, 8), (black, 10), (film, 6)):
        hours(rig, part, count, HOUR_S)
    for _ in range(9):
        noon, *_ = [hours(rig, part, count, HOUR_S) for part, count in ((cover, 8), (black, 10), (cover, 6))]
    assert statuses(noon[:6]) == {"ood"}
    assert [each.state for each in rig.alerts] == ["firing"]
    rig.play(film(20) + cover(10))
    assert [each.state for each in rig.alerts] == ["firing", "resolved", "firing"]


def dark_card(count):
    return lit(covered(film(count), 0.9), 0.4)


@pytest.mark.parametrize("gap_s", [90, 1500])
@pytest.mark.parametrize("fault", [black, dark_card])
def test_an_outage_in_the_first_day_makes_no_fault_into_a_night(fault, gap_s):
    rig = CameraRig().learn()
    rig.seconds["cam"] += gap_s
    assert (statuses(rig.play(fault(40))), len(rig.alerts)) == ({"ood"}, 1)


def test_a_card_that_is_taken_off_after_hours_is_no_night():
    rig = since(9)
    rig.play(dark_card(10))
    hours(rig, dark_card, 6)
    hours(rig, film, 18)
    assert statuses(rig.play(dark_card(10))) == {"ood"}


@pytest.mark.parametrize("passing", [black, lambda count: covered(film(count), 0.95)], ids=["darkness", "cover"])
def test_what_passed_by_during_an_incident_is_not_accepted_with_it(passing):
    rig = since(12)
    rig.play(with_a_lorry(film(20)) + passing(4) + with_a_lorry(film(20)), step_s=5)
    accept(rig)
    assert statuses(rig.play(film(5) + passing(10))[5:]) == {"ood"}


def test_an_accepted_view_that_has_had_its_night_excuses_no_darkness_at_noon():
    rig, dusk = since(12), np.geomspace(1, 0.02, 60)
    rig.play(film(10, pan=0.2))
    accept(rig)
    hours(rig, lambda count: film(count, pan=0.2), 7)
    for factors, night in ((dusk, 9), (dusk[::-1], 0)):
        rig.play([lit(film(1, pan=0.2), factor)[0] for factor in factors], step_s=60)
        hours(rig, black, night)
    hours(rig, lambda count: film(count, pan=0.2), 6)
    assert (len(rig.alerts), statuses(rig.play(black(10)))) == (2, {"ood"})


def test_darkness_can_be_accepted_before_a_view_has_any_key():
    rig = since(22)
    rig.command("rebaseline")
    rig.play(black(10))
    accept(rig)
    assert (statuses(rig.play(black(30))), rig.play(film(50))[-1].view, len(rig.alerts)) == ({"ok"}, "ready", 2)


def test_a_source_with_no_fixed_view_learns_its_nights_too():
    rig = CameraRig(notes=False, fixed_view=False)
    rig.seconds["cam"] = 12 * HOUR_S
    for _ in range(3):
        for part, count in ((film, 8), (black, 10), (film, 6)):
            rig.play(part(2 * count), step_s=1800, score=None)
    assert (len(rig.alerts), statuses(rig.play(black(10), score=None))) == (2, {"ood"})


def belt(count, is_full, width):
    """Parts come in one place, on a plain belt between rails. At the full `width`, they come anyhow."""
    rng, edge = np.random.default_rng(count), round(SIDE * (1 - width) / 2)
    rails, parts = np.random.default_rng(0).integers(60, 200, (2, 28, 28, 1)).repeat(8, 1).repeat(8, 2).repeat(3, 3)
    frames = [rails.copy() for _ in range(count)]
    for frame in frames:
        load = parts if edge else np.roll(parts, rng.integers(0, SIDE, 2), (0, 1))
        frame[edge : SIDE - edge] = load[edge : SIDE - edge] if is_full else 90
    return list(map(grainy, frames))


def belt_that_has_emptied(times, width):
    rig = CameraRig(notes=False)
    rig.play(belt(60, True, width) + times * (belt(30, False, width) + belt(20, True, width)), score=None)
    return rig


@pytest.mark.parametrize("width", [0.6, 1])
def test_a_belt_that_empties_again_and_again_is_learned_until_it_overstays(width):
    rig = belt_that_has_emptied(6, width)
    assert fired(rig) == ["covered"] * 3
    restart(rig)
    found = [each.status for each in rig.play(belt(110, False, width), score=None)]
    assert (set(found[:80]), set(found[-15:]), len(fired(rig))) == ({"ok"}, {"ood"}, 4)
    rig.play(belt(20, True, width) + belt(200, False, width), score=None)
    assert len(fired(rig)) == 4  # It has stayed about that long before.


def test_a_learned_scene_that_is_taken_back_is_not_learned_again():
    rig = belt_that_has_emptied(3, 0.6)
    rig.command("undo_accept", subject=rig.alerts[-1].incident_id)
    rig.play(5 * (blurred(belt(12, True, 0.6)) + belt(20, True, 0.6)), score=None)
    rig.play(5 * (belt(30, False, 0.6) + belt(20, True, 0.6)), score=None)
    assert len(fired(rig)) == 13


@pytest.mark.parametrize("width", [0.6, 1])
@pytest.mark.parametrize("fault", [covered, lambda frames: covered(frames, 1)])
def test_a_learned_empty_belt_excuses_no_cover(fault, width):
    rig = belt_that_has_emptied(3, width)
    rig.play(fault(belt(10, True, width)), score=None)
    assert fired(rig) == ["covered"] * 4


def test_a_night_gives_a_cover_that_overstays_no_fresh_start():
    rig = since(8)
    rig.play(2 * (covered(film(10)) + film(20)), step_s=1500)
    hours(rig, lambda count: covered(film(count)), 4)
    rig.play(film(20))
    view = rig.sources["cam"].learned.view
    view.keys.trust(seen(black(1)[0])["view_input"].picture, view.watched_s)
    view.scenes.hours.allow(0, 0, 86_400)
    for _ in range(2):
        hours(rig, lambda count: covered(film(count)), 8)
        hours(rig, black, 16)
    assert fired(rig) == ["covered"] * 4


def test_what_passed_by_during_the_third_incident_is_not_learned_with_it():
    rig = CameraRig().learn()
    rig.play(2 * (covered(film(10)) + film(20)) + film(3, pan=0.2) + covered(film(10)) + film(20))
    rig.play(film(20, pan=0.2))
    assert fired(rig) == ["covered"] * 3 + ["moved"]


@pytest.mark.parametrize(
    "spells",
    [
        lambda: [blurred(film(12)) for _ in range(4)],
        lambda: [film(12, pan=0.2) for _ in range(4)],
        lambda: [smeared(film(25)) for _ in range(4)],
        lambda: [covered(film(12), share) for share in (0.9, 0.75, 0.6, 0.45)],
    ],
    ids=["blur", "a turn", "dirt", "another cover each time"],
)
def test_a_fault_of_the_camera_pages_however_often_it_comes(spells):
    rig = CameraRig().learn()
    for spell in spells():
        rig.play(spell + film(20))
    assert len(fired(rig)) == 4
