"""`evaluate`, as a user runs it."""

import json
import re
from html.parser import HTMLParser

import pytest
from sklearn.metrics import roc_auc_score

from filming import station_pairs
from samples import belt_pairs, write_manifest, yard_pairs
from wood_monitor.messages import OOD_REASONS

MARKUP = '<script>alert("x")</script> [/bold] $\\frac$'
BASELINES = ["pretrained cosine", "kNN", "Mahalanobis", "cosine + kNN + sharpness", "MCM", "CLIP-Energy", "CLIP-BCE"]
BASELINES += ["NPOS", "GL-MCM", "CoOp", "LoCoOp"]


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def evaluate(command, model_folder):
    def run(manifest, *options):
        return command("wood-trainer", "evaluate", manifest, "--model", model_folder, *options)

    return run


def test_labelled_pairs_get_the_figures_of_the_scores_that_score_writes(evaluate, command, model_folder, tmp_path):
    belt = belt_pairs(40, seed=11)
    swapped = [(image, text) for (image, _), (_, text) in zip(belt[:20], belt[20:], strict=True)]
    labels = ["OK", "id", " normal", "ok"] * 10 + ["Misaligned"] * 20 + ["ok", ""]
    manifest = write_manifest(tmp_path, [*belt, *swapped, (b"broken", "gear"), belt[0]], label=labels)
    command("wood-monitor", "score", manifest, "--model", model_folder, "--out", tmp_path / "v.jsonl")
    verdicts = [json.loads(line) for line in (tmp_path / "v.jsonl").read_text().splitlines()][:60]

    result = evaluate(manifest, "--json")
    summary = json.loads(result.out)
    auroc = 100 * roc_auc_score([0] * 40 + [1] * 20, [verdict["score"] for verdict in verdicts])
    assert summary["methods"]["this model"]["misaligned"]["auroc"]["value"] == pytest.approx(auroc, abs=0.2)
    flagged = sum(verdict["status"] == "ood" for verdict in verdicts[40:])
    reasons = {reason: sum(verdict["reason"] == reason for verdict in verdicts[40:]) for reason in OOD_REASONS}
    assert summary["scenarios"]["misaligned"] == {"pairs": 20, "flagged_percent": 5 * flagged, "reasons": reasons}
    assert (summary["generated"], summary["skipped_rows"], summary["scenarios"]["normal"]["pairs"]) == (False, 2, 40)
    assert "line 61 of the pairs: the bytes are in no known image format" in result.err
    assert "line 62 of the pairs: it has no label" in result.err


def test_normal_pairs_get_generated_faults_and_every_baseline(evaluate, tmp_path):
    known = belt_pairs(60, seed=1)
    colours = ["red" if "red" in text else "other" for _, text in known]
    options = {
        "--foreign": write_manifest(tmp_path / "foreign", yard_pairs(10, seed=12)),
        "--train": write_manifest(tmp_path / "train", known, category=colours),
        "--outliers": write_manifest(tmp_path / "outliers", yard_pairs(8, seed=1)),
    }
    manifest = write_manifest(tmp_path / "pairs", [*belt_pairs(29, seed=12), known[0]])
    result = evaluate(manifest, "--json", "--prompt-baselines", *(f"{flag}={value}" for flag, value in options.items()))
    summary = json.loads(result.out)
    counts = {name: scenario["pairs"] for name, scenario in summary["scenarios"].items()}
    assert counts == dict.fromkeys(["normal", "misaligned", "noisy", "sensor_fault", "wrong_word"], 30) | {
        "new_domain": 10,
        "paper_faults": 70,
        "all_faults": 100,
    }
    assert list(summary["methods"]) == ["this model", *BASELINES]
    for method in ("this model", "kNN", "Mahalanobis", "CLIP-Energy", "CLIP-BCE"):
        assert summary["methods"][method]["new_domain"]["auroc"]["value"] > 85, method
    assert summary["methods"]["kNN"]["misaligned"]["auroc"]["value"] == pytest.approx(50, abs=1)
    assert "1 of the images are also in --train" in result.err


def test_a_wrong_word_is_compared_with_the_pairs_that_it_was_put_into(evaluate, tmp_path):
    # Only the belt's texts have a word with a contrary, and its pictures are the familiar ones.
    pairs = [*belt_pairs(15, seed=12), *((image, "yard") for image, _ in yard_pairs(15, seed=12))]
    known = write_manifest(tmp_path / "train", belt_pairs(30, seed=1))
    summary = json.loads(evaluate(write_manifest(tmp_path, pairs), "--json", "--train", known).out)
    assert summary["scenarios"]["wrong_word"]["pairs"] == 15
    assert summary["methods"]["kNN"]["wrong_word"]["auroc"]["value"] == 50


def test_neither_one_group_nor_smaller_batches_change_the_figures(evaluate, tmp_path, monkeypatch):
    pairs, labels = belt_pairs(30, seed=12), ["ok", "odd"] * 15
    usual = json.loads(evaluate(write_manifest(tmp_path, pairs, label=labels), "--json").out)
    monkeypatch.setenv("WOOD_BATCH_SIZE", "7")
    result = evaluate(write_manifest(tmp_path, pairs, label=labels, group=["monday"] * 30), "--json")
    assert json.loads(result.out) == usual
    assert "too few groups to resample (1)" in result.err


def test_the_report_stands_alone_and_users_text_stays_text(evaluate, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    pairs = [(image, MARKUP) for image, _ in belt_pairs(8, seed=13)]
    manifest = write_manifest(tmp_path, pairs, label=["ok"] * 5 + [MARKUP] * 3)
    result = evaluate(manifest, "--report", tmp_path / "new/report.html")
    page = Page(tmp_path / "new/report.html")
    assert MARKUP in result.out
    assert MARKUP in page.text
    assert "script" not in page.tags
    kinds = [address.partition(";")[0] for address in page.addresses]
    assert sorted(kinds) == ["data:image/jpeg"] * 8 + ["data:image/svg+xml"] * 2


@pytest.mark.parametrize(("label", "message"), [("ok", "is labelled as a fault"), ("gear", "the normal labels")])
def test_labels_of_one_class_are_refused_unless_they_are_ignored(evaluate, tmp_path, label, message):
    manifest = write_manifest(tmp_path, belt_pairs(6, seed=13), label=[label] * 6)
    refused = evaluate(manifest)
    assert (refused.status, refused.err.count("\n"), message in refused.err) == (1, 1, True)
    assert json.loads(evaluate(manifest, "--generate", "--json").out)["scenarios"]["noisy"]["pairs"] == 6


def test_a_category_that_fit_omitted_is_tested_as_a_new_domain(command, small_backbone, tmp_path):
    def manifest(name, seed, **columns):
        pairs = [*belt_pairs(30, seed), *yard_pairs(10, seed)]
        return write_manifest(tmp_path / name, pairs, category=[""] * 30 + ["yard"] * 10, **columns)

    train, model = manifest("train", 1), tmp_path / "model"
    fit = ["wood-trainer", "fit", train, "--backbone", small_backbone, "--out", model, "--omit-category"]
    assert "--omit-category yrad: no pair has it; the categories are yard" in command(*fit, "yrad").err
    assert "Fitting on 30 pairs" in command(*fit, "yard").err
    for held_out in (manifest("plain", 2), manifest("labelled", 2, label=["ok"] * 40)):
        result = command("wood-trainer", "evaluate", held_out, "--model", model, "--train", train, "--json")
        summary = json.loads(result.out)
        assert [summary["scenarios"][name]["pairs"] for name in ("normal", "withheld_category")] == [30, 10]
        for method in ("this model", "kNN"):
            assert summary["methods"][method]["withheld_category"]["auroc"]["value"] > 90


def test_footage_with_no_notes_gets_faults_staged_on_its_view(command, camera_model, tmp_path):
    manifest = write_manifest(tmp_path, station_pairs(24, 0, seed=5), source="a" * 24, time=range(24))
    manifest.write_text(re.sub(r'"text": ".*?", ', "", manifest.read_text()))
    result = command("wood-trainer", "evaluate", manifest, "--model", camera_model, "--report", tmp_path / "r.html")
    conclusion = "The monitor alerted on 3 of 3 staged faults, after 7 frames in the median. It raised 0 false alerts"
    assert " ".join(result.out.split()).startswith(conclusion)
    assert conclusion in Page(tmp_path / "r.html").text
