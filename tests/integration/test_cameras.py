"""Fixed cameras through the daemon, and through what may happen to it while they are faulty."""

import json
import time
from contextlib import closing

import pytest

from filming import station_pairs
from harness import PARTITIONS, cause_of, eventually
from receiver import Receiver
from samples import write_backbone, write_manifest
from wood_monitor.data.manifest import read_manifest
from wood_monitor.kafka.observation_log import partition_of
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.hardware import choose_hardware
from wood_trainer.fit import fit_model
from wood_trainer.job import Job

FAULTS = {"c": "covered", "d": "covered", "e": "turned", "f": "defocused"}
CAUSES = FAULTS | {"e": "moved"}
NORMAL = dict.fromkeys(FAULTS, "normal")


@pytest.fixture
def receiver():
    with closing(Receiver()) as receiver:
        yield receiver


@pytest.fixture
def larger_model(tmp_path):
    """It takes larger pictures than `camera_model`, and knows no camera's view."""
    rows = read_manifest(write_manifest(tmp_path / "pairs", station_pairs(20, 0) + station_pairs(20, 1)))
    folder = write_backbone(tmp_path / "backbone", image_size=256, patch_size=64)
    fit_model(Job(rows, [], tmp_path / "larger"), Backbone(str(folder), choose_hardware("cpu", "float32")))
    return tmp_path / "larger"


def pages(receiver):
    """Those about cameras. The monitor may also say that it is behind, since the frames are a backlog."""
    alerts = (each for each in receiver.alerts if "source" in each["labels"])
    return sorted((each["labels"]["incident_id"], each["status"]) for each in alerts)


def break_the_cameras(site, monitor, receiver):
    """Return their incidents. No model knows these names, so nothing but their state can tell their views."""
    site.cameras |= {"e": site.cameras["a"], "f": site.cameras["b"]}
    site.judge(50, **NORMAL)
    eventually(lambda: monitor("silence", "d", "--for", "1h", "--why", "painting").status == 0)
    site.judge(10, **FAULTS)
    firing = site.incidents("firing", 4)
    assert {name: cause for name, (_, cause) in firing.items()} == CAUSES
    eventually(lambda: len(pages(receiver)) == 3)
    return firing


def check_they_stay_broken(site, firing, fleet):
    """For longer than it takes to learn a view."""
    verdicts = site.judge(50, **FAULTS)
    assert {each["view"] for own in verdicts.values() for each in own} == {"ready"}
    status = fleet()
    assert {each["source"]: (each["incident_id"], cause_of(each)) for each in status["incidents"]} == firing
    assert [each["state"] for each in status["sources"].values()] == ["incident"] * 4
    assert (status["sources"]["d"]["silence"]["why"], len(site.line.read("alerts"))) == ("painting", 4)
    return verdicts


def check_the_repair_pages_nobody(site, firing, fleet, receiver):
    site.judge(20, **NORMAL)
    assert site.incidents("resolved", 4) == firing
    # Those that are strange to the model are still learning their notes.
    eventually(lambda: [each["state"] in ("ok", "learning") for each in fleet()["sources"].values()] == [True] * 4)
    eventually(lambda: len(pages(receiver)) >= 6)
    assert pages(receiver) == sorted((firing[name][0], state) for name in "cef" for state in ("firing", "resolved"))
    assert len(site.line.read("alerts")) == 8


def test_faults_and_a_silence_outlast_an_emptied_redis_and_a_restart(site, client, monitor, fleet, receiver):
    daemon = site.line.start(webhook_url=receiver.url)
    firing = break_the_cameras(site, monitor, receiver)
    assert daemon.stop() == 0
    client.flushall()
    site.line.start(webhook_url=receiver.url)
    eventually(lambda: len(fleet()["incidents"]) == 4)  # Before any new frame.
    verdicts = check_they_stay_broken(site, firing, fleet)
    assert {each["status"] for own in verdicts.values() for each in own} == {"ood"}
    check_the_repair_pages_nobody(site, firing, fleet, receiver)


def test_faults_and_a_silence_outlast_models_with_smaller_and_larger_inputs(
    site, other_model_folder, larger_model, command, monitor, fleet, receiver, tmp_path
):
    def promote(model):
        assert command("wood-trainer", "promote", model, "--registry", tmp_path / "registry").status == 0

    promote(site.line.model)
    site.line.model = tmp_path / "registry"
    daemon = site.line.start(webhook_url=receiver.url)
    firing = break_the_cameras(site, monitor, receiver)
    for swaps, model in enumerate([other_model_folder, larger_model], 1):
        promote(model)
        eventually(lambda swaps=swaps: len(daemon.events("model_changed")) == swaps)
        verdicts = check_they_stay_broken(site, firing, fleet)
        assert verdicts["c"][0]["model_version"] == daemon.events("model_changed")[-1]["current"]
    check_the_repair_pages_nobody(site, firing, fleet, receiver)


def test_a_camera_that_is_retired_with_frames_in_the_queue_does_not_come_back(site, monitor, fleet):
    line, daemon = site.line, site.line.start()
    site.judge(10, a="covered", b="normal", c="normal")
    firing = site.incidents("firing", 1)
    assert daemon.stop() == 0
    site.send(20, a="covered", b="normal")
    assert ["queued" in monitor("retire", name).err for name in "ab"] == [True, True]

    line.start(silent_after_s=5)
    line.verdicts(70)
    assert site.incidents("firing", 2)["c"][1] == "silent"  # So the other two have been quiet for long enough too.
    assert site.incidents("resolved", 1) == firing
    time.sleep(5 + 2)
    assert sorted((each["source"], each["state"]) for each in line.read("alerts")) == [
        ("a", "firing"),
        ("a", "resolved"),
        ("c", "firing"),
    ]
    assert list(fleet()["sources"]) == ["c"]


def test_crossed_cables_name_the_other_camera_although_another_replica_owns_it(site, client):
    line, replicas = site.line, [site.line.start() for _ in range(2)]

    def shares():
        found = [each.events("ready")[-1]["partitions"] for each in replicas if each.events("ready")]
        return len(found) == 2 and sum(map(len, found)) == PARTITIONS["frames"] and all(found) and found

    names = [f"camera-{number}" for number in range(20)]
    one, other = (
        next(name for name in names if partition_of(name, PARTITIONS["frames"]) in own) for own in eventually(shares)
    )
    # The model knows neither view, so each replica can only have it from the other.
    site.cameras |= {one: site.cameras["c"], other: site.cameras["d"]}
    site.judge(50, **{one: "normal", other: "normal"})
    eventually(lambda: client.hlen(f"{line.prefix}:v1:templates") == 2)
    site.cameras |= {one: site.cameras["d"], other: site.cameras["c"]}
    site.judge(10, **{one: "normal", other: "normal"})
    named = {each["source"]: (cause_of(each), each["diagnosis"]["other_source"]) for each in line.read("alerts", 2)}
    assert named == {one: ("other_view", other), other: ("other_view", one)}


def test_an_operator_sees_a_turn_and_a_new_cameras_learning_and_can_act_on_them(site, monitor, command):
    line, daemon = site.line, site.line.start()
    verdicts = site.judge(12, a="turned", c="normal")
    assert verdicts["a"][0]["diagnosis"]["summary"] == "The camera has been turned right."
    last = site.judge(18, a="normal", c="normal")["c"][-1]
    assert (last["status"], last["view"]) == ("ok", "learning")
    eventually(lambda: "learning its view (68%)" in daemon.get("/")[1])
    assert "learning its view" in monitor("status").out
    assert "Its view is learned anew" in monitor("rebaseline", "a").err
    options = "--model", line.model, *line.flags, "--try", "view_alert_frames=20", "--json"
    tried = json.loads(command("wood-monitor", "budget", *options).out)
    assert [each["incidents"] for each in tried["sources"]["a"]["settings"].values()] == [1, 0]
