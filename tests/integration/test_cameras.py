"""Fixed cameras' memories in Redis, and through the daemon."""

import json
import time
import uuid
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as examples
from hypothesis import strategies as st

from filming import Rig, blurred, covered, film, lit, observations, station_pairs
from harness import Line, eventually
from samples import write_manifest
from scores import EXACT_QUANTILES, NOW, delivered, normal, observed
from wood_monitor.alerts.rebaselines import Rebaselines
from wood_monitor.messages import Rebaseline
from wood_monitor.settings import load_settings
from wood_monitor.sources.rules import ModelFacts
from wood_monitor.sources.store import SourceStates


@cache
def troubled_frames():
    return film(48) + covered(film(9)) + film(12) + blurred(film(9)) + film(12)


def essence(alerts):
    return [alert.model_dump(exclude={"incident_id"}) for alert in alerts]


def causes(states):
    return [(alert.state, alert.diagnosis.cause) for alert in delivered(states)]


@examples(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(sizes=st.lists(st.sampled_from([64, 256, 16, 7, 2, 1]), min_size=1, max_size=4))
def test_batch_sizes_and_replicas_change_no_alert(client, sizes):
    scores = [*normal(600), *[9.0] * 80, *normal(600)]
    streams = {"fixed": observations(troubled_frames()), "scanner": observed(scores)}

    def alerts_with(sizes):
        settings = load_settings(prefix=f"test-{uuid.uuid4().hex[:8]}")
        replicas = [SourceStates(client, settings, ModelFacts.of("m", EXACT_QUANTILES, {}, settings)) for _ in range(2)]
        for source, frames in streams.items():
            start = turn = 0
            while batch := frames[start : start + sizes[turn % len(sizes)]]:
                replicas[turn % 2].preview({source: batch}, NOW)
                replicas[turn % 2].record(str(turn), {source: batch}, NOW)
                start, turn = start + len(batch), turn + 1
        return essence(delivered(replicas[0])), replicas[0].thresholds(["scanner"])["scanner"].value

    (alerts, threshold), (whole, whole_threshold) = alerts_with(sizes), alerts_with([2000])
    assert (alerts, threshold) == (whole, pytest.approx(whole_threshold, abs=1e-5))
    rig = Rig()
    rig.play(troubled_frames(), "fixed")
    assert (alerts[:4], len(alerts)) == (essence(rig.alerts), 6)


def test_a_view_outlives_its_model_and_an_emptied_redis(new_states, client, prefix):
    new_states(seeds={}).record("a", {"cam": observations(film(50))}, NOW)
    assert client.ttl(f"{prefix}:v1:view:1:cam") > 0
    retrained = new_states(model="next", seeds={})
    retrained.record("b", {"cam": observations(film(2), 50)}, NOW)
    client.delete(*client.keys(f"{prefix}:*"))
    retrained.record("c", {"cam": observations(film(2), 52)}, NOW)
    new_states(seeds={}).record("d", {"cam": observations(blurred(film(7)), 54)}, NOW)
    assert (causes(retrained), client.ttl(f"{prefix}:v1:view:1:cam")) == ([("firing", "defocused")], -1)


def test_a_new_model_checks_a_view_from_its_first_batch(new_states):
    new_states(seeds={}).record("a", {"cam": observations(film(50))}, NOW)
    (without_views := new_states()).record("b", {"cam": observations(film(1), 50)}, NOW)
    swapped = without_views.under(new_states(model="next", seeds={}).model)
    assert [finding.state for finding in swapped.preview({"cam": observations(film(1), 51)}, NOW)["cam"]] == ["ready"]


def test_a_view_keeps_no_field_of_a_past_incident_or_of_a_view_that_it_forgot(new_states, client, prefix):
    states, name = new_states(seeds={}), f"{prefix}:v1:view:1:cam"
    states.record("a", {"cam": observations(film(50) + covered(film(7)))}, NOW)
    assert {b"incidents", b"template"} < set(client.hkeys(name))
    Rebaselines(client, load_settings(prefix=prefix)).request(Rebaseline(source="cam", at=NOW))
    states.record("b", {"cam": observations(lit(film(1), 0), 57)}, NOW)
    assert client.hkeys(name) == [b"state"]


def test_a_model_of_an_earlier_format_looks_for_no_view(new_states, client, prefix):
    new_states().record("a", {"cam": observations(film(60), score=9.0)}, NOW)
    assert [alert.diagnosis for alert in delivered(new_states())] == [None]
    assert client.keys(f"{prefix}:*view*") == []


def test_a_damaged_memory_is_learned_again(new_states, client, prefix):
    new_states(seeds={}).record("a", {"cam": observations(film(50))}, NOW)
    client.hset(f"{prefix}:v1:view:1:cam", "state", "{")
    states = new_states(seeds={})
    states.record("b", {"cam": observations(film(50) + covered(film(7)), 50)}, NOW)
    assert causes(states) == [("firing", "covered")]


def test_a_format_1_view_and_its_incident_carry_on(new_states, client, prefix):
    folder = Path(__file__).parents[1] / "data/format-4/redis-view"
    fields = {file.name.replace("-", ":"): file.read_bytes() for file in folder.iterdir()}
    client.hset(f"{prefix}:v1:view:1:cam", mapping=fields)
    states = new_states(seeds={})
    states.record("a", {"cam": observations(film(11) + film(7, pan=0.2), 60)}, NOW)
    assert causes(states) == [("resolved", "covered"), ("firing", "moved")]


def test_the_daemon_gives_replays_incidents_through_a_restart(stack, prefix, camera_model, command, tmp_path):
    filmed = {
        "a": station_pairs(5, 0, seed=7) + station_pairs(12, 0, seed=7, pan=0.2) + station_pairs(13, 0, seed=8),
        "new": station_pairs(30, 2, seed=7),
    }
    filmed["a"][8] = (filmed["a"][8][0][:99], "a file that was cut off")
    start = int(time.time()) - 60
    columns = {"source": ["a"] * 30 + ["new"] * 30, "time": [*range(start, start + 30)] * 2}
    manifest, out = write_manifest(tmp_path, filmed["a"] + filmed["new"], **columns), tmp_path / "out.jsonl"
    command("wood-monitor", "replay", manifest, "--model", camera_model, "--out", out)
    expected = [message for message in map(json.loads, out.read_text().splitlines()) if message["type"] == "alert"]

    with closing(Line(stack, prefix, camera_model)) as line:
        for part in (range(9), range(9, 30)):
            daemon = line.start(fixed_view="auto", join_window_s=600)  # The timestamps are old when they arrive.
            for second in part:
                for source, pairs in filmed.items():
                    line.pairs(f"{source}-{second}", [pairs[second]], source, timestamp_ms=1000 * (start + second))
                verdicts = line.verdicts(2 * second + 2)
            if part.stop == 9:
                daemon.stop()
        alerts, same = line.read("alerts", 2), ("source", "state", "diagnosis", "fired_at", "resolved_at", "frames")
        assert [[alert[name] for name in same] for alert in alerts] == [
            [each[name] for name in same] for each in expected
        ]
        assert verdicts["a-6-0"]["diagnosis"]["summary"] == "The camera has been turned right."
        assert (verdicts["new-29-0"]["status"], verdicts["new-29-0"]["view"]) == ("ok", "learning")
        assert eventually(lambda: "learning its view (68%)" in daemon.get("/")[1])
        flags = "--redis", stack.redis_url, "--prefix", prefix
        assert "learning its view" in command("wood-monitor", "status", *flags).out
        assert "Its view is learned anew" in command("wood-monitor", "rebaseline", "a", *flags, *line.flags[:2]).err
        tried = command(
            "wood-monitor", "budget", "--model", camera_model, *line.flags, "--try", "view_alert_frames=20", "--json"
        )
        assert [each["incidents"] for each in json.loads(tried.out)["sources"]["a"]["settings"].values()] == [1, 0]
