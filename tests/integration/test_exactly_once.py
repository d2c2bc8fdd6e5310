"""The promise of one verdict for each frame, judged by the independent checker."""

import time
from collections import Counter
from contextlib import suppress

import pytest

from chaos import WINDOW_S, Fleet, Traffic
from checker import check
from harness import eventually
from samples import belt_pairs

WITHOUT_THE_DONE_SET = """
from wood_monitor.stream.offsets import OffsetTracker
finish = OffsetTracker.finish
OffsetTracker.finish = lambda *arguments: finish(*arguments)._replace(metadata="")
"""


@pytest.mark.parametrize(
    ("rounds", "rate", "least_frames"),
    [pytest.param(1, 40, 0, id="short"), pytest.param(8, 100, 50_000, id="long", marks=pytest.mark.long)],
)
def test_no_fault_loses_doubles_or_unpairs_a_frame(line, capsys, rounds, rate, least_frames):
    fleet, traffic = Fleet(line, seed=rounds), Traffic(line, rate, seed=rounds)
    traffic.start()
    try:
        faults = fleet.inject(rounds)
        eventually(lambda: traffic.frames >= least_frames, timeout_s=600)
        traffic.faulty = False
        time.sleep(WINDOW_S)
        with suppress(AssertionError):  # The checker says what is missing.
            work_off_backlog(line, traffic.frames)
            eventually(lambda: all(count == 2 for count in alerts_of_each_incident(line)), timeout_s=240)
    finally:
        traffic.running = False
        traffic.join()
    with suppress(AssertionError):
        work_off_backlog(line, traffic.frames)
    assert [replica.stop() for replica in fleet.replicas] == [0, 0, 0]

    seen, wrong = check(line.stack.kafka_address, line.prefix, WINDOW_S)
    with capsys.disabled():
        print(f"\nfaults: {dict(Counter(faults))}\nseen: {seen}\nwrong: {wrong}")
    assert (traffic.failures, seen["frames"]) == ([], traffic.frames)
    assert min(seen.values()) > 0
    assert wrong == dict.fromkeys(wrong, 0)


def work_off_backlog(line, frames):
    """Times out only once verdicts stop coming, so that a slow machine's backlog is not taken for a loss."""
    while (count := len(line.read("verdicts"))) < frames:
        line.read("verdicts", count + 1)
        time.sleep(1)


def alerts_of_each_incident(line):
    distinct = {(alert["incident_id"], alert["state"]) for alert in line.read("alerts")}
    return Counter(incident_id for incident_id, _ in distinct).values()


def test_the_checker_fails_a_monitor_without_the_done_set(line):
    ((image, _),) = belt_pairs(1, seed=0)
    line.frame("waiting", image, partition=0)
    line.pairs("finished", belt_pairs(10, seed=0), partition=0)
    for expected in (10, 20):
        daemon = line.start(WITHOUT_THE_DONE_SET, join_window_s=600)
        line.read("verdicts", expected)
        daemon.stop()
    _, wrong = check(line.stack.kafka_address, line.prefix, 600)
    assert (wrong["doubled"], wrong["lost"]) == (10, 1)
