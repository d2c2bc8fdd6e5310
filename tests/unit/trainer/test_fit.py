"""Training sets that are legitimate, but leave some part of the detector little to learn from."""

import json
import re
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

import filming
from samples import belt_pairs, saved_as, write_manifest, yard_pairs
from wood_monitor.data.row import Row
from wood_monitor.errors import WoodError
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.hardware import choose_hardware
from wood_trainer.data import scales


@pytest.fixture
def fit(command, small_backbone, tmp_path):
    """Returns what it printed, on one line."""

    def run(pairs, *options, **columns):
        manifest, out = write_manifest(tmp_path / "pairs", pairs, **columns), tmp_path / "model"
        result = command("wood-trainer", "fit", manifest, "--out", out, "--backbone", small_backbone, *options)
        assert result.status == 0
        return " ".join(result.err.split())

    return run


@pytest.fixture
def score(command, tmp_path):
    def run(pairs):
        manifest, out = write_manifest(tmp_path / "new", pairs), tmp_path / "v.jsonl"
        command("wood-monitor", "score", manifest, "--model", tmp_path / "model", "--out", out)
        return [json.loads(line) for line in out.read_text().splitlines()]

    return run


def test_equal_notes_get_a_warning_and_are_never_called_misaligned(fit, score):
    assert "too little to check a pairing: 100% of them" in fit([(image, "OK") for image, _ in belt_pairs(40, seed=4)])
    verdicts = score([(image, "ok") for image, _ in belt_pairs(10, seed=5) + yard_pairs(10, seed=5)])
    assert "misaligned" not in [verdict["reason"] for verdict in verdicts]
    assert [verdict["status"] for verdict in verdicts[10:]] == ["ood"] * 10
    assert sum(verdict["status"] == "ok" for verdict in verdicts[:10]) >= 8


def test_each_picture_is_read_once_and_the_time_left_is_shown(fit, monkeypatch):
    reads, read = Counter(), Row.read_image
    monkeypatch.setattr(Row, "read_image", lambda row: reads.update([row.id]) or read(row))
    printed = fit(filming.station_pairs(40, 0), source=["dock"] * 40, time=range(40))
    assert Counter(reads.values()) == {1: 40 - scales.PROBED_FRAMES, 2: scales.PROBED_FRAMES}
    assert re.search(r"Generating sensor faults: 25% \(about \d+ min left in all\)", printed)


def test_a_few_large_groups_still_teach_every_factor(fit, tmp_path):
    outliers = write_manifest(tmp_path / "outliers", yard_pairs(4, seed=0), group=["yard"] * 4)
    printed = fit(belt_pairs(40, seed=4), "--outliers", outliers, group=list("aaaaaaabcd") * 4)
    figures = json.loads((tmp_path / "model/model.json").read_text())["training"]["held_out_auroc"]
    assert set(figures) == {"misaligned", "new_domain", "noisy", "sensor_fault"}
    assert "28 of the 40 pairs share a group" in printed


def station_pairs(count, seed):
    """Four cameras take turns. Each sees its own colour, and has one note."""
    rng, colours = np.random.default_rng(seed), ["red", "green", "blue", "yellow"] * (count // 4)
    plain = (np.asarray(Image.new("RGB", (32, 32), colour)) for colour in colours)
    grainy = (Image.fromarray((0.8 * pixels + rng.uniform(0, 50, pixels.shape)).astype(np.uint8)) for pixels in plain)
    return [(saved_as(image, "PNG"), f"{colour} gear") for image, colour in zip(grainy, colours, strict=True)]


def test_swapped_notes_are_caught_where_cameras_take_turns_and_all_have_one_category(fit, score):
    printed = fit(station_pairs(120, seed=0), category=["parts"] * 120)
    assert "every pair has the same category, so it is ignored" in printed
    assert "too little" not in printed
    images, notes = zip(*station_pairs(40, seed=1), strict=True)
    verdicts = score([*zip(images, notes, strict=True), *zip(images, notes[1:] + notes[:1], strict=True)])
    assert sum(verdict["status"] == "ok" for verdict in verdicts[:40]) >= 34
    assert [verdict["reason"] for verdict in verdicts[40:]] == ["misaligned"] * 40


def test_notes_unrelated_to_their_pictures_and_too_few_groups_get_warnings(fit):
    images, notes = zip(*station_pairs(120, seed=0), strict=True)
    printed = fit(zip(images, sorted(notes), strict=True), "--no-factors", group=list("abcde") * 24)
    assert "too little to check a pairing: swapped ones were told from right ones with an AUROC of only" in printed
    assert "only 5 different images or groups" in printed


def test_a_scene_that_never_changes_gets_its_reference_score(fit, score):
    pairs = [(saved_as(Image.new("RGB", (side, side), "grey"), "PNG"), "idle") for side in range(40, 60)]
    fit(pairs)
    verdicts = score(pairs[:3])
    assert np.array([verdict["factors"]["new_domain"] for verdict in verdicts]).max() < 0
    assert max(verdict["score"] - verdict["threshold"] for verdict in verdicts) < 0.2


def test_a_cache_that_fails_midway_is_named(small_backbone, tmp_path):
    encoder = CachedEncoder(Backbone(str(small_backbone), choose_hardware("cpu", "float32")), tmp_path / "cache.db")
    with closing(sqlite3.connect(tmp_path / "cache.db")) as other:
        other.execute("DROP TABLE outputs_v1")
    with closing(encoder), pytest.raises(WoodError, match=r"cannot use .*cache\.db as a cache"):
        encoder.texts(["red gear"])
