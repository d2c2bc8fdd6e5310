"""Incidents that no score shows, and incidents that outlive Redis's data."""

import json
import time
from datetime import timedelta

import pytest

from harness import eventually
from samples import belt_pairs, yard_pairs
from scores import NOW, delivered, observed, outbox_of
from wood_monitor.alerts.recovery import IncidentRecovery
from wood_monitor.kafka.producer import TransactionalProducer
from wood_monitor.settings import load_settings
from wood_monitor.sources.liveness import Liveness
from wood_monitor.sources.verdict import Observation

DAY_S = 86_400


def pictures(digests):
    return [Observation(str(digest), 0.0, "noisy", f"picture {digest}") for digest in digests]


def changes(states):
    return [(alert.source, alert.reason, alert.state) for alert in delivered(states)]


@pytest.fixture
def liveness(client, prefix):
    return Liveness(client, load_settings(prefix=prefix), "m")


def test_a_frozen_camera_fires_at_its_fiftieth_repeat_and_five_notes_a_picture_never_do(new_states):
    states = new_states()
    for number in range(600):
        states.record(str(number), {"captioned": pictures([number // 5])}, NOW)
        if number <= 50:
            assert changes(states) == []
            states.record(str(number), {"stuck": pictures([0])}, NOW)
        if number == 50:
            assert changes(states) == [("stuck", "frozen", "firing")]
    states.record("moving", {"stuck": pictures(range(1, 9))}, NOW)
    assert changes(states) == [("stuck", "frozen", "resolved")]


@pytest.mark.parametrize("status", ["unpaired", "rejected"])
def test_a_run_of_unscored_frames_is_an_incident_of_its_own(new_states, status):
    states, unscored = new_states(), [Observation("lost", None, status)]
    states.record("rare", {"cam": (unscored + observed([0.0] * 9)) * 100}, NOW)
    states.record("high", {"cam": observed([9.0] * 60)}, NOW)
    states.record("run", {"cam": unscored * 60}, NOW)
    high, run = delivered(states)
    assert (high.reason, run.reason, run.flagged, run.example_ids[0]) == ("noisy", status, 59, "lost")
    states.record("clean", {"cam": observed([0.0] * 400)}, NOW)
    assert changes(states) == [("cam", "noisy", "resolved"), ("cam", status, "resolved")]


def test_a_source_is_silent_only_once_every_partition_has_been_read_past_the_limit(new_states, liveness):
    def after(last_seen, watermarks):
        liveness.note_last_seen(last_seen, watermarks)
        liveness.sweep([0, 1])
        return delivered(new_states())

    assert after({"cam": 1000.5, "steady": 1000}, {0: 9000}) == []
    assert after({"steady": 1600}, {1: 1600}) == []
    (firing,) = after({}, {1: 1601})
    assert (firing.source, firing.reason, firing.started_at.timestamp()) == ("cam", "silent", 1000.5)
    assert after({"cam": 1000.5}, {1: 1700}) == []  # Another replica reads the same frame again.
    (resolved,) = after({"cam": 1800}, {1: 1800})
    assert resolved == firing.resolved(resolved.resolved_at)
    assert resolved.resolved_at.timestamp() == 1800


def test_a_source_that_never_returns_is_resolved_and_forgotten(new_states, liveness, client, prefix):
    for last_seen, watermark in [({"retired": 0}, 700), ({}, 29 * DAY_S), ({}, 31 * DAY_S)]:
        liveness.note_last_seen(last_seen, {0: watermark})
        liveness.sweep([0])
    assert changes(new_states()) == [("retired", "silent", "firing"), ("retired", "silent", "resolved")]
    assert sorted(client.keys(f"{prefix}:*")) == [f"{prefix}:v1:{name}".encode() for name in ("clocks", "past")]
    assert client.ttl(f"{prefix}:v1:past") > 0


def test_incidents_that_an_older_snapshot_lacks_are_taken_up_or_ended(line, new_states, liveness, client):
    settings, states = load_settings(kafka=line.stack.kafka_address, prefix=line.prefix), new_states()
    recovery, publisher = IncidentRecovery(client, settings, states, liveness), TransactionalProducer(settings)

    def until_whole():
        eventually(lambda: recovery.reopen_lost_incidents() or client.hexists(f"{line.prefix}:v1:continuity", "whole"))

    until_whole()
    states.record("0", {"twice": observed([9.0] * 60)}, NOW - timedelta(hours=1))
    outbox_of(states).deliver_to_kafka(publisher.commit, diagnose=list)
    liveness.note_last_seen({"live": 0}, {0: 0})
    snapshot = {name: client.dump(name) for name in client.keys(f"{line.prefix}:*")}
    recovery.reopen_lost_incidents()
    states.record("1", {"twice": observed([0.0] * 400)}, NOW)
    states.record("a", dict.fromkeys(["lasting", "again", "over", "twice"], observed([9.0] * 60)), NOW)
    states.record("b", {"over": observed([0.0] * 400)}, NOW)
    outbox_of(states).deliver_to_kafka(publisher.commit, diagnose=list)
    publisher.close()
    last_ids = {alert["source"]: alert["incident_id"] for alert in line.read("alerts", 7)}
    foreign = line.read("alerts")[0] | {"incident_id": "another monitor's", "source": "over"}
    line.producer.send(f"{line.prefix}.alerts", json.dumps(foreign).encode(), headers=[("monitor", b"other")]).get()

    client.delete(*client.keys(f"{line.prefix}:*"))
    for name, dump in snapshot.items():
        client.restore(name, 0, dump)
    states.record("c", {"again": observed([9.0] * 60)}, NOW + timedelta(hours=1))
    until_whole()
    liveness.note_last_seen({}, {0: 1000})
    liveness.sweep([0])

    def published():
        return sorted((a.source, a.state, a.incident_id == last_ids[a.source]) for a in delivered(states))

    assert published() == [("again", "firing", False), ("again", "resolved", True), ("twice", "resolved", False)]
    states.record("d", dict.fromkeys(last_ids, observed([0.0] * 400)), NOW)
    assert published() == [("again", "resolved", False), ("lasting", "resolved", True), ("twice", "resolved", True)]


def test_each_kind_of_incident_fires_and_resolves_although_redis_is_emptied_between(line, client):
    def alerts(state):
        found = [alert for alert in line.read("alerts") if alert["state"] == state]
        return {(a["source"], a["reason"]): a["incident_id"] for a in found}

    normal, hour_ago = belt_pairs(40, seed=8), {"timestamp_ms": round(1000 * (time.time() - 3600))}
    line.pairs("last", normal[:1], "quiet", **hour_ago)
    faults = {"stuck": normal[:1] * 20, "turned": yard_pairs(20, seed=8), "garbled": [(b"?", "note")] * 20}
    for source, pairs in faults.items():
        line.pairs(source, pairs, source)
    for number in range(20):
        line.frame(f"nameless-{number}", b'{"source": "cut sh', "", **hour_ago)
        line.frame(f"alone-{number}", normal[number][0], "mute")
    daemon = line.start(alert_limit=5, alert_slack=0.5, frozen_after_frames=10, batch_size=4)
    line.verdicts(101)  # Frames that were counted after Redis is emptied would raise an incident anew.
    line.read("alerts", 5)
    firing = alerts("firing")
    reasons = {"quiet": "silent", "stuck": "frozen", "turned": "new_domain", "garbled": "rejected", "mute": "unpaired"}
    assert set(firing) == set(reasons.items())

    client.flushall()
    eventually(lambda: daemon.events("incidents_recalled")[-1]["count"] == 5)
    for source in reasons:
        line.pairs(f"{source}-again", normal, source)
    line.read("alerts", 10)
    assert alerts("resolved") == firing
