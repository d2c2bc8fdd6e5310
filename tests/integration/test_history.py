"""What is noted in Redis for the console and the diagnoses."""

import json
import struct
from types import SimpleNamespace

import numpy as np
import pytest

from harness import eventually
from mirroring import FAULT, REPAIR, MirroredRig
from samples import belt_pairs, yard_pairs
from scores import EXACT_QUANTILES, NOW, observation
from wood_monitor.alerts.history import open_incidents
from wood_monitor.alerts.incident_pictures import IncidentPictures
from wood_monitor.alerts.journal import Journal
from wood_monitor.alerts.migration import recall
from wood_monitor.alerts.replicas import Heartbeat, Replicas
from wood_monitor.alerts.samples import Examples, JudgedFrame
from wood_monitor.commands.budget import replay
from wood_monitor.commands.printing import print_budget, print_fleet
from wood_monitor.commands.status import read_fleet
from wood_monitor.messages import Position
from wood_monitor.settings import load_settings
from wood_monitor.sources.observation import as_datetime
from wood_monitor.sources.source import Command
from wood_monitor.sources.threshold import References, Threshold
from wood_monitor.sources.trends import BINS, Trends

HOUR = 500_000 * 3600


@pytest.fixture
def settings(prefix):
    return load_settings(prefix=prefix)


@pytest.fixture
def rig(client, prefix):
    return MirroredRig(client, prefix=prefix)


def verdict(score, threshold=1.0, offset=0):
    frame = observation(score, id=f"id-{offset}", time=None, frame=Position(topic="t", partition=0, offset=offset))
    return frame.verdict(frame.scores, Threshold(threshold, "rolling"))


def count(rig, verdicts, now):
    rig.send(time=now)
    rig.mirror([JudgedFrame(each, b"", True, now) for each in verdicts])


def test_a_trend_adds_up_minutes_across_the_turn_of_an_hour(client, settings, rig):
    def status_at(now):
        Replicas(client, settings).beat(Heartbeat(replica="one", at=as_datetime(now), problems=[]))
        return read_fleet(client, settings, now).sources[0]

    count(rig, [verdict(-3.5), verdict(1.0), verdict(None)], HOUR - 60)
    count(rig, [verdict(1.01)], HOUR - 1)
    count(rig, [verdict(99, threshold=2.5)], HOUR + 60)
    (trend,) = Trends(client, settings).read(["cam"], 1, HOUR + 120)
    assert (trend.start, len(trend.minutes)) == (HOUR + 180 - 3600, 60)
    assert trend.mean_scores()[-4:] == pytest.approx([-1.49 / 3, np.nan, 99, np.nan], nan_ok=True)
    assert (np.flatnonzero(trend.histogram) - BINS // 2).tolist() == [-5, -1, 0, 15]
    assert read_fleet(client, settings, HOUR + 120).sources[0].state == "unknown"  # No replica runs.
    source = status_at(HOUR + 120)
    assert (source.state, source.frames_per_minute, source.flag_rate, source.threshold) == ("ok", 5 / 3, 0.5, 2.5)
    assert status_at(HOUR + 900).state == "idle"


def test_only_a_calm_sources_pairs_become_normal_examples_and_all_is_bounded(client, settings):
    examples, writes = Examples(client, settings), client.pipeline()
    for offset in range(200):
        judged = verdict(9 * (offset % 2), offset=offset).model_copy(update={"time": as_datetime(HOUR - offset)})
        examples.add(writes, [JudgedFrame(judged, bytes(512), offset < 150, HOUR)])
    writes.execute()
    assert [each.frame.offset for each, _ in examples.normal("cam", "m")] == list(range(148, 20, -2))
    assert [each.frame.offset for each in examples.flagged("cam")] == list(range(199, 0, -2))
    assert examples.recent_embeddings(["cam"], "m")["cam"].times.tolist() == list(range(HOUR - 47, HOUR + 1))


def test_an_incident_moves_from_the_open_to_the_past_ones(client, settings, rig):
    rig.score([0.0] * 2, "quiet")
    rig.alerts += rig.sources["quiet"].tick(NOW.timestamp() + 3600, settings)
    rig.publish(FAULT)
    rig.publish([9.0] * 5)
    found = [(each.source, each.frames, each.model_version) for each in open_incidents(client, settings)]
    assert (found, rig.outbox.published_resolved()) == ([("quiet", 0, "m"), ("cam", 65, "m")], [])
    assert rig.publish(REPAIR) == rig.outbox.published_resolved() != []
    assert [each.source for each in open_incidents(client, settings)] == ["quiet"]
    assert client.smembers(f"{settings.prefix}:v1:troubled") == {b"quiet"}


def test_budget_and_status_give_the_same_share(client, settings, rig, capsys):
    verdicts = [verdict(score) for score in (9.0, -5.0, -5.0, -5.0, None)]
    count(rig, verdicts, HOUR)
    print_fleet(read_fleet(client, settings, HOUR))
    print_budget(
        replay([(HOUR, each) for each in verdicts], [], {"now": settings}, lambda _: References(EXACT_QUANTILES, {})),
        ["now"],
    )
    assert capsys.readouterr().out.count("25.0%") == 2


def test_format_1_decisions_and_pictures_are_read(client, settings, prefix):
    frame = {"topic": "t", "partition": 1, "offset": 2}
    example = json.dumps({"id": "a", "at": 5.0, "reason": None, "frame": frame, "report": None, "time": 4.0})
    client.set(f"{prefix}:v1:latest:cam", example)
    client.hset(f"{prefix}:v1:pictures:one", "before", example)
    client.zadd(f"{prefix}:v1:models", {"old": 1, "new": 2})
    client.lpush(f"{prefix}:v1:journal:cam", '{"at":"2026-01-01T00:00:00Z","what":"Retired","why":"sold"}')
    learned = {"view": {}, "threshold": {"offset": "MS41"}, "normal_examples": ["AAEC"]}
    client.set(f"{prefix}:v1:undo:cam", json.dumps({"rebaselines": [], "model_version": "new", **learned}), 60)
    examples = Examples(client, settings)
    (pictures,) = IncidentPictures(client, settings).of([SimpleNamespace(incident_id="one")])
    assert (examples.models(), examples.latest(["cam"]), pictures.before.time) == (["new", "old"], [pictures.before], 4)
    assert [(each.what, each.why) for each in Journal(client, settings).of("cam")] == [("Retired", "sold")]
    source = recall(client, settings, lambda _: True, is_first=True).sources["cam"]
    source.obey(Command(action="undo", source="cam", at=NOW), settings)
    assert source.threshold.offset == 1.5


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
    line.start()
    line.pairs("foreign", yard_pairs(80, seed=5), "troubled")
    version = line.read("alerts", 1)[0]["model_version"]
    pairs = belt_pairs(4, seed=5)
    passing = line.pairs("meanwhile", pairs, "troubled")
    assert "ok" in {line.verdicts(84)[key]["status"] for key in passing}
    line.pairs("calm", pairs, "calm")
    examples = Examples(client, load_settings(prefix=line.prefix))
    eventually(lambda: examples.normal("calm", version))
    assert not {each.id for each, _ in examples.normal("troubled", version)} & set(passing)
