"""The operator's commands, the schemas and the subscriber, on one stream with a few faults."""

import base64
import json
import sys
import time
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest

from harness import Line, eventually
from samples import belt_pairs, yard_pairs
from schemas import FOLDER, all_schemas
from wood_monitor.commands import budget
from wood_monitor.local.children import free_port

ODD_SOURCE = "[red]\x1b:smile:"


@pytest.fixture(scope="module")
def line(stack, model_folder):
    with closing(Line(stack, "operating", model_folder)) as line:
        daemon = line.start()
        line.pairs("calm", belt_pairs(40, seed=5), "calm")
        line.pairs("foreign", yard_pairs(80, seed=5), ODD_SOURCE)
        line.frame("junk", b"{junk", "calm")
        line.verdicts(121)
        line.read("alerts", 1)
        daemon.stop()
        yield line


@pytest.fixture
def monitor(line, command):
    return lambda *arguments: command("wood-monitor", *arguments, *line.flags)


def findings_of(result):
    return {(each["check"], each["result"]): each for each in json.loads(result.out)}


def test_the_budget_agrees_with_the_daemon_and_shows_other_settings(line, monitor, monkeypatch):
    monkeypatch.setattr(budget, "OFFSETS_AT_ONCE", 20)
    tries = "--try", "alert_limit=1000", "--try", "false_alarm_rate=0.5, alert_limit=8"
    sources = json.loads(monitor("budget", "--model", line.model, *tries, "--json").out)["sources"]
    flagged = sum(verdict["status"] == "ood" and verdict["source"] == "calm" for verdict in line.read("verdicts"))
    calm, odd = (list(sources[name]["settings"].values()) for name in ("calm", ODD_SOURCE))
    assert (sources["calm"]["frames"], calm[0]) == (41, {"incidents": 0, "flagged": flagged})
    assert calm[2]["flagged"] > flagged
    assert [tally["incidents"] for tally in odd] == [1, 0, 1]
    assert "[red]\\x1b:smile:" in monitor("budget", "--model", line.model).out
    assert len(line.read("alerts")) == 1


def test_the_budget_names_what_it_cannot_replay(line, monitor, other_model_folder):
    assert "skipped 121 verdicts" in monitor("budget", "--model", other_model_folder).err
    assert "no verdict to replay" in monitor("budget", "--model", line.model, "--until", "1h").err
    assert "expected NAME=VALUE" in monitor("budget", "--model", line.model, "--try", "batch_size=2").err
    assert "alert_slack: Input should be less" in monitor("budget", "--model", line.model, "--try", "alert_slack=2").err


def test_the_doctor_passes_a_sound_setup(line, monitor):
    result = monitor("doctor", "--model", line.model, "--redis", line.stack.redis_url, "--json")
    found = findings_of(result)
    assert {check for check, outcome in found if outcome != "ok"} == {"frames", "model"}
    assert (result.status, found["pairing", "ok"]["detail"][:5]) == (0, "100% ")
    assert {"broker", "permissions", "topics", "size limits", "clocks", "redis", "device"} < {
        check for check, _ in found
    }


def test_one_failure_hides_no_other_and_each_has_a_remedy(stack, prefix, command, tmp_path):
    with closing(Line(stack, prefix, None)) as line:
        line.limit_size("frames", 10_000)
        line.configure("reports", "retention.ms", 3_600_000)
        line.frame("frame-1", bytes(9000), partition=0, timestamp_ms=round(1000 * (time.time() - 60)))
        line.pairs("young", [(b"pixels", "a note")] * 50, partition=0)
        line.frame("frame-2", bytes(9000))
        line.report("report-1", "a note")
        broken = "--model", tmp_path, "--redis", f"redis://127.0.0.1:{free_port()}"
        result = command("wood-monitor", "doctor", *line.flags, *broken, "--json")
    bad = {name: each for name, each in findings_of(result).items() if each["result"] != "ok"}
    failed = {(check, "failed") for check in ("pairing", "redis", "model")}
    assert (result.status, set(bad)) == (1, failed | {("size limits", "warning"), ("topics", "warning")})
    assert all(each["remedy"] for each in bad.values())


def test_the_published_schemas_are_current_and_fit_real_messages(line, monitor, monkeypatch):
    monkeypatch.setattr("wood_monitor.commands.decisions.PATIENCE_S", 0)
    schemas = {file.stem: json.loads(file.read_text()) for file in FOLDER.iterdir()}
    assert schemas == all_schemas(), "run `make docs`"
    monitor("label", "calm-0", "ok")
    told = monitor("rebaseline", "calm", "--redis", line.stack.redis_url).err
    assert ("pairs set its threshold" in told, "That is queued" in told) == (True, True)  # No replica runs.
    decisions = map(json.loads, monitor("tail", "--only", "labels", "--no-follow", "--json").out.splitlines())
    messages = [*line.read("verdicts"), *line.read("alerts"), *line.read("dead-letters"), *decisions]
    for message in messages:
        fitting = {
            name for name, schema in schemas.items() if jsonschema.Draft202012Validator(schema).is_valid(message)
        }
        assert fitting == {message["type"].replace("_", "-")}
    assert len({message["type"] for message in messages}) == 5
    jsonschema.validate({"id": 7, "image": base64.b64encode(b"pixels").decode()}, schemas["frame"])
    jsonschema.validate({"text": ""}, schemas["report"])


def test_the_subscriber_prints_an_alert(line):
    script = Path(__file__).parents[2] / "deploy/subscriber.py"
    command = [sys.executable, script, line.stack.kafka_address, f"{line.prefix}.alerts"]
    child = line.stack.children.start("subscriber", command)
    try:
        assert eventually(lambda: child.check_running() or child.log.read_text()).startswith(
            f"firing: {ODD_SOURCE!r} is"
        )
    finally:
        line.stack.children.stop(child)


def test_explain_keeps_the_text_once_the_frame_has_expired(stack, prefix, model_folder, command):
    with closing(Line(stack, prefix, model_folder)) as line:
        line.pairs("old", pairs := belt_pairs(1, seed=5))
        line.start()
        line.verdicts(1)
        line.expire("frames")
        flags = "--model", model_folder, "--redis", stack.redis_url, *line.flags
        found = json.loads(command("wood-monitor", "explain", "old-0", *flags, "--json").out)
    assert (found["text"], found["picture"]) == (pairs[0][1], None)


def test_the_doctor_fails_a_model_that_one_sources_rate_asks_too_much_of(line, command, tmp_path):
    (tmp_path / "wood.yaml").write_text("sources: {strict: {false_alarm_rate: 0.001}}")
    flags = "--config", tmp_path / "wood.yaml", "--model", line.model, "--redis", line.stack.redis_url, "--json"
    found = findings_of(command("wood-monitor", "doctor", *line.flags, *flags))
    assert "at least 1,000 pairs" in found["model", "failed"]["detail"]
