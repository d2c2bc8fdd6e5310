"""From the first release to this one, a replica at a time."""

import time
from contextlib import closing

import pytest

from chaos import WINDOW_S, Traffic
from checker import check
from harness import Line, eventually
from samples import belt_pairs, yard_pairs


@pytest.mark.long
def test_a_rolling_upgrade_with_an_incident_open_loses_nothing(stack, prefix, release):
    def start(code):
        line.code = code
        return line.start(join_window_s=WINDOW_S, join_disorder_s=1, alert_limit=10, alert_slack=0.4).wait_until_ready()

    def states():
        return [(each["state"], each["incident_id"]) for each in line.read("alerts") if each["source"] == "turned"]

    with closing(Line(stack, prefix, release.model)) as line:
        old, traffic = [start(release.code), start(release.code)], Traffic(line, rate=40, seed=0)
        traffic.start()
        line.pairs("fault", yard_pairs(40, seed=0), "turned")
        ((_, incident),) = eventually(states)
        new = []
        for number, replica in enumerate(old):
            assert replica.stop() == 0
            new.append(start(None))
            line.pairs(f"still-{number}", yard_pairs(30, seed=number + 1), "turned")
            time.sleep(20)  # The traffic's own incidents fire and resolve meanwhile.
        traffic.faulty = False
        line.pairs("mended", belt_pairs(90, seed=3), "turned")
        eventually(lambda: len(states()) == 2)
        time.sleep(WINDOW_S)
        traffic.running = False
        traffic.join()
        line.read("verdicts", traffic.frames + 190)
        assert ([replica.stop() for replica in new], states()) == (
            [0, 0],
            [("firing", incident), ("resolved", incident)],
        )
        seen, wrong = check(stack.kafka_address, prefix, WINDOW_S)
    assert (seen["incidents"] > 1, wrong) == (True, dict.fromkeys(wrong, 0))
