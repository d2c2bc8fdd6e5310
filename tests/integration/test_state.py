"""What Redis keeps, and for whom."""

import json
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from scores import EXACT_QUANTILES, NOW, delivered, normal, observed, outbox_of
from wood_monitor.alerts.losses import Losses
from wood_monitor.settings import load_settings
from wood_monitor.sources.threshold import STEP_SCORES
from wood_monitor.stream.join_state import JoinState
from wood_monitor.stream.offsets import Checkpoint

REFERENCE_THRESHOLD = pytest.approx(np.quantile(EXACT_QUANTILES, 0.95))


def test_a_threshold_belongs_to_one_model_and_source_and_falls_back_when_redis_is_emptied(new_states, client):
    new_states().record("a", {"cam": observed(normal(2000) - 1)}, NOW)
    learned, other_source = new_states().thresholds(["cam", "other"]).values()
    assert learned == (pytest.approx(0.69, abs=0.1), "rolling")
    assert other_source == new_states(model="next").thresholds(["cam"])["cam"] == (REFERENCE_THRESHOLD, "reference")
    client.flushall()
    assert new_states().thresholds(["cam"])["cam"] == (REFERENCE_THRESHOLD, "reference")


def test_racing_writers_lose_no_batch_and_count_a_repeated_one_once(new_states):
    states = new_states()

    def write(number):
        states.record(str(number // 2), {"cam": observed([9.0] * 10)}, NOW)

    with ThreadPoolExecutor(2) as pool:
        for start in range(0, 200, 20):  # So that no writer falls further behind than batches are remembered.
            list(pool.map(write, range(start, start + 20)))
    states.record("clean", {"cam": observed([0.0] * 400)}, NOW)
    assert [(alert.state, alert.flagged) for alert in delivered(states)] == [("firing", 59), ("resolved", 1000)]


def test_an_alert_stays_in_the_outbox_until_it_is_published(new_states):
    def refuse(_):
        raise ConnectionError

    new_states().record("a", {"cam": observed([9.0] * 60)}, NOW)
    with pytest.raises(ConnectionError):
        outbox_of(new_states()).deliver_to_kafka(refuse, diagnose=list)
    assert [alert.state for alert in delivered(new_states())] == ["firing"]
    assert delivered(new_states()) == []


def test_state_expires_unless_its_incident_is_open(new_states, client, prefix):
    new_states().record("a", {"calm": observed([0.0]), "broken": observed([9.0] * 60)}, NOW)
    assert client.ttl(f"{prefix}:v1:source:calm") > 0
    assert client.ttl(f"{prefix}:v1:drift:m:calm") > 0
    assert client.ttl(f"{prefix}:v1:source:broken") == -1


def test_format_1_state_carries_on_even_under_another_model(new_states, client, prefix):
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
    states = new_states(model="next")
    assert states.thresholds(["cam"])["cam"] == (pytest.approx(1.643 + 0.25, abs=0.01), "rolling")
    states.record("new", {"cam": observed([0.5] * STEP_SCORES)}, NOW)
    (alert,) = delivered(states)
    assert (alert.incident_id, alert.state, alert.reason, alert.frames) == ("kept", "resolved", "misaligned", 901)
    # The window's median of 0.5, less the reference's accepted median of -0.063.
    assert states.thresholds(["cam"])["cam"].value == pytest.approx(1.643 + 0.563, abs=0.01)


def test_an_alert_whose_reason_the_first_release_would_crash_on_stays_out_of_its_keys(
    new_states, client, prefix, monkeypatch
):
    monkeypatch.setattr("wood_monitor.stored_alerts.FIRST_RELEASE_REASONS", ["misaligned"])
    states = new_states()
    states.record("a", {"cam": observed([9.0] * 60 + [0.0] * 400)}, NOW)
    assert client.llen(f"{prefix}:v1:outbox") == 0
    _, resolved = delivered(states)
    assert (client.llen(f"{prefix}:v1:past"), delivered(states)) == (0, [])
    assert outbox_of(states).published_resolved() == [resolved]


def test_one_gap_that_is_met_from_several_offsets_is_one_incident_with_the_highest_count(new_states, client, prefix):
    settings, alerts = load_settings(prefix=prefix), []
    for position in (80, 50, 50, 90):
        (loss,) = JoinState({0: Checkpoint(position, "")}, (), settings).expired({0: 100})
        Losses(client, settings).announce(loss, "m", NOW)
        alerts += delivered(new_states())
    assert [(alert.frames, alert.diagnosis.summary.split()[2]) for alert in alerts] == [(20, "20"), (50, "50")]
    assert len({alert.incident_id for alert in alerts}) == 1
