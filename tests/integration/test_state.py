"""Stored sources: those of earlier formats, damaged ones, and those that only Redis still has."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import zstandard

from filming import CameraRig, film
from harness import PARTITIONS, eventually
from scores import Rig
from wood_monitor.alerts.migration import recall
from wood_monitor.kafka.observation_log import partition_of
from wood_monitor.settings import load_settings
from wood_monitor.sources.threshold import STEP_SCORES

OLD_VIEW = Path(__file__).parents[1] / "data/format-4/redis-view"


@pytest.fixture
def migrate(client, prefix):
    return lambda: recall(client, load_settings(prefix=prefix), lambda _: True, is_first=True)


def old_view():
    return {file.name.replace("-", ":"): file.read_bytes() for file in OLD_VIEW.iterdir()}


def test_format_1_state_carries_on_even_under_another_model(migrate, client, prefix):
    window = struct.pack("<500f", *np.linspace(0.4, 0.6, 500))
    client.hset(f"{prefix}:v1:drift:next:cam", mapping={"offset": "0.25", "size": "500", "window": window})
    suspicion = {
        "incident_id": "kept",
        "started_at": "2025-12-31T23:00:00Z",
        "fired_at": "2025-12-31T23:01:00Z",
        "excess": 0.1,
        "frames": 900,
        "flagged": 500,
        "reasons": {"misaligned": 500},
        "example_ids": ["a"],
    }
    client.set(f"{prefix}:v1:source:cam", json.dumps({"suspicion": suspicion, "counted_batches": ["old"]}))
    rig, recalled = Rig(), migrate()
    rig.sources.update(recalled.sources)
    rig.sources.use_model("next", {})
    first, *_, last = rig.score([0.5] * (STEP_SCORES + 1))
    assert (first.threshold, first.calibration) == (pytest.approx(1.643 + 0.25, abs=0.01), "rolling")
    (alert,) = rig.alerts
    assert (alert.incident_id, alert.state, alert.reason, alert.frames) == ("kept", "resolved", "misaligned", 901)
    # The window's median of 0.5, less the reference's accepted median of -0.063.
    assert last.threshold == pytest.approx(1.643 + 0.563, abs=0.01)
    recalled.clean_up(client)
    assert client.keys(f"{prefix}:*") == []


def test_a_format_1_view_and_its_incident_carry_on(migrate, client, prefix):
    client.hset(f"{prefix}:v1:view:1:cam", mapping=old_view())
    rig = CameraRig()
    rig.sources.update(migrate().sources)
    rig.seconds["cam"] = 60
    rig.play(film(11) + film(7, pan=0.2))
    assert rig.story() == [("resolved", "covered"), ("firing", "moved")]
    assert rig.alerts[0].incident_id == json.loads(old_view()["incidents"])["open"][0]["incident_id"]


def test_damaged_format_1_keys_keep_no_other_source_from_the_migration(migrate, client, prefix):
    start = f"{prefix}:v1:"
    for number, damage in enumerate([b"{", b"[1]", b'{"open": [{}]}', b""]):
        for field in ("incidents", "state", "key:2d5eac77"):
            client.hset(f"{start}view:1:{field} {number}", mapping=old_view() | {field: damage})
        client.set(f"{start}source:record {number}", damage)
        client.set(f"{start}state:no hash {number}", damage)
        for queue in ("outbox", "letters", "past", "webhook"):
            client.rpush(start + queue, damage)
    client.hset(f"{start}view:1:cam", mapping=old_view())
    recalled = migrate()
    assert [each.diagnosis.cause for each in recalled.sources["cam"].open_incidents] == ["covered"]
    assert (recalled.alerts, recalled.letters) == ([], [])


def test_a_damaged_source_in_the_state_topic_harms_no_other(site):
    line, daemon = site.line, site.line.start()
    site.judge(10, a="normal", b="covered", c="normal")
    firing = site.incidents("firing", 1)
    assert daemon.stop() == 0
    for name, value in {"a": zstandard.compress(b"{"), "c": b"not even compressed"}.items():
        key, partition = json.dumps(["source", name, "state"]).encode(), partition_of(name, PARTITIONS["frames"])
        line.producer.send(f"{line.prefix}.state", value, key, partition=partition).get()

    line.start().wait_until_ready()
    site.judge(15, a="normal", b="normal", c="normal")
    assert site.incidents("resolved", 1) == site.incidents("firing", 1) == firing


def test_deleted_internal_topics_are_made_again_from_redis_whose_damaged_source_harms_no_other(
    site, client, monitor, fleet
):
    line, daemon = site.line, site.line.start()
    site.judge(50, c="normal")
    site.judge(10, a="normal", b="turned", c="covered")
    firing = site.incidents("firing", 2)
    assert monitor("silence", "b", "--for", "1h").status == 0
    assert daemon.stop() == 0
    client.hset(f"{line.prefix}:v1:state:a", "state", "{")
    assert {name: each["state"] for name, each in fleet()["sources"].items()} == dict.fromkeys("bc", "incident")
    for role in ("observations", "state"):
        line.delete(role)

    line.start().wait_until_ready()
    verdicts = site.judge(15, a="normal", b="normal", c="normal")
    assert {(each["view"], each["reason"] == "noisy") for own in verdicts.values() for each in own} == {
        ("ready", False)
    }
    assert site.incidents("resolved", 2) == site.incidents("firing", 2) == firing
    eventually(lambda: [each["reasons"] for each in fleet()["sources"].values()] == [[]] * 3)
    assert (bool(fleet()["sources"]["b"]["silence"]), len(line.read("alerts"))) == (True, 4)
