"""What commands and passing time do to a source, and its stored form."""

from datetime import timedelta

import pytest

from filming import CameraRig, covered, film
from scores import NOW, Rig, normal
from wood_monitor.alerts.wording import words_for
from wood_monitor.sources.source import Source
from wood_monitor.stream.join_state import JoinState
from wood_monitor.stream.offsets import Checkpoint

DAY_S = 86_400


def tick(rig, second, is_sending=False):
    for source in rig.sources.values():
        rig.alerts += source.tick(NOW.timestamp() + second, rig.settings, is_sending)


def is_forgotten(rig, days, source="cam"):
    return rig.sources[source].is_forgotten(NOW.timestamp() + days * DAY_S, rig.settings)


def test_a_source_is_silent_from_the_limit_until_its_next_frame():
    rig = Rig()
    rig.score([0.0] * 2)
    tick(rig, 600)
    tick(rig, 700, is_sending=True)
    assert rig.alerts == []
    for second in (701, 40 * DAY_S):
        tick(rig, second)
    assert not is_forgotten(rig, 40)
    rig.seconds["cam"] = 40 * DAY_S
    rig.send()
    assert rig.story() == [("firing", "silent"), ("resolved", "silent")]
    times = rig.alerts[1].started_at, rig.alerts[1].fired_at, rig.alerts[1].repaired_at
    assert [(each - NOW).total_seconds() for each in times] == [1, 601, 40 * DAY_S]


def test_names_that_come_once_are_not_missed_and_are_soon_forgotten():
    rig = Rig()
    for number in range(300):
        rig.send(source=str(number))
    tick(rig, DAY_S)
    assert (rig.alerts, is_forgotten(rig, 1.9, "7"), is_forgotten(rig, 2.1, "7")) == ([], False, True)
    assert sum(map(len, rig.sources["7"].pack().values())) < 1500


def test_a_calm_source_is_forgotten_in_time_and_one_with_an_open_incident_is_not():
    rig = Rig()
    rig.score([0.0] * 2)
    rig.score([9.0] * 60, "broken")
    assert [is_forgotten(rig, 29), is_forgotten(rig, 31), is_forgotten(rig, 31, "broken")] == [False, True, False]


@pytest.mark.parametrize("end", ["runs out", "is ended"])
def test_an_incident_that_outlasts_its_silence_is_announced_again(end):
    rig = CameraRig().learn()
    rig.command("silence", until=NOW + timedelta(seconds=100), why="cleaning")
    rig.play(covered(film(10)) + film(15) + covered(film(10)))
    tick(rig, 99)
    assert [(each.state, each.silenced) for each in rig.alerts] == [
        ("firing", True),
        ("resolved", True),
        ("firing", True),
    ]
    tick(rig, 100) if end == "runs out" else rig.command("silence")
    tick(rig, 101)
    rig.play(film(15))
    assert [(each.state, each.silenced) for each in rig.alerts[3:]] == [("firing", False), ("resolved", False)]
    assert len({each.incident_id for each in rig.alerts[2:]}) == 1


def test_an_incident_that_has_paged_is_resolved_aloud_in_a_silence():
    rig = CameraRig().learn()
    rig.play(covered(film(10)))
    rig.command("silence", until=NOW + timedelta(hours=1))
    rig.play(film(15))
    assert [(each.state, each.silenced) for each in rig.alerts] == [("firing", False), ("resolved", False)]


@pytest.mark.parametrize("rebaselines", [1, 2])
def test_undo_brings_back_the_view_from_before_a_mistaken_rebaseline(rebaselines):
    rig = CameraRig().learn()
    for _ in range(rebaselines):
        rig.command("rebaseline")
        rig.play(film(20, pan=0.2))
    rig.sources["cam"] = Source.unpack(rig.sources["cam"].pack())
    rig.command("undo")
    assert {verdict.status for verdict in rig.play(film(7, pan=0.2))} == {"ood"}
    rig.play(film(15))
    assert rig.story() == [("firing", "moved"), ("resolved", "moved")]


@pytest.mark.parametrize(("after_s", "threshold"), [(DAY_S - 1, 0.69), (DAY_S + 3000, 5.645)])
def test_undo_brings_back_the_threshold_for_a_day(after_s, threshold):
    rig = Rig(silent_after_s=0)
    rig.score(normal(2000) - 1)
    rig.command("rebaseline")
    rig.score(normal(600) + 4)
    tick(rig, after_s)
    rig.command("undo")
    assert rig.send().threshold == pytest.approx(threshold, abs=0.25)


def test_a_retired_camera_ends_its_incidents_is_not_missed_and_leaves_its_name_free():
    rig = CameraRig().learn()
    rig.sources.use_model("next", {"cam": rig.sources["cam"].learned.view.pack()})
    rig.play(covered(film(10)) + film(1))
    rig.command("retire")
    tick(rig, DAY_S)
    rig.sources.use_model("later", {"cam": CameraRig().learn().sources["cam"].learned.view.pack()})
    rig.learn(station=7)
    assert rig.story() == [("firing", "covered"), ("resolved", "covered")]
    assert (rig.alerts[1].repaired_at, words_for(rig.alerts, rig.settings).title) == (None, "cam: closed")


def test_stray_flags_do_not_put_off_a_repair():
    rig = Rig()
    rig.score([*(normal(100) + 9), *normal(900)])
    resolved = rig.alerts[1]
    assert resolved.flagged > 110
    assert (
        100 <= (resolved.repaired_at - NOW).total_seconds() < 108 < 500 < (resolved.resolved_at - NOW).total_seconds()
    )


def test_an_incident_ends_with_the_first_good_frame_after_its_last_bad_one():
    rig = CameraRig().learn()
    rig.play(covered(film(10)) + film(2) + covered(film(3)) + film(30))
    firing, resolved = rig.alerts
    assert (firing.repaired_at, resolved.repaired_at - resolved.started_at) == (None, timedelta(seconds=15))
    assert resolved.resolved_at - resolved.repaired_at >= timedelta(seconds=10)


def test_one_gap_that_is_met_twice_is_one_incident_with_both_counts():
    rig = Rig()
    for position in (80, 70):
        (loss,) = JoinState({0: Checkpoint(position, "")}, (), rig.settings).expired({0: 100})
        rig.alerts += rig.sources["frames"].note_loss(loss, NOW.timestamp())
    tick(rig, 899)
    assert [(alert.frames, alert.diagnosis.summary.split()[2]) for alert in rig.alerts] == [(20, "20"), (50, "50")]
    tick(rig, 900)
    assert (rig.alerts[-1].state, len({alert.incident_id for alert in rig.alerts})) == ("resolved", 1)


def test_a_source_that_is_stored_after_every_frame_goes_on_as_if_it_never_was():
    frames, scores = film(50) + covered(film(10)) + film(60, pan=0.2), [*normal(600), *[9.0] * 60, *normal(600) + 4]

    def run(store):
        rig, verdicts = CameraRig(), []
        for source, inputs in (("cam", frames), ("scanner", scores)):
            for place, each in enumerate(inputs):
                if place == 0.6 * len(inputs):
                    rig.command("rebaseline", source)
                verdicts += rig.play([each]) if source == "cam" else rig.score([each], source)
                rig.sources[source] = store(rig.sources[source])
        return verdicts, rig.alerts, [source.pack() for source in rig.sources.values()]

    verdicts, alerts, stored = run(lambda source: Source.unpack(source.pack()))
    assert (verdicts, alerts, stored) == run(lambda source: source)
    assert {each.source for each in alerts} == {"cam", "scanner"}
    assert all(any(name.startswith("before/") for name in parts) for parts in stored)


@pytest.mark.parametrize("damage", [b"{", None], ids=["damaged", "missing"])
def test_a_bad_part_is_refused(damage):
    parts = CameraRig().learn().sources["cam"].pack()
    for name in parts:
        with pytest.raises((KeyError, ValueError)):
            Source.unpack({each: data for each, data in (parts | {name: damage}).items() if data})


def test_a_camera_that_never_connected_is_offline_once_until_its_first_frame():
    rig = Rig()
    rig.sources["cam"], rig.seconds["cam"] = Source(name="cam"), 30
    for why in ("it has sent no picture yet", "the camera refused the user or password"):
        rig.command("offline", why=why, frame_time=NOW.timestamp())
    rig.send()
    assert rig.story() == [("firing", "offline"), ("resolved", "offline")]
    assert (rig.alerts[0].started_at, "password" in rig.alerts[1].diagnosis.summary) == (NOW, True)


def test_a_camera_may_be_offline_outside_its_shift():
    rig = Rig(schedule=[{"hours": "00:00-06:00", "silent_after_s": 0}])
    for hour, story in ((5, []), (7, [("firing", "offline")])):
        rig.seconds["cam"] = 3600 * hour
        rig.command("offline", why="it has stopped sending", frame_time=NOW.timestamp())
        assert rig.story() == story
