"""One verdict for each frame, and `replay`'s incidents for each fixed camera, judged by the independent checker."""

from contextlib import closing

import pytest

from chaos import Fleet
from checker import check
from harness import Line
from receiver import Receiver
from samples import belt_pairs
from staging import cameras

WITHOUT_THE_DONE_SET = """
from wood_monitor.stream.offsets import OffsetTracker
finish = OffsetTracker.finish
OffsetTracker.finish = lambda *arguments: finish(*arguments)._replace(metadata="")
"""


@pytest.mark.parametrize(
    ("rounds", "rate", "least_frames"),
    [pytest.param(1, 40, 2400, id="short"), pytest.param(8, 100, 50_000, id="long", marks=pytest.mark.long)],
)
def test_no_fault_loses_doubles_or_unpairs_a_frame_or_changes_an_incident(
    stack, prefix, camera_model, capsys, tmp_path, rounds, rate, least_frames
):
    with closing(Line(stack, prefix, camera_model)) as line, closing(Receiver()) as receiver, capsys.disabled():
        fleet = Fleet(line, rounds, rate, cameras(4), receiver)
        try:
            fleet.inject(rounds)
            fleet.run_until(least_frames)
        finally:
            seen, wrong = fleet.finish(tmp_path)
    assert wrong == dict.fromkeys(wrong, 0)
    assert seen["frames"] == sum(each.frames for each in fleet.traffic)
    assert min(seen["without a report"], seen["replay's incidents"]) > 0


def test_the_checker_fails_a_monitor_without_the_done_set(line):
    ((image, _),) = belt_pairs(1, seed=0)
    line.frame("waiting", image, "other", partition=0)  # It would hold up the later frames of its own source.
    line.pairs("finished", belt_pairs(10, seed=0), partition=0)
    for expected in (10, 20):
        daemon = line.start(WITHOUT_THE_DONE_SET, join_window_s=600)
        line.read("verdicts", expected)
        daemon.stop()
    _, wrong = check(line.stack.kafka_address, line.prefix, 600)
    assert (wrong["doubled"], wrong["lost"]) == (10, 1)
