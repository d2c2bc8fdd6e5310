"""How `watch` tends a part, and the disk."""

from types import SimpleNamespace

import pytest

from scores import Rig
from wood_monitor.alerts.history import recovering_incidents
from wood_monitor.alerts.wording import what_is_wrong
from wood_monitor.commands.status import Fleet
from wood_monitor.daemon import health
from wood_monitor.local.site import Part, _states


def ended(status):
    return SimpleNamespace(name="The monitor", process=SimpleNamespace(poll=lambda: status))


def test_a_part_that_keeps_dying_is_started_ever_later_and_people_are_told_once():
    starts, told = [], []
    part = Part(lambda: starts.append(second) or ended(1), ended(1))
    for second in range(200):
        part.tend(second, told.append)
    assert (starts, told) == ([2, 7, 16, 33, 66, 127, 188], ["The monitor keeps stopping, with status 1"])


@pytest.mark.parametrize(("status", "is_restarted"), [(0, False), (1, False), (-9, True)])
def test_files_are_played_again_only_if_their_player_was_killed(status, is_restarted):
    part = Part(lambda: ended(None), first := ended(status), may_finish=True)
    for second in range(5):
        part.tend(second, print)
    assert (part.child is not first) == is_restarted


@pytest.mark.parametrize(("total_gb", "free_gb", "is_short"), [(100, 4, True), (100, 6, False), (4000, 11, False)])
def test_a_disk_is_nearly_full_by_both_its_share_and_its_bytes(tmp_path, monkeypatch, total_gb, free_gb, is_short):
    monkeypatch.setattr(health.shutil, "disk_usage", lambda _: (total_gb * 10**9, 0, free_gb * 10**9))
    assert bool(health.lack_of_room(tmp_path)) == is_short


def test_a_source_is_not_called_recovering_while_an_older_fault_lasts():
    rig, high = Rig(), [9 + n / 100 for n in range(40)]
    rig.score([*high, *[None] * 60])
    while not (recovering := recovering_incidents([rig.sources["cam"]])):
        rig.score(high)
    lasting, mended = rig.alerts
    assert set(recovering) == {mended.incident_id}
    fleet = Fleet.model_construct(sources=[], incidents=[mended, lasting], recovering=recovering)
    assert _states(fleet, ["cam"]) == {"cam": what_is_wrong(lasting)}
