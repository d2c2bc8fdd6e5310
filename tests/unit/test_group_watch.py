"""When a partition that no replica gets on with counts as stalled."""

import pytest

from wood_monitor.daemon.group_watch import Wait, carried_on, stalled_partitions
from wood_monitor.stream.offsets import Checkpoint


def test_a_wait_runs_on_until_its_checkpoint_changes_or_its_owner_vouches():
    behind = {partition: Checkpoint(5, "") for partition in range(3)}
    own = carried_on(behind, [], now=100)
    shared = own | {2: own[2]._replace(since=108)}
    waits = carried_on(behind | {1: Checkpoint(6, "")}, [shared, own], now=110)
    assert {partition: wait.since for partition, wait in waits.items()} == {0: 100, 1: 110, 2: 108}


@pytest.mark.parametrize(
    ("looked_at", "now", "stalled"),
    [
        pytest.param(29, 29, [], id="not yet"),
        pytest.param(31, 31, [7], id="seen throughout"),
        pytest.param(20, 31, [7], id="blinded when well under way"),
        pytest.param(5, 31, [], id="blinded at its start"),
        pytest.param(20, 51, [], id="blinded for too long to tell"),
    ],
)
def test_a_stall_is_announced_through_a_short_blindness(looked_at, now, stalled):
    assert stalled_partitions({7: Wait("digest", since=0)}, looked_at, now, patience_s=30) == stalled
