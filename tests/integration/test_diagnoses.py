"""Causes of `misaligned` incidents, on their way to whoever is on call."""

from datetime import timedelta
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from harness import eventually
from samples import belt_pairs
from scores import NOW, outbox_of
from wood_monitor import packed_embeddings
from wood_monitor.alerts import diagnoser as diagnosing
from wood_monitor.alerts.incidents import open_incidents
from wood_monitor.alerts.samples import EmbeddedVerdict, Examples
from wood_monitor.messages import Position, Scores
from wood_monitor.settings import load_settings
from wood_monitor.sources.threshold import Threshold
from wood_monitor.sources.verdict import Observation, Subject

BEHIND = "notes run one record behind"


class Cameras:
    """Each has an open incident, since its notes run one record behind."""

    def __init__(self, client, settings, states, sources):
        self.client, self.settings, self.states, self.sources = client, settings, states, sources
        self.diagnoser = diagnosing.Diagnoser(client, settings)
        states.record("a", {source: [Observation("id", 9.0, "misaligned")] * 60 for source in sources}, NOW)

    def score(self, offsets, lag=1, start=0):
        images = np.random.default_rng(0).standard_normal((49, 768), np.float32)
        embeddings, writes = packed_embeddings.pack(images, np.roll(images, lag, 0)), self.client.pipeline()
        for source in self.sources:
            for offset in offsets:
                subject = Subject(str(offset), source, "m", Position(topic="t", partition=0, offset=offset))
                verdict = subject.scored(Scores("misaligned", 9, 0, 0, 0), Threshold(1, "rolling"))
                Examples(self.client, self.settings).add(
                    writes, [EmbeddedVerdict(verdict, start + offset, embeddings[offset])], False, 999
                )
        writes.execute()

    def published(self):
        alerts = []
        outbox_of(self.states).deliver_to_kafka(alerts.extend, self.diagnoser.diagnosed)
        return summaries(alerts)

    def shown_at(self, age_s):
        self.diagnoser.retry(open_incidents(self.client, self.settings), "m", NOW + timedelta(seconds=age_s))
        return summaries(open_incidents(self.client, self.settings))


def summaries(alerts):
    return [alert.diagnosis and alert.diagnosis.summary for alert in alerts]


@pytest.fixture
def cameras(client, prefix, new_states):
    return lambda *sources: Cameras(client, load_settings(prefix=prefix), new_states(), sources)


def test_a_cause_that_a_backlog_hid_is_found_later_and_pages_nobody_twice(cameras):
    line = cameras("cam")
    line.score(range(0, 48, 3))
    assert (line.published(), line.shown_at(20)) == ([None], [None])
    line.score(range(48))
    assert (line.shown_at(50), line.shown_at(70), line.published()) == ([None], [BEHIND], [])
    line.states.record("b", {"cam": [Observation("id", 0.0, "noisy")] * 400}, NOW)
    assert line.published() == [BEHIND]


def test_a_cause_stands_while_its_incident_recovers_and_gives_way_when_another_fault_follows(cameras):
    line = cameras("cam")
    line.score(range(48))
    assert line.published() == [BEHIND]
    line.score(range(48), lag=0, start=48)
    line.states.record("mended", {"cam": [Observation("id", 0.0, "misaligned")] * 60}, NOW)
    assert line.shown_at(60) == [BEHIND]
    line.score(range(48), lag=20, start=96)
    line.states.record("random", {"cam": [Observation("id", 9.0, "misaligned")] * 48}, NOW)
    assert line.shown_at(300) == [None]
    line.score(range(48), lag=-2, start=144)
    assert (line.shown_at(340), line.published()) == (["notes run 2 records ahead"], [])


def test_a_crowd_of_incidents_is_published_at_once_and_diagnosed_as_time_allows(cameras, monkeypatch):
    ticks, line = count(step=diagnosing.ALLOWED_S / 2), cameras("a", "b", "c")
    monkeypatch.setattr(diagnosing, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    line.score(range(48))
    assert line.published() == [BEHIND, BEHIND, None]
    assert line.shown_at(20).count(BEHIND) == 2
    ticks = count(2 * diagnosing.PERIOD_S)
    assert line.shown_at(25) == [BEHIND] * 3


@pytest.mark.long
def test_two_replicas_together_find_a_lag_and_a_swap(line):
    daemons = [line.start(alert_limit=15) for _ in range(2)]
    for daemon in daemons:
        eventually(lambda own=daemon: 0 < len([{"partitions": []}, *own.events("ready")][-1]["partitions"]) < 3)
    late, left, right = (belt_pairs(90, seed) for seed in (20, 21, 22))
    for step in range(1, 90):
        line.pairs(f"late-{step}", [(late[step][0], late[step - 1][1])], "late")
        line.pairs(f"left-{step}", [(left[step][0], right[step][1])], "left")
        line.pairs(f"right-{step}", [right[step]], "right")
        line.verdicts(3 * step)  # A backlog would leave the cause to a later try.
        if len(line.read("alerts")) == 2:
            break
    alerts = {alert["source"]: alert for alert in line.read("alerts", 2)}
    unused = dict.fromkeys(["other_source", "direction", "region"])
    assert alerts["late"]["diagnosis"] == {"cause": "lag", "summary": BEHIND, "lag": 1, **unused}
    assert alerts["left"]["diagnosis"]["summary"] == "left's notes fit right"
    assert eventually(lambda: BEHIND in daemons[0].get("/")[1])


def test_the_daemon_finds_a_cause_that_came_after_the_alert(line):
    daemon, pairs = line.start(alert_limit=3), belt_pairs(60, seed=20)
    late = [(image, text) for (image, _), (_, text) in zip(pairs[1:], pairs, strict=False)]
    line.pairs("first", late[:11])
    assert line.read("alerts", 1)[0]["diagnosis"] is None
    line.pairs("then", late[11:])
    assert eventually(lambda: daemon.events("incident_diagnosed"))[0]["summary"] == BEHIND
    assert (BEHIND in daemon.get("/")[1], len(line.read("alerts"))) == (True, 1)
