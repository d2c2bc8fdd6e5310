"""Limits that follow the camera, and the settings that narrow what it checks."""

import numpy as np
import pytest

from filming import SIDE, CameraRig, blurred, covered, film, grainy, lit, smeared, with_a_clock
from wood_monitor.errors import WoodError
from wood_monitor.settings import load_settings

HOUR_S = 3600


def panned(frames, shares):
    return [np.roll(frame, round(share * SIDE), 1) for frame, share in zip(frames, shares, strict=True)]


def test_a_pole_that_always_shakes_does_not_page_and_a_turn_of_it_does():
    rig, shake = CameraRig(), np.random.default_rng(0).uniform(-0.045, 0.045, 220)
    verdicts = rig.play(panned(film(200), shake[:200]))
    assert (verdicts[-1].view, rig.alerts) == ("ready", [])
    rig.play(panned(film(20, pan=0.25), shake[200:]))
    assert rig.story() == [("firing", "moved")]


def test_a_view_that_creeps_does_not_page_and_a_turn_of_it_does():
    rig = CameraRig().learn()
    verdicts = rig.play(panned(film(360), np.linspace(0, 0.1, 360)), step_s=2 * HOUR_S)
    assert {each.status for each in verdicts} == {"ok"}
    rig.play(panned(film(10), [0.22] * 10))
    assert rig.story() == [("firing", "moved")]


def test_a_caption_does_not_hide_another_view():
    caption, rig = np.random.default_rng(0).integers(0, 255, (14, 30, 1)).repeat(4, 0).repeat(4, 1), CameraRig()
    frames = film(50) + [np.rot90(frame).copy() for frame in film(10, station=7)]
    for frame in frames:
        frame[:56, :120] = caption
    rig.play(frames)
    assert rig.story() == [("firing", "moved")]


def test_a_thing_that_leaves_a_plain_wall_is_no_dirt_and_dirt_on_that_wall_is():
    wall = np.random.default_rng(0).integers(167, 174, (SIDE, SIDE, 1)).repeat(3, 2)
    wall[170:] = np.random.default_rng(0).integers(90, 230, (9, 28, 1)).repeat(6, 0).repeat(8, 1)
    with_a_vase, rig = wall.copy(), CameraRig()
    with_a_vase[50:130, 130:160] = np.random.default_rng(0).integers(110, 150, (40, 15, 1)).repeat(2, 0).repeat(2, 1)
    rig.play([grainy(with_a_vase) for _ in range(50)] + [grainy(wall) for _ in range(60)])
    assert rig.alerts == []
    rig.play(list(map(grainy, smeared([wall.astype(np.uint8)] * 25, left=0.15))))
    assert rig.story() == [("firing", "dirty")]


def product(count):
    """A belt that is full of grains, so that nothing in the picture stays."""
    rng = np.random.default_rng(count)
    return [grainy(rng.integers(60, 200, (56, 56, 1)).repeat(4, 0).repeat(4, 1).repeat(3, 2)) for _ in range(count)]


@pytest.mark.parametrize("fixed_view", ["auto", False])
@pytest.mark.parametrize(
    ("fault", "cause"), [(covered, "covered"), (blurred, "defocused"), (lambda frames: lit(frames, 0.1), "too_dark")]
)
def test_a_belt_that_is_all_product_has_its_lens_checked_with_no_model(fault, cause, fixed_view):
    rig = CameraRig(notes=False, fixed_view=fixed_view)
    verdicts = rig.play(product(60) + fault(product(120)) + product(20), score=None)
    assert (verdicts[59].view, verdicts[59].checked, verdicts[59].status) == (None, ["picture"], "ok")
    assert rig.story() == [("firing", cause), ("resolved", cause)]


def test_a_lens_that_is_capped_from_the_start_pages_once_no_night_can_explain_it():
    rig = CameraRig(notes=False)
    first = rig.play(lit(film(24), 0), score=None, step_s=HOUR_S)
    assert ({tuple(each.checked) for each in first}, rig.alerts) == ({()}, [])
    rig.play(lit(film(10), 0), score=None, step_s=HOUR_S)
    assert rig.story() == [("firing", "too_dark")]


def test_a_change_of_size_is_named_and_can_be_accepted():
    rig = CameraRig().learn(size=(640, 480))
    rig.play(blurred(film(10), 0.8), size=(320, 240))
    assert rig.alerts[0].diagnosis.summary == "The picture's size has changed from 640 by 480 to 320 by 240 pixels."
    rig.command("accept", subject=rig.alerts[0].incident_id)
    verdicts = rig.play(blurred(film(10), 0.8), size=(320, 240)) + rig.play(film(10), size=(640, 480))
    assert {each.status for each in verdicts} == {"ok"}


def test_a_source_whose_size_always_varies_is_not_held_to_one():
    rig = CameraRig()
    verdicts = [rig.play([frame], size=(640 + number, 480))[0] for number, frame in enumerate(film(70))]
    assert (verdicts[-1].view, {each.status for each in verdicts}) == ("ready", {"ok"})


def test_a_mask_leaves_its_part_out_from_the_moment_that_it_is_set():
    rig = CameraRig(mask=[0, 0, 0.5, 1])
    rig.sources["cam"], rig.seconds["cam"] = CameraRig().learn().sources["cam"], 50
    assert {each.status for each in rig.play(film(10) + covered(film(20), 0.5))} == {"ok"}
    rig.play([frame[:, ::-1] for frame in covered([frame[:, ::-1] for frame in film(10)], 0.4)])
    assert rig.story() == [("firing", "covered")]


def test_a_schedule_ignores_the_night_in_the_sites_own_time_and_not_a_bag_at_noon():
    night = {"hours": "22:00-06:00", "view_ignore": "too_dark"}
    rig = CameraRig(time_zone="Asia/Tokyo", sources={"cam": {"schedule": [night]}}).learn()
    for hour_in_utc, status in ((14, "ok"), (20.9, "ok"), (27, "ood")):
        rig.seconds["cam"] = hour_in_utc * HOUR_S
        assert {each.status for each in rig.play(film(1) + lit(film(10), 0.02))[1:]} == {status}


def test_the_hours_in_which_a_fault_is_ignored_do_not_resolve_its_incident():
    rig = CameraRig(schedule=[{"hours": "01:00-06:00", "view_ignore": "too_dark"}]).learn()
    rig.play(lit(film(60), 0.02), step_s=HOUR_S / 8)
    assert rig.story() == [("firing", "too_dark")]


def test_a_source_is_not_missed_outside_its_shift_nor_at_its_very_start():
    rig = CameraRig(schedule=[{"hours": "00:00-06:00", "days": ["Thu"], "silent_after_s": 0}])
    rig.play(with_a_clock(film(1)[0], 2))
    source = rig.sources["cam"]
    alerts = [len(source.tick(source.arrived + minutes * 60, rig.settings)) for minutes in (120, 365, 371)]
    assert alerts == [0, 0, 1]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"mask": [[0, 0, 320, 240]]}, "in shares of the picture from 0 to 1"),
        ({"mask": [[0, 0, 0.5, 1], [0.5, 0, 1, 0.9]]}, "should leave at least 25%"),
        ({"schedule": [{"hours": "late"}]}, "two times, as in 22:00-06:00"),
        ({"schedule": [{"hours": "22:00-06:00", "notes": False}]}, "notes: should be one of"),
        ({"sources": {"cam": {"schedule": [{"view_alert_s": -1}]}}}, "cam: .*view_alert_s"),
        ({"time_zone": "Europe/Berln"}, "time_zone: .*Europe/Berln"),
    ],
)
def test_a_wrong_mask_or_schedule_is_refused_with_its_cause(values, words):
    with pytest.raises(WoodError, match=words):
        load_settings(**values)
