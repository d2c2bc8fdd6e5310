"""Incidents keep to a camera's own time, and stay sane when its timestamps do not."""

import pytest

from filming import CameraRig, covered, film, seen
from scores import NOW, observation

YEAR_S = 365 * 86_400
ONE_COVER = [("firing", "covered"), ("resolved", "covered")]


def play(rig, frames, wrong_by_s=0, **circumstances):
    """They arrive a second apart, whatever their stamps say."""
    verdicts = []
    for pixels in frames:
        frame = observation(second=(second := rig.seconds["cam"]) + wrong_by_s, **seen(pixels))
        verdicts.append(rig.step(frame, arrival=NOW.timestamp() + second, **circumstances))
        rig.seconds["cam"] += 1
    return verdicts


def seconds(alert):
    return [(time - alert.started_at).total_seconds() for time in (alert.fired_at, alert.resolved_at)]


@pytest.mark.parametrize("stopped_from_the_start", [False, True])
def test_a_cover_is_found_although_the_cameras_clock_has_stopped(stopped_from_the_start):
    rig = CameraRig().learn(step_s=0 if stopped_from_the_start else 1)
    rig.play(film(5) + covered(film(7)), step_s=0)
    assert rig.story() == ONE_COVER[:1]
    rig.play(film(11), step_s=0)
    assert (rig.story(), seconds(rig.alerts[1])) == (ONE_COVER, [6, 17])


@pytest.mark.parametrize("wrong_by_s", [YEAR_S, -YEAR_S])
def test_scattered_bad_frames_with_wild_stamps_do_not_page(wrong_by_s):
    rig = CameraRig().learn()
    for _ in range(10):
        assert play(rig, covered(film(1)), wrong_by_s)[0].status == "ood"
        play(rig, film(3))
    assert rig.alerts == []


@pytest.mark.parametrize("wrong_by_s", [YEAR_S, -YEAR_S])
def test_wild_stamps_within_a_fault_move_none_of_its_times(wrong_by_s):
    rig = CameraRig().learn()
    for place, pixels in enumerate(covered(film(20)) + film(20)):
        play(rig, [pixels], wrong_by_s * (place % 4 == 0))
    assert (rig.story(), seconds(rig.alerts[1])) == (ONE_COVER, [8, 33])
    assert (rig.alerts[1].started_at - NOW).total_seconds() == 51


@pytest.mark.parametrize("wrong_by_s", [YEAR_S, -YEAR_S, -3600])
@pytest.mark.parametrize("set_at", [0, 3, 30])
def test_a_clock_that_is_set_hides_no_fault_and_ends_none_before_its_start(wrong_by_s, set_at):
    rig, frames = CameraRig().learn(), covered(film(30)) + film(30)
    play(rig, frames[:set_at])
    play(rig, frames[set_at:], wrong_by_s)
    assert rig.story() == ONE_COVER
    fired_s, resolved_s = seconds(rig.alerts[1])
    assert 0 < fired_s < resolved_s


def test_a_wild_first_stamp_is_got_over():
    rig = CameraRig()
    play(rig, film(1), YEAR_S)
    play(rig, film(70) + covered(film(7)))
    assert (rig.story(), (rig.alerts[0].started_at - NOW).total_seconds()) == (ONE_COVER[:1], 71)


def test_late_frames_get_their_verdicts_but_neither_page_nor_teach():
    rig = CameraRig().learn()
    before = rig.sources["cam"].learned.view.pack()
    verdicts = play(rig, covered(film(20)) + film(5), -45, is_overtaken=True)
    assert [each.status for each in verdicts] == ["ood"] * 20 + ["ok"] * 5
    assert (rig.alerts, rig.sources["cam"].learned.view.pack()) == ([], before)


def test_late_frames_that_lack_their_notes_still_page():
    rig = CameraRig()
    for second in [100, *range(60)]:
        rig.step(observation(None, second), is_overtaken=second < 100)
    assert rig.story() == [("firing", "unpaired")]
