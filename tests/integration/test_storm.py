"""Every known kind of fault on three brokers, judged by the independent checker."""

import os
from contextlib import closing

import pytest

from cluster import local_cluster
from harness import Line
from object_store import store_of
from receiver import Receiver
from samples import belt_pairs, thumbnails
from staging import cameras
from storm import Storm

# Eight rounds are 224 faults. At this rate, two cores are enough for the replicas, the brokers, the proxies and the
# backlog after each fault.
ROUNDS, RATE = int(os.environ.get("STORM_ROUNDS", 8)), int(os.environ.get("STORM_RATE", 75))
FRAMES_A_ROUND = 25_000


@pytest.fixture
def cluster():
    with local_cluster(3) as servers:
        yield servers


@pytest.mark.long
def test_no_fault_loses_doubles_or_quietly_stalls_a_frame_or_changes_an_incident(
    cluster, prefix, camera_model, monkeypatch, capsys, tmp_path
):
    ((stored_image, _),) = thumbnails(belt_pairs(1, seed=0), 96)
    with (
        closing(Line(cluster, prefix, camera_model, replicas=3)) as line,
        closing(Receiver()) as receiver,
        store_of(stored_image, monkeypatch) as statuses,
        capsys.disabled(),
    ):
        storm = Storm(line, ROUNDS, RATE, cameras(8), receiver, statuses)
        try:
            storm.inject(ROUNDS)
            storm.run_until(FRAMES_A_ROUND * ROUNDS)
        finally:
            seen, wrong = storm.finish(tmp_path)
    assert wrong == dict.fromkeys(wrong, 0)
    assert min(seen[name] for name in ("without a report", "replay's incidents", "deleted unjudged")) > 0
    assert seen["frames"] >= FRAMES_A_ROUND * ROUNDS
