"""A busy replica: several processes, and many frames counted at once."""

import time

import psutil
import redis
from prometheus_client.parser import text_string_to_metric_families

from harness import eventually
from samples import belt_pairs, thumbnails
from wood_monitor.settings import load_settings
from wood_monitor.sources.trends import FRAMES, Trends

PAIRS = thumbnails(belt_pairs(30, seed=0), 96)


def verdicts_by_helper(daemon):
    (family,) = (
        each for each in text_string_to_metric_families(daemon.get("/metrics")[1]) if each.name == "wood_verdicts"
    )
    return {each.labels.get("helper") for each in family.samples if each.value}


def latest_helper(daemon, starts):
    eventually(lambda: len(daemon.events("started")) == 1 + starts)
    eventually(
        lambda: (
            [each for each in daemon.events() if each["event"] in ("started", "ready") and "helper" in each][-1][
                "event"
            ]
            == "ready"
        )
    )
    return psutil.Process(daemon.events("helper_started")[-1]["pid"])


def from_many_sources(line, name):
    """So that every process owns some."""
    return [line.pairs(f"{name}-{number}", [pair], f"camera-{number}")[0] for number, pair in enumerate(PAIRS)]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_helper_shares_the_work_and_loses_no_frame_if_it_dies(line):
    daemon = line.start(processes=2, replica_id="one", session_timeout_s=4)
    helper = latest_helper(daemon, starts=1)
    ids = from_many_sources(line, "shared")
    eventually(lambda: verdicts_by_helper(daemon) == {None, "1"})

    ids += from_many_sources(line, "orphaned")
    helper.kill()
    assert sorted(line.verdicts(60)) == sorted(ids)
    helper = latest_helper(daemon, starts=2)
    assert (daemon.get("/healthz")[0], [each["status"] for each in daemon.events("helper_ended")]) == (200, [-9])
    assert (daemon.stop(), len(daemon.events("stopped")), has_ended(helper)) == (0, 2, True)


def test_a_helper_stops_once_the_first_process_is_killed(line):
    daemon = line.start(processes=2)
    helper = latest_helper(daemon, starts=1)
    daemon.child.process.kill()
    eventually(lambda: has_ended(helper))
    assert [each["helper"] for each in daemon.events("stopped")] == [1]


def test_a_backlog_from_many_sources_is_counted_whole_and_raises_its_incident(line):
    sources = [f"camera-{number}" for number in range(4)]
    for number, pair in enumerate(PAIRS * 2):
        for source in sources:
            image = b"no picture" if source == "camera-3" else pair[0]
            line.pairs(f"{source}-{number}", [(image, pair[1])], source)
    line.start()
    line.verdicts(240)
    trends = Trends(redis.Redis.from_url(line.stack.redis_url), load_settings(prefix=line.prefix))
    eventually(lambda: [each.minutes[:, FRAMES].sum() for each in trends.read(sources, 1, time.time())] == [60] * 4)
    (alert,) = (each for each in line.read("alerts", 1) if each["reason"] == "rejected")
    assert (alert["source"], alert["frames"]) == ("camera-3", 59)
