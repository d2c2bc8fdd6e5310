"""The kinds of incident that are counted frame by frame, and the sum that counts them."""

import numpy as np
import pytest

from scores import NOW, Rig, observation
from wood_monitor.messages import Scores
from wood_monitor.sources.incidents import Incident, Rule, Vote
from wood_monitor.sources.kinds import KINDS
from wood_monitor.sources.observation import Rejection
from wood_monitor.sources.source import Source

UNPAIRED, REJECTED = {"score": None}, {"score": None, "rejection": Rejection("not_an_image", "")}


def alerts_for(frames, **settings):
    """By the place of the frame that raised each. The source is stored and read again after every frame."""
    rig, alerts = Rig(**settings), {}
    for place, fields in enumerate(frames):
        rig.send(**fields)
        if rig.alerts:
            (alerts[place],), rig.alerts = rig.alerts, []
        rig.sources["cam"] = Source.unpack(rig.sources["cam"].pack())
    return alerts


def changes(frames):
    return {place: (alert.reason, alert.state) for place, alert in alerts_for(frames).items()}


def pictures(digests):
    return [{"pixel_digest": f"picture {digest}"} for digest in digests]


def test_an_incident_fires_once_at_the_limit_and_resolves_once_at_zero():
    # Each frame takes 0.25 away, so the excess goes 0.75, 1.5, 1.25, 2, 2, 1.75 and so down.
    frames = [{"scores": Scores("misaligned", 9)}, *({"score": score} for score in [9, 0, 9, 9, *[0] * 10])]
    alerts = alerts_for(frames, alert_slack=0.25, alert_limit=2)
    assert {place: (each.state, each.frames, each.flagged, each.reason) for place, each in alerts.items()} == {
        3: ("firing", 4, 3, "noisy"),
        12: ("resolved", 13, 4, "noisy"),
    }
    assert (alerts[12].incident_id, alerts[12].example_ids) == (alerts[3].incident_id, ["0", "1", "3"])
    assert (alerts[12].fired_at.second, alerts[12].resolved_at.second) == (3, 12)


@pytest.mark.parametrize(("score", "frames"), [(9, 10), (3.2, 16), (1.7, 53)])
def test_the_plainer_a_run_of_faults_the_sooner_it_fires(score, frames):
    assert changes([{"score": score}] * 60) == {frames - 1: ("noisy", "firing")}


def test_plain_faults_that_stay_under_the_slack_never_add_up():
    assert changes([{"score": 99}, *[{}] * 7] * 200) == {}


@pytest.mark.parametrize("frames", [2, 8, 11, 13, 50])
def test_rounding_moves_neither_the_frame_that_fires_nor_the_one_that_resolves(frames):
    rule = Rule.in_a_row(frames, slack=frames / (frames + 1))
    incident = Incident(kind="repeats", incident_id="a", started_at=NOW)
    fired = [incident.add(Vote("frozen", True, rule), observation(), NOW) for _ in range(frames)]
    incident.add(calm := Vote("frozen", False, rule), observation(), NOW)
    assert (fired.index(True) + 1, incident.is_over(calm, NOW)) == (frames, True)


def test_a_frozen_camera_fires_at_its_fiftieth_repeat_and_five_notes_a_picture_never_do():
    assert changes(pictures([0] * 51 + [*range(1, 9)])) == {50: ("frozen", "firing"), 58: ("frozen", "resolved")}
    assert changes(pictures(number // 5 for number in range(600))) == {}


@pytest.mark.parametrize(("unscored", "reason"), [(UNPAIRED, "unpaired"), (REJECTED, "rejected")])
def test_a_run_of_unscored_frames_is_an_incident_of_its_own(unscored, reason):
    assert changes([unscored, *[{}] * 9] * 100) == {}
    rig = Rig()
    rig.score([9.0] * 60)
    for _ in range(60):
        rig.send(**unscored)
    rig.score([0.0] * 400)
    assert rig.story() == [(state, each) for state in ("firing", "resolved") for each in ("noisy", reason)]
    assert (rig.alerts[1].flagged, rig.alerts[1].started_at.minute) == (59, 1)


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        ({"score": 9.0}, "flagged"),
        (UNPAIRED, "had no report"),
        (REJECTED, "could not be read"),
        ({"pixel_digest": "the same"}, "repeated the picture"),
    ],
)
def test_an_incident_says_what_its_frames_were(frame, words):
    (alert,) = alerts_for([frame] * 60).values()
    assert alert.evidence() == f"{alert.frames} of {alert.frames} frames {words}"


def test_a_fault_in_a_quarter_of_the_frames_is_not_called_recovering():
    rig = Rig()
    rig.score([9.0] * 60)
    (incident,) = rig.sources["cam"].open_incidents
    for is_faulty in np.random.default_rng(0).random(300) < 0.25:
        rig.send(9.0 * is_faulty)
        assert not incident.is_recovering
    rig.score([0.0] * 60)
    assert (incident.is_recovering, rig.story()) == (True, [("firing", "noisy")])


def test_a_new_kind_is_counted_stored_and_resolved(monkeypatch):
    def vote(signals):
        return Vote("frozen", signals.frame.id == "odd", Rule.in_a_row(4, slack=0.5))

    monkeypatch.setitem(KINDS, "made_up", vote)
    assert changes([{"id": "odd"}] * 5 + [{}] * 5) == {3: ("frozen", "firing"), 8: ("frozen", "resolved")}
