"""How a replica watches itself."""

import subprocess
import sys
from datetime import timedelta
from queue import Queue
from unittest.mock import Mock

import pytest

from scores import NOW
from wood_monitor.alerts.replicas import Heartbeat
from wood_monitor.daemon.health import Health, Progress
from wood_monitor.messages import Problem
from wood_monitor.settings import load_settings

HANGS = """
import time
from unittest.mock import Mock
from wood_monitor.daemon.health import Health, Progress
from wood_monitor.settings import Settings

settings = Settings.model_construct(stall_timeout_s=2)
progress = Progress(settings)
Health(settings, progress, Mock(running=lambda _: []), Mock()).start({})
for _ in range(25):
    time.sleep(0.1)
    progress.note_progress()
print("outlived its timeout, healthy:", progress.is_healthy(), flush=True)
while progress.is_healthy():
    time.sleep(0.01)
print("unhealthy", flush=True)
time.sleep(60)
"""


def test_a_process_that_stops_making_progress_turns_unhealthy_and_then_exits():
    result = subprocess.run([sys.executable, "-c", HANGS], capture_output=True, text=True)
    assert {"outlived its timeout, healthy: True", "unhealthy"} <= set(result.stdout.splitlines())
    assert result.returncode == 3


def test_it_is_behind_from_the_limit_until_it_has_halved_that_and_stays_healthy():
    progress, found = Progress(load_settings()), []
    for progress.lag_s in (29, 53, 29, 14, 29):
        found.append(progress.behind())
    late = [f"Verdicts are {seconds} s behind their frames" for seconds in (53, 29)]
    assert (found, progress.is_healthy(), progress.stall()) == ([None, *late, None, None], True, None)


@pytest.mark.parametrize(("kind", "after_s"), [("stalled", 0), ("behind", 3), ("redis", 30)])
def test_a_problem_is_announced_once_when_it_has_lasted_and_once_at_its_end(kind, after_s):
    settings, told = load_settings(), []
    health = Health(settings, Progress(settings), Mock(), Mock())
    health.listeners.append(told.append)
    failures = ["a blip"] * after_s + [None] + ["it fails"] * 40 + [None] * 2
    changes = [health.note(kind, each, NOW + timedelta(seconds=second)) for second, each in enumerate(failures)]
    assert [second - after_s - 1 for second, has_changed in enumerate(changes) if has_changed] == [after_s, 40]
    assert [(each.summary, bool(each.resolved_at)) for each in told] == [("it fails", False), ("it fails", True)]
    assert health.problems() == []


def test_a_successor_ends_the_problems_that_a_killed_replica_of_its_name_left_open():
    def beat(name, kind):
        return Heartbeat(replica=name, at=NOW, problems=[Problem(kind=kind, replica=name, summary="", started_at=NOW)])

    settings, told = load_settings(replica_id="gatehouse", stall_timeout_s=10**6), Queue()
    replicas = Mock(running=lambda _: [beat("gatehouse", "behind"), beat("another", "stalled")])
    health = Health(settings, Progress(settings), replicas, Mock())
    health.listeners.append(told.put)
    health.start({})
    ended = told.get(timeout=30)
    health.close()
    assert (ended.kind, ended.started_at, ended.resolved_at > NOW, told.empty()) == ("behind", NOW, True, True)
