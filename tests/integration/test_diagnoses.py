"""Causes of `misaligned` incidents, on their way to whoever is on call."""

import time
from datetime import timedelta
from itertools import count, product
from types import SimpleNamespace

import numpy as np
import pytest

from harness import eventually
from mirroring import FAULT, REPAIR, MirroredRig
from samples import belt_pairs
from scores import NOW, observation
from wood_monitor import packed_embeddings
from wood_monitor.alerts import diagnoser as diagnosing
from wood_monitor.alerts.history import open_incidents, recovering_incidents
from wood_monitor.alerts.samples import JudgedFrame
from wood_monitor.messages import Position, Scores
from wood_monitor.sources.threshold import Threshold

BEHIND = "notes run one record behind"


class Cameras(MirroredRig):
    """Each has an open incident, since its notes run one record behind."""

    def __init__(self, client, prefix, names):
        super().__init__(client, prefix=prefix)
        self._client, self._names, self._age_s = client, names, 0
        self.judge(FAULT)

    def judge(self, scores):
        for source, score in product(self._names, scores):
            self.send(source=source, scores=Scores("misaligned", score))
        self.mirror()

    def embed(self, offsets, lag=1, start=0):
        images = np.random.default_rng(0).standard_normal((49, 768), np.float32)
        embeddings, frames = packed_embeddings.pack(images, np.roll(images, lag, 0)), []
        for source, offset in product(self._names, offsets):
            frame = observation(9, start + offset, source=source, frame=Position(topic="t", partition=0, offset=offset))
            verdict = frame.verdict(frame.scores, Threshold(1, "rolling"))
            frames.append(JudgedFrame(verdict, embeddings[offset], False, frame.time))
        self.mirror(frames)

    def published(self):
        alerts = self.publish()
        self.shown_at(self._age_s)
        return summaries(alerts)

    def shown_at(self, age_s):
        incidents, self._age_s = open_incidents(self._client, self.settings), age_s
        now = NOW + timedelta(days=1, seconds=age_s)  # The cameras' clocks are a day behind.
        self.diagnoser.retry(incidents, recovering_incidents(self.sources.values()), now)
        return summaries(open_incidents(self._client, self.settings))


def summaries(alerts):
    return [alert.diagnosis and alert.diagnosis.summary for alert in alerts]


@pytest.fixture
def cameras(client, prefix):
    return lambda *sources: Cameras(client, prefix, sources)


def test_a_cause_that_a_backlog_hid_is_found_later_and_pages_nobody_twice(cameras):
    line = cameras("cam")
    line.embed(range(0, 48, 3))
    assert (line.published(), line.shown_at(20)) == ([None], [None])
    line.embed(range(48))
    assert (line.shown_at(50), line.shown_at(70), line.published()) == ([None], [BEHIND], [])
    line.judge(REPAIR)
    assert line.published() == [BEHIND]


def test_a_cause_stands_while_its_incident_recovers_and_gives_way_when_another_fault_follows(cameras):
    line = cameras("cam")
    line.embed(range(48))
    assert line.published() == [BEHIND]
    line.embed(range(48), lag=0, start=48)
    line.judge([0.0] * 60)
    assert line.shown_at(60) == [BEHIND]
    line.embed(range(48), lag=20, start=96)
    line.judge([9.0] * 48)
    assert line.shown_at(300) == [None]
    line.embed(range(48), lag=-2, start=144)
    assert (line.shown_at(340), line.published()) == (["notes run 2 records ahead"], [])


def test_a_crowd_of_incidents_is_published_at_once_and_diagnosed_as_time_allows(cameras, monkeypatch):
    ticks, line = count(step=diagnosing.ALLOWED_S / 2), cameras("a", "b", "c")
    monkeypatch.setattr(diagnosing, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    line.embed(range(48))
    assert line.published() == [BEHIND, BEHIND, None]
    assert line.shown_at(20).count(BEHIND) == 2
    ticks = count(2 * diagnosing.PERIOD_S)
    assert line.shown_at(25) == [BEHIND] * 3


def test_two_replicas_together_find_a_lag_and_a_swap(line):
    """The small backbone finds no fixed view in these seeds' pictures, so their scores decide."""
    (left, late, right), start = (belt_pairs(121, seed) for seed in (20, 21, 22)), time.time() - 130
    for step in range(1, 121):
        at = {"timestamp_ms": round(1000 * (start + step))}
        line.pairs(f"late-{step}", [(late[step][0], late[step - 1][1])], "late", **at)
        line.pairs(f"left-{step}", [(left[step][0], right[step][1])], "left", **at)
        line.pairs(f"right-{step}", [right[step]], "right", **at)
    daemon, _ = line.start(), line.start()
    assert {each["source"] for each in line.read("alerts", 2)} == {"late", "left"}
    eventually(lambda: all(words in daemon.get("/")[1] for words in (BEHIND, "notes fit right")))


def test_the_daemon_finds_the_cause_of_an_alert_that_fired_on_too_few_pairs(line):
    daemon, pairs = line.start(alert_limit=3), belt_pairs(60, seed=21)
    late = [(image, text) for (image, _), (_, text) in zip(pairs[1:], pairs, strict=False)]
    line.pairs("first", late[:7])
    assert line.read("alerts", 1)[0]["diagnosis"]["cause"] == "wrong_note"
    line.pairs("then", late[7:])
    assert eventually(lambda: daemon.events("incident_diagnosed"))[0]["summary"] == BEHIND
    assert (BEHIND in daemon.get("/")[1], len(line.read("alerts"))) == (True, 1)
