"""`retrain` on files alone."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import count, groupby, islice

import pytest
from filelock import FileLock

from samples import belt_pairs, write_manifest
from wood_monitor.errors import WoodError
from wood_monitor.model.artifact import load_model
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.terminal.options import parse_duration
from wood_trainer.retraining.schedule import run_every


@pytest.fixture
def retrain(command, registry, model_folder):
    def run(data, *flags):
        base = [
            f"--{flag}={model_folder.parent}/{name}/pairs.jsonl"
            for flag, name in (("base", "pairs"), ("outliers",) * 2)
        ]
        result = command("wood-trainer", "retrain", "--registry", registry.root, "--data", data, *base, *flags)
        return result, json.loads(max((registry.root / "reports").glob("*.json")).read_text())

    return run


def cached_outputs(registry):
    with closing(sqlite3.connect(registry.root / "work/cache.db")) as cache:
        return {key for (key,) in cache.execute("SELECT key FROM outputs_v1")}


@pytest.mark.long
def test_shuffled_texts_are_refused_sound_ones_promoted_and_the_same_again_are_too_little(retrain, registry, tmp_path):
    first, (images, texts) = registry.current(), zip(*belt_pairs(200, seed=7), strict=True)
    result, report = retrain(write_manifest(tmp_path / "shuffled", list(zip(images, texts[::-1], strict=True))))
    assert (result.status, report["outcome"], registry.current()) == (3, "refused", first)
    assert "Refused: frozen pairs, misaligned" in result.err
    earlier_outputs = cached_outputs(registry)

    sound = write_manifest(tmp_path / "sound", belt_pairs(100, seed=8))
    result, report = retrain(sound, "--json")
    assert (result.status, json.loads(result.out)) == (0, report)
    assert (report["current"], report["challenger"]) == (first, registry.current())
    assert report["pairs"]["trained on"] + report["pairs"]["recent"] + report["pairs"]["frozen"] == 300
    assert "Fitting the original" not in result.err
    assert earlier_outputs - cached_outputs(registry)

    result, report = retrain(sound)
    assert (result.status, report["outcome"]) == (4, "too_little_data")


def test_a_model_remembers_its_manifest_and_columns_and_says_when_they_have_moved(command, small_backbone, tmp_path):
    base, registry = write_manifest(tmp_path / "base", belt_pairs(60, seed=1)), ["--registry", tmp_path / "registry"]
    base.write_text(base.read_text().replace('"text"', '"note"'))
    fit = ["--backbone", small_backbone, "--no-factors", "--column", "text=note"]
    assert command("wood-trainer", "fit", base, "--out", tmp_path / "model", *fit).status == 0
    assert command("wood-trainer", "promote", tmp_path / "model", *registry).status == 0
    retrain = [
        "wood-trainer",
        "retrain",
        *registry,
        "--data",
        write_manifest(tmp_path / "more", belt_pairs(20, seed=2)),
    ]
    assert command(*retrain, "--shadow").status == 0
    assert "no longer the shadow" in command("wood-trainer", "rollback", *registry, "--shadow").err
    shutil.move(base.parent, tmp_path / "moved")
    result = command(*retrain)
    assert result.status == 1
    assert result.err.endswith(f"error: the model's training set {base} is not there; name its place with --base\n")
    assert len(list((tmp_path / "registry/reports").glob("*-failed.json"))) == 1


def test_the_rule_for_older_models_lasts_through_retraining_and_ends_with_a_new_fit(command, small_backbone, tmp_path):
    base, more = (write_manifest(tmp_path / str(seed), belt_pairs(40, seed)) for seed in (1, 2))
    new, old, registry = tmp_path / "new", tmp_path / "old", tmp_path / "registry"
    command("wood-trainer", "fit", base, "--out", new, "--backbone", small_backbone, "--no-factors")
    description = shutil.copytree(new, old) / "model.json"
    changes = {"version": "20250101-000000-00000000", "scales": {"legacy": True}}
    description.write_text(json.dumps(json.loads(description.read_text()) | changes))
    for model in (old, new):
        assert command("wood-trainer", "promote", model, "--registry", registry).status == 0
        command("wood-trainer", "retrain", "--registry", registry, "--data", more)
        fitted = [json.loads((registry / f"work/{name}/model.json").read_text()) for name in ("challenger", "original")]
        assert [each["scales"]["legacy"] for each in fitted] == [model == old] * 2


@pytest.mark.long
def test_a_category_that_every_pair_has_leaves_the_gate_its_wrong_texts(command, small_backbone, tmp_path):
    base, more = (write_manifest(tmp_path / str(seed), belt_pairs(60, seed), category=["belt"] * 60) for seed in (1, 2))
    registry = "--registry", tmp_path / "registry"
    command("wood-trainer", "fit", base, "--out", tmp_path / "model", "--backbone", small_backbone, "--no-factors")
    command("wood-trainer", "promote", tmp_path / "model", *registry)
    report = json.loads(command("wood-trainer", "retrain", *registry, "--data", more, "--json").out)
    assert ("frozen", "misaligned") in {(each["test"], each["scenario"]) for each in report["comparisons"]}


def test_a_second_run_does_not_start(command, registry):
    with FileLock(registry.retraining_lock):
        result = command("wood-trainer", "retrain", "--registry", registry.root)
    assert (result.status, result.err) == (1, f"error: another retrain is running on {registry.root}\n")


def test_a_schedule_outlives_a_run_that_crashes(registry):
    attempts = iter([lambda: 1 / 0, lambda: ("refused", "worse")])
    reports = islice(run_every(0.01, registry, lambda _: next(attempts)()), 2)
    assert [(report.outcome, report.reason[:5]) for report in reports] == [("failed", "ZeroD"), ("refused", "worse")]


@pytest.mark.parametrize(("text", "seconds"), [("45s", 45), ("1h30m", 5400), ("1.5 H", 5400), ("1d", 86_400)])
def test_an_interval_is_read(text, seconds):
    assert parse_duration("--every", text) == seconds


@pytest.mark.parametrize("text", ["", "10", "0s", "-1h", "1month", "1ms", "1e9d", "999999999999d"])
def test_a_doubtful_interval_is_refused(text):
    with pytest.raises(WoodError, match="such as 90m"):
        parse_duration("--every", text)


def test_score_takes_a_registry_and_a_damaged_model_is_not_promoted(command, registry, other_model_folder, tmp_path):
    first, damaged = registry.current(), shutil.copytree(other_model_folder, tmp_path / "damaged")
    (damaged / "heads.safetensors").unlink()
    assert "is damaged" in command("wood-trainer", "promote", damaged, "--registry", registry.root).err
    pairs, out = write_manifest(tmp_path / "pairs", belt_pairs(1, seed=0)), tmp_path / "out.jsonl"
    command("wood-monitor", "score", pairs, "--model", registry.root, "--out", out)
    assert json.loads(out.read_text())["model_version"] == first


@pytest.mark.long
def test_a_kill_at_any_stage_leaves_a_registry_that_loads_and_retrains(registry, model_folder, tmp_path):
    """Each run gets two stages further. test_registry.py kills the promotion itself, call by call."""
    base, data = model_folder.parent / "pairs/pairs.jsonl", write_manifest(tmp_path / "more", belt_pairs(60, seed=8))
    flags = "--registry", registry.root, "--base", base, "--outliers", base.parents[1] / "outliers/pairs.jsonl"
    command, first = [sys.executable, "-m", "wood_trainer", "retrain", "--data", data, *flags], registry.current()
    for stage in count(1):
        with subprocess.Popen(command, stderr=subprocess.PIPE) as run:
            stages = (name for name, _ in groupby(line.partition(b":")[0] for line in run.stderr))
            if len(list(islice(stages, 2 * stage))) == 2 * stage:
                run.kill()
        assert load_model(registry.root, choose_hardware("cpu")).description.version == registry.current()
        if run.returncode != -signal.SIGKILL:
            break
    print(f"{stage - 1} kills")
    assert (stage > 8, registry.read().earlier) == (True, [first])
