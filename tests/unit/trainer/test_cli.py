"""`fit` and `score`, as a user runs them."""

import json
import shutil
import sqlite3
from contextlib import closing
from importlib.metadata import version

import pytest

from samples import belt_pairs, write_backbone, write_manifest


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_manifest(tmp_path_factory.mktemp("pairs"), belt_pairs(24, seed=4))


def read_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.mark.parametrize("program", ["wood-monitor", "wood-trainer"])
def test_the_version_is_the_packages(command, program):
    assert command(program, "--version") == (0, f"{version('wood-monitor')}\n", "")


def test_a_clip_model_fitted_on_normal_pairs_alone_works_after_its_backbone_is_gone(command, tmp_path):
    manifest = write_manifest(tmp_path / "pairs", [*belt_pairs(24, seed=4), (b"not an image", "gear")])
    backbone = write_backbone(tmp_path / "clip", kind="clip")
    fitted = command("wood-trainer", "fit", manifest, "--out", tmp_path / "model", "--backbone", backbone)
    assert fitted.status == 0
    assert "skipping line 25 of the pairs" in fitted.err
    assert {file.suffix for file in (tmp_path / "model").rglob("*.*")} == {".json", ".safetensors"}
    shutil.rmtree(backbone)

    scored = command("wood-monitor", "score", manifest, "--model", tmp_path / "model", "--out", tmp_path / "v.jsonl")
    verdicts = read_lines(tmp_path / "v.jsonl")
    description = json.loads((tmp_path / "model/model.json").read_text())
    assert scored.status == 0
    assert (description["format_version"], description["training"]["pairs"]) == (6, 24)
    assert [verdict["id"] for verdict in verdicts] == [f"p{number}" for number in range(25)]
    assert {verdict["model_version"] for verdict in verdicts} == {description["version"]}
    assert sum(verdict["status"] == "ok" for verdict in verdicts) >= 21


def test_a_seed_gives_the_same_model_again_from_cached_encodings(command, manifest, small_backbone, tmp_path):
    def fit(name):
        options = ["--backbone", small_backbone, "--seed", 3, "--cache", tmp_path / "cache.db"]
        assert command("wood-trainer", "fit", manifest, "--out", tmp_path / name, *options).status == 0
        with closing(sqlite3.connect(tmp_path / "cache.db")) as cache:
            encodings = cache.execute("SELECT rowid, key FROM outputs_v1").fetchall()
        return [file.read_bytes() for file in sorted((tmp_path / name).glob("*.safetensors"))], encodings

    # Anything encoded a second time would also be written to the cache again, in a new row.
    assert fit("cold") == fit("warm")


def test_unreadable_rows_are_rejected_and_change_no_other_score(command, model_folder, tmp_path):
    good = belt_pairs(29, seed=5)
    bad = [(b"", "gear"), (good[0][0][:2000], "gear"), (b"<html></html>", "gear")]
    for name, pairs in {"clean": good, "mixed": good[:3] + bad + good[3:]}.items():
        options = ["--model", model_folder, "--out", tmp_path / f"{name}.jsonl"]
        assert command("wood-monitor", "score", write_manifest(tmp_path / name, pairs), *options).status == 0
    clean, mixed = read_lines(tmp_path / "clean.jsonl"), read_lines(tmp_path / "mixed.jsonl")
    assert [(verdict["status"], verdict["reason"], verdict["score"]) for verdict in mixed[3:6]] == [
        ("rejected", cause, None) for cause in ("empty_image", "damaged_image", "not_an_image")
    ]
    assert mixed[3]["detail"].startswith("line 4: ")
    others = [verdict["score"] for verdict in mixed[:3] + mixed[6:]]
    assert others == pytest.approx([verdict["score"] for verdict in clean], abs=0.01)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("wood-monitor score {pairs} --out {new}", "no model is set"),
        ("wood-monitor score {pairs} --out {new} --model {new}", "there is no model folder at"),
        ("wood-monitor score {new}.csv --out {new} --model {model}", "No such file"),
        ("wood-monitor score {pairs} --out {pairs} --model {model}", "would overwrite the manifest"),
        ("wood-monitor score {pairs} --out {model} --model {model}", "Is a directory"),
        ("wood-monitor score {pairs} --out {new} --model {model} --column caption", "expected FIELD=NAME"),
        ("wood-monitor score {pairs} --out {new} --model {model} --config {new}", "cannot read the settings file"),
        ("wood-monitor run --model {model} --kafka nowhere", "bad setting: kafka"),
        ("wood-monitor demo --data {pairs}", "the demo needs 40 readable pairs"),
        ("wood-trainer evaluate {pairs} --model {new}", "there is no model folder at"),
        ("wood-trainer evaluate {pairs} --model {model} --report {pairs}", "should name an .html file"),
        ("wood-trainer evaluate {pairs} --model {model} --outliers {pairs}", "need --train"),
        ("wood-trainer fit {pairs} --out {new} --steps 5", "need --preset light"),
        ("wood-trainer fit {pairs} --out {new} --no-classifier --no-contrastive", "give only one of"),
        ("wood-trainer fit {pairs} --out {new} --omit-fault fog", "expected one of blur, haze"),
        ("wood-trainer fit {pairs} --out {new} --omit-fault blur --no-factors", "needs the factors"),
        ("wood-trainer fit {pairs} --out {model}", "never overwritten"),
        ("wood-trainer fit {pairs} --out {pairs}/model", "not a writable folder"),
        ("wood-trainer fit {pairs} --out {new} --backbone {model}", "cannot load the backbone"),
        ("wood-trainer fit {few} --out {new} --backbone {model}/backbone", "at least 20 readable pairs"),
        ("wood-trainer fit {alike} --out {new} --backbone {model}/backbone", "at least 4 different images"),
    ],
)
def test_a_users_mistake_is_one_line_and_a_failure(command, manifest, model_folder, tmp_path, line, message):
    paths = {
        "pairs": manifest,
        "model": model_folder,
        "new": tmp_path / "new",
        "few": write_manifest(tmp_path / "few", belt_pairs(2, seed=0)),
        "alike": write_manifest(tmp_path / "alike", belt_pairs(1, seed=0) * 30),
    }
    result = command(*(word.format(**paths) for word in line.split()))
    (only_line,) = result.err.splitlines()
    assert result.status == 1
    assert only_line.startswith("error: ")
    assert message in only_line
    assert not paths["new"].exists()
