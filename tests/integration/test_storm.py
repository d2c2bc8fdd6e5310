"""Every known kind of fault on three brokers, judged by the independent checker."""

import os
from collections import Counter
from contextlib import closing

import pytest

from cluster import local_cluster
from object_store import store_of
from receiver import Receiver
from samples import belt_pairs, thumbnails
from storm import Storm

ROUNDS, RATE = int(os.environ.get("STORM_ROUNDS", 8)), int(os.environ.get("STORM_RATE", 120))


@pytest.fixture
def cluster():
    with local_cluster(3) as servers:
        yield servers


@pytest.mark.long
def test_no_fault_loses_doubles_unpairs_or_quietly_stalls_a_frame(cluster, line_on, monkeypatch, capsys):
    line, pairs = line_on(cluster, replicas=3), thumbnails(belt_pairs(100, seed=0), 96)
    with closing(Receiver()) as receiver, store_of(pairs[0][0], monkeypatch) as statuses, capsys.disabled():
        storm = Storm(line, ROUNDS, RATE, pairs, receiver, statuses)
        try:
            faults = storm.inject(ROUNDS)
        finally:
            exits = storm.finish()
            late = {name for traffic in storm.traffic for name in traffic.delivered_late}
            seen, wrong = storm.checker.check(receiver.stalls_announced(), late)
            print(f"\nseen: {seen}\nwrong: {wrong}\nproblems: {receiver.problem_counts()}")
        print(f"{len(faults)} faults: {dict(Counter(faults))}")
    assert (exits, [each for traffic in storm.traffic for each in traffic.failures]) == ([0, 0, 0], [])
    assert min(seen[name] for name in ("without a report", "incidents", "deleted unjudged")) > 0
    assert (seen["frames"] >= 25_000 * ROUNDS, len(faults) >= 25 * ROUNDS) == (True, True)
    assert wrong == dict.fromkeys(wrong, 0)
