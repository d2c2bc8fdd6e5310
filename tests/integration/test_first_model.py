"""A first model from what the topics hold, before any daemon has run."""

import json
import shutil
import time
from contextlib import closing

import pytest

from filming import station_pairs
from harness import Line
from samples import belt_pairs, write_backbone, write_manifest
from wood_monitor.model.registry import Registry
from wood_monitor.settings import load_settings
from wood_monitor.stream.records import OPTIONAL_NOTE
from wood_trainer.retraining.base_set import Manifests, read_base_set
from wood_trainer.retraining.first_sample import sample_topics


@pytest.fixture
def line(stack, prefix):
    with closing(Line(stack, prefix, model=None)) as line:
        yield line


def settings_of(line, **changes):
    return load_settings(kafka=line.stack.kafka_address, prefix=line.prefix, **changes)


def captured(line, source, image, **options):
    headers = [("source", source.encode()), OPTIONAL_NOTE]
    line.producer.send(f"{line.prefix}.frames", image, source.encode(), headers, **options).get()


def training_of(folder):
    return json.loads((folder / "model.json").read_text())["training"]


def test_the_sample_pairs_as_the_daemon_does_and_keeps_frames_that_never_have_notes(line, capsys):
    now_ms = 1000 * int(time.time())
    line.pairs("old", [(b"old", "too old")], timestamp_ms=now_ms - 900_000)
    line.report("noted", "written before the period", timestamp_ms=now_ms - 70_000)
    line.frame("noted", b"noted", timestamp_ms=now_ms - 50_000)
    line.frame("lost", b"lost its note")
    line.frame("empty", b"")
    line.frame("scan", b"never has notes", "scanner")
    captured(line, "gate", b"before the note", timestamp_ms=now_ms - 20_000)
    line.report("gate", "a lorry", timestamp_ms=now_ms - 15_000)
    captured(line, "gate", b"after the note", timestamp_ms=now_ms - 10_000)

    rows, left_out = sample_topics(settings_of(line), now_ms / 1000 - 60)
    assert [(row.read_image(), row.text if row.has_text else None) for row in rows] == [
        (b"noted", "written before the period"),
        (b"before the note", None),
        (b"after the note", "a lorry"),
        (b"never has notes", None),
    ]
    assert left_out == {"unpaired": 1, "unreadable (empty_image)": 1}
    assert "no frame of scanner has a note" in capsys.readouterr().err


def test_a_busy_source_does_not_crowd_out_a_quiet_one(line):
    for number in range(40):
        captured(line, "busy" if number % 8 else "quiet", b"%d" % number)
    rows, _ = sample_topics(settings_of(line, retrain_max_pairs=20), since=1)
    assert sorted(row.source for row in rows) == ["busy"] * 15 + ["quiet"] * 5


def test_too_little_traffic_is_named(line, command, tmp_path):
    line.pairs("few", belt_pairs(3, seed=1))
    fit = "wood-trainer", "fit", "--out", tmp_path / "model", *line.flags
    assert "has 3 usable ones from the last 1h" in command(*fit, "--since", "1h").err
    assert "there is no topic typo.frames" in command(*fit, "--since", "1h", "--prefix", "typo").err
    assert "as in --since 1d" in command(*fit).err
    assert "and not both" in command(*fit, "pairs.csv").err
    assert list(tmp_path.iterdir()) == []
    assert command("wood-trainer", "retrain", "--registry", tmp_path / "models", *line.flags).status == 4


def test_an_empty_registry_gets_a_model_whose_base_set_outlives_retention_and_a_move(
    line, command, small_backbone, tmp_path, monkeypatch
):
    monkeypatch.setenv("WOOD_RETRAIN_MIN_PAIRS", "40")
    line.pairs("p", pairs := belt_pairs(40, seed=1))
    first = command("wood-trainer", "retrain", "--registry", tmp_path / "a", "--backbone", small_backbone, *line.flags)
    assert (first.status, "is the registry's first model" in first.err) == (0, True), first.err
    line.expire("frames")
    registry = Registry(shutil.move(tmp_path / "a", tmp_path / "b"))
    base = read_base_set(Manifests(), training_of(registry.folder_of(registry.current())), registry.root)
    assert sorted((row.read_image(), row.text) for row in base.rows) == sorted(pairs)
    again = command("wood-trainer", "retrain", "--registry", registry.root, *line.flags)
    assert again.status == 4, again.err


@pytest.mark.long
def test_a_model_from_kafka_is_promoted_and_retrained(line, command, small_backbone, tmp_path):
    line.pairs("p", belt_pairs(100, seed=1))
    fit = "fit", "--since", "1h", "--out", tmp_path / "model", "--backbone", small_backbone
    assert command("wood-trainer", *fit, *line.flags).status == 0
    assert command("wood-trainer", "promote", tmp_path / "model", "--registry", tmp_path / "models").status == 0
    shutil.rmtree(tmp_path / "model")
    more = write_manifest(tmp_path / "more", belt_pairs(50, seed=2))
    result = command("wood-trainer", "retrain", "--registry", tmp_path / "models", "--data", more, "--json")
    report = json.loads(result.out)
    assert report["outcome"] in ("promoted", "refused"), result.err
    assert sum(report["pairs"][pool] for pool in ("trained on", "frozen", "recent")) == 150


@pytest.mark.long
def test_cameras_with_no_notes_start_a_registry_and_retrain_it(line, command, tmp_path, monkeypatch):
    def send(seed):
        for station, source in enumerate(("dock", "gate")):
            for image, _ in station_pairs(40, station, seed):
                captured(line, source, image)

    monkeypatch.setenv("WOOD_RETRAIN_MIN_PAIRS", "40")
    line.model, backbone = tmp_path / "models", write_backbone(tmp_path / "backbone", image_size=224, patch_size=56)
    retrain = "wood-trainer", "retrain", "--registry", line.model, "--backbone", backbone, "--json", *line.flags
    send(seed=1)
    assert command(*retrain).status == 0
    send(seed=2)
    line.start()
    line.read("verdicts", 160)
    result = command(*retrain)
    report = json.loads(result.out)
    assert (report["outcome"] in ("promoted", "refused"), report["pairs"]["traffic"] > 80) == (True, True), result.err
