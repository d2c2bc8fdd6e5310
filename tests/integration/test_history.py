"""What is noted in Redis for the console and the diagnoses."""

import json
import struct
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from harness import eventually
from samples import belt_pairs, yard_pairs
from scores import EXACT_QUANTILES, NOW, delivered, observed
from wood_monitor.alerts.incident_pictures import IncidentPictures
from wood_monitor.alerts.incidents import open_incidents
from wood_monitor.alerts.journal import Journal
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.alerts.rebaselines import Rebaselines
from wood_monitor.alerts.samples import EmbeddedVerdict, Examples
from wood_monitor.commands.budget import replay
from wood_monitor.commands.printing import print_budget, print_fleet
from wood_monitor.commands.status import read_fleet
from wood_monitor.messages import Position, Scores
from wood_monitor.settings import load_settings
from wood_monitor.sources.liveness import Liveness
from wood_monitor.sources.store import recovering_incidents
from wood_monitor.sources.threshold import Threshold
from wood_monitor.sources.trends import BINS, Trends
from wood_monitor.sources.verdict import Observation, Subject

HOUR = 500_000 * 3600


@pytest.fixture
def settings(prefix):
    return load_settings(prefix=prefix)


def verdict(score, threshold=1.0, offset=0):
    subject = Subject(f"id-{offset}", "cam", "m", Position(topic="t", partition=0, offset=offset))
    return (
        subject.unpaired()
        if score is None
        else subject.scored(Scores("noisy", score, 0, 0, 0), Threshold(threshold, "rolling"))
    )


def count(client, settings, verdicts, now):
    writes, trends = client.pipeline(), Trends(client, settings)
    trends.note_sources(writes, ["cam"], now)
    trends.add(writes, "cam", verdicts, now)
    writes.execute()


def test_a_trend_adds_up_minutes_across_the_turn_of_an_hour(client, settings):
    count(client, settings, [verdict(-3.5), verdict(1.0), verdict(None)], HOUR - 60)
    count(client, settings, [verdict(1.01)], HOUR - 1)
    count(client, settings, [verdict(99, threshold=2.5)], HOUR + 60)
    (trend,) = Trends(client, settings).read(["cam"], 1, HOUR + 120)
    assert (trend.start, len(trend.minutes)) == (HOUR + 180 - 3600, 60)
    assert trend.mean_scores()[-4:] == pytest.approx([-1.49 / 3, np.nan, 99, np.nan], nan_ok=True)
    assert (np.flatnonzero(trend.histogram) - BINS // 2).tolist() == [-5, -1, 0, 15]
    (source,) = read_fleet(client, settings, HOUR + 120).sources
    assert (source.state, source.frames_per_minute, source.flag_rate, source.threshold) == ("ok", 5 / 3, 0.5, 2.5)
    assert read_fleet(client, settings, HOUR + 900).sources[0].state == "idle"


def test_only_a_calm_sources_pairs_become_normal_examples_and_all_is_bounded(client, settings):
    examples, writes = Examples(client, settings), client.pipeline()
    for offset in range(200):
        pair = EmbeddedVerdict(verdict(9 * (offset % 2), offset=offset), HOUR - offset, bytes(512))
        examples.add(writes, [pair], offset < 150, HOUR)
    writes.execute()
    assert [each.frame.offset for each, _ in examples.normal("cam", "m")] == list(range(148, 20, -2))
    assert [each.frame.offset for each in examples.flagged("cam")] == list(range(199, 0, -2))
    assert examples.recent_embeddings(["cam"], "m")["cam"].times.tolist() == list(range(HOUR - 47, HOUR + 1))


def test_an_incident_moves_from_the_open_to_the_past_ones(client, settings, new_states):
    states, liveness = new_states(), Liveness(client, settings, "m")
    liveness.note_last_seen({"quiet": 1000}, {0: 9000})
    liveness.sweep([0])
    states.record("a", {"cam": observed([9.0] * 60)}, NOW)
    delivered(states)
    states.record("b", {"cam": observed([9.0] * 5)}, NOW)
    found = [(each.source, each.frames, each.model_version) for each in open_incidents(client, settings)]
    assert found == [("cam", 65, "m"), ("quiet", 0, "m")]
    states.record("c", {"cam": observed([0.0] * 400)}, NOW + timedelta(hours=1))
    assert Outbox(client, settings).published_resolved() == []
    assert delivered(states) == Outbox(client, settings).published_resolved() != []
    assert [each.source for each in open_incidents(client, settings)] == ["quiet"]
    assert client.smembers(f"{settings.prefix}:v1:troubled") == set()


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (Observation("id", 9.0, "noisy"), "flagged"),
        (Observation("id", None, "unpaired"), "had no report"),
        (Observation("id", None, "rejected"), "could not be read"),
        (Observation("id", 0.0, "noisy", "the same picture"), "repeated the picture"),
    ],
)
def test_an_incident_says_what_its_frames_were(client, settings, new_states, frame, words):
    new_states().record("a", {"cam": [frame] * 200}, NOW)
    (incident,) = open_incidents(client, settings)
    assert incident.evidence() == f"{incident.frames} of {incident.frames} frames {words}"


def test_a_fault_in_a_quarter_of_the_frames_is_not_called_recovering(client, settings, new_states):
    states, faulty = new_states(), np.random.default_rng(0).random(300) < 0.25
    states.record("a", {"cam": observed([9.0] * 60)}, NOW)
    for number, is_faulty in enumerate(faulty):
        states.record(str(number), {"cam": observed([9.0 * is_faulty])}, NOW)
        assert not recovering_incidents(client, settings)
    states.record("b", {"cam": observed([0.0] * 60)}, NOW)
    assert len(recovering_incidents(client, settings)) == 1


def test_budget_and_status_give_the_same_share(client, settings, capsys):
    verdicts = [verdict(score) for score in (9.0, -5.0, -5.0, -5.0, None)]
    count(client, settings, verdicts, HOUR)
    print_fleet(read_fleet(client, settings, HOUR))
    print_budget(replay([(HOUR, each) for each in verdicts], [], {"now": settings}, lambda _: EXACT_QUANTILES), ["now"])
    assert capsys.readouterr().out.count("25.0%") == 2


def test_format_1_decisions_and_pictures_are_read(client, settings, prefix):
    frame = {"topic": "t", "partition": 1, "offset": 2}
    example = json.dumps({"id": "a", "at": 5.0, "reason": None, "frame": frame, "report": None, "time": 4.0})
    client.set(f"{prefix}:v1:latest:cam", example)
    client.hset(f"{prefix}:v1:pictures:one", "before", example)
    client.zadd(f"{prefix}:v1:models", {"old": 1, "new": 2})
    client.lpush(f"{prefix}:v1:journal:cam", '{"at":"2026-01-01T00:00:00Z","what":"Retired","why":"sold"}')
    learned = {"view": {}, "threshold": {"offset": "MS41"}, "normal_examples": ["AAEC"]}
    client.set(f"{prefix}:v1:undo:cam", json.dumps({"rebaselines": [], "model_version": "new", **learned}))
    examples, rebaselines = Examples(client, settings), Rebaselines(client, settings)
    (pictures,) = IncidentPictures(client, settings).of([SimpleNamespace(incident_id="one")])
    assert (examples.models(), examples.latest(["cam"]), pictures.before.time) == (["new", "old"], [pictures.before], 4)
    assert [(each.what, each.why) for each in Journal(client, settings).of("cam")] == [("Retired", "sold")]
    rebaselines.undo("cam", rebaselines.before("cam"))
    assert client.hgetall(f"{prefix}:v1:drift:new:cam") == {b"offset": b"1.5"}
    assert client.lrange(f"{prefix}:v1:normal:new:cam", 0, -1) == [bytes(range(3))]


def test_format_1_trends_and_examples_are_read(client, settings, prefix):
    place = {"topic": "t", "partition": 1, "offset": 2}
    example = json.dumps({"id": "a", "at": 5.0, "reason": None, "frame": place, "report": None}).encode()
    embedding = bytes([127] + [0] * 256 + [129] + [0] * 254)
    client.set(f"{prefix}:v1:trend:500000:cam", struct.pack(">300i32i", 4, 2, 1, -300, 150, *[0] * 295, 7, *[0] * 31))
    client.lpush(f"{prefix}:v1:flagged:cam", example)
    client.lpush(f"{prefix}:v1:normal:m:cam", embedding + example)
    client.zadd(f"{prefix}:v1:trail:m:cam", {struct.pack(">dIQ", 5, 1, 2) + embedding: 5})
    (trend,), examples = Trends(client, settings).read(["cam"], 1, HOUR), Examples(client, settings)
    last_minute = [series[-1] for series in (trend.flag_rates(), trend.mean_scores(), trend.thresholds())]
    assert (last_minute, trend.histogram[0]) == ([0.5, -1.5, 1.5], 7)
    assert examples.normal("cam", "m") == [(examples.flagged("cam")[0], embedding)]
    recent = examples.recent_embeddings(["cam"], "m")["cam"]
    assert (recent.times[0], recent.images[0, 0], recent.texts[0, 1]) == (5, 1, -1)


def test_pairs_that_pass_during_an_incident_are_no_normal_examples(line, client):
    line.start(alert_limit=8)
    line.pairs("foreign", yard_pairs(20, seed=5), "troubled")
    version = line.read("alerts", 1)[0]["model_version"]
    pairs = belt_pairs(4, seed=5)
    passing = line.pairs("meanwhile", pairs, "troubled")
    assert "ok" in {line.verdicts(24)[key]["status"] for key in passing}
    line.pairs("calm", pairs, "calm")
    examples = Examples(client, load_settings(prefix=line.prefix))
    eventually(lambda: examples.normal("calm", version))
    assert not {each.id for each, _ in examples.normal("troubled", version)} & set(passing)
