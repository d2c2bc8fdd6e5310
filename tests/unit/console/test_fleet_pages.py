"""Which picture stands beside an open incident."""

import pytest

from parts import KINDS, StationRig
from wood_monitor.alerts.samples import Example
from wood_monitor.console.fleet_pages import _is_about_notes, _speaks_for
from wood_monitor.messages import Position


@pytest.mark.parametrize(
    ("thing", "note", "cause"),
    [("gear", "bolt", "wrong_note"), ("gear", "back at five", "unknown_note"), ("spring", "spring", "unfamiliar")],
)
def test_only_a_faulty_pair_is_shown_beside_an_incident_about_pairs(thing, note, cause):
    rig = StationRig()
    rig.show(KINDS * 70)
    verdicts = rig.show([thing] * 17, note)[-1], rig.show(["gear"])[-1]
    (alert,), frame = rig.alerts, Position(topic="frames", partition=0, offset=0)
    shown = [_speaks_for(Example.of(each.model_copy(update={"frame": frame}), 0), alert) for each in verdicts]
    assert (alert.diagnosis.cause, shown, _is_about_notes(alert)) == (cause, [True, False], cause != "unfamiliar")
