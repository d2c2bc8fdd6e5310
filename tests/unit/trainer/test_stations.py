"""`fit` calibrates each source, and every interface then gives the same answer."""

import json
from collections import Counter

import pytest

from samples import belt_pairs, write_manifest, yard_pairs
from wood_monitor import Detector
from wood_monitor.data.manifest import Row, read_manifest
from wood_monitor.model.artifact import load_model
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.hardware import choose_hardware
from wood_trainer.data.footage import with_neighbours_grouped
from wood_trainer.fit import fit_model
from wood_trainer.job import Job

CPU = choose_hardware("cpu", "float32")
COLOURS = ("red", "blue", "green", "yellow")


def by_colour(count, seed):
    return [
        (image, next(f"{each} part" for each in COLOURS if each in text)) for image, text in belt_pairs(count, seed)
    ]


@pytest.fixture(scope="module")
def model(tmp_path_factory, small_backbone):
    folder, backbone = tmp_path_factory.mktemp("stations"), Backbone(str(small_backbone), CPU)
    columns = {"source": ["belt"] * 100 + ["yard"] * 60, "time": range(160)}
    rows = read_manifest(write_manifest(folder, by_colour(100, 1) + yard_pairs(60, 1), **columns))
    fit_model(Job(rows, [], folder / "model").checked(backbone), backbone)
    return folder / "model"


def test_each_source_has_its_own_notes_and_threshold(model):
    stations, detector = load_model(model, CPU).stations, Detector(model)
    assert sorted(stations["belt"].vocabulary.notes) == sorted(f"{each} part" for each in COLOURS)
    for source, station in stations.items():
        threshold = detector.score(*by_colour(1, 2)[0], source=source).threshold
        assert sum(score > threshold for score in station.scores) == 0.05 * len(station.scores)


def test_a_slip_capitals_or_a_code_change_no_score(model):
    image = next(image for image, text in by_colour(20, 2) if text == "yellow part")
    notes = ["yellow part", "yelow part", "YELLOW PART", "yellow part, lot 4711"]
    scores = [each.score for each in Detector(model).score_many([(image, note) for note in notes], source="belt")]
    assert scores == pytest.approx([scores[0]] * 4, abs=0.01)


def test_a_wrong_note_is_told_which_would_fit(model):
    red = [(image, "blue part") for image, text in by_colour(60, 2) if text == "red part"]
    found = [each.diagnosis for each in Detector(model).score_many(red, source="belt")]
    ((commonest, count),) = Counter(each and (each.cause, each.fitting_note) for each in found).most_common(1)
    assert (commonest, count > len(red) / 2) == (("wrong_note", "red part"), True)


def test_a_detector_checks_a_picture_with_no_note(model):
    verdict = Detector(model).score(by_colour(1, 2)[0][0], source="belt")
    assert (verdict.status, verdict.checked) == ("ok", ["picture"])


def test_evaluate_opens_with_what_the_daemon_would_have_done(model, command, tmp_path):
    pairs, labels = by_colour(30, 3) + yard_pairs(20, 3), ["ok"] * 30 + ["yard"] * 20
    manifest = write_manifest(tmp_path, pairs, label=labels, source=["belt"] * 50, time=range(0, 200, 4))
    command("wood-monitor", "replay", manifest, "--model", model, "--out", tmp_path / "out.jsonl")
    messages = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    frames = [each["type"] for each in messages].index("alert") - 30

    summary = json.loads(command("wood-trainer", "evaluate", manifest, "--model", model, "--json").out)
    belt = summary["sources"]["belt"]
    assert belt["faults"] == [{"name": "yard", "frames_to_alert": frames, "seconds_to_alert": 4 * (frames - 1)}]
    assert (belt["false_alerts"], belt["false_alerts_a_day"], belt["normal_frames"]) == (0, 0, 30)
    assert summary["conclusion"].startswith(f"The monitor alerted on 1 of 1 labelled faults, after {frames} frames")


def test_an_alert_on_frames_labelled_normal_is_false(model, command, tmp_path):
    pairs, labels = yard_pairs(30, 3) + by_colour(2, 3), ["ok"] * 31 + ["odd"]
    manifest = write_manifest(tmp_path, pairs, label=labels, source=["belt"] * 32, time=range(0, 32 * 3600, 3600))
    summary = json.loads(command("wood-trainer", "evaluate", manifest, "--model", model, "--json").out)
    belt = summary["sources"]["belt"]
    assert (belt["false_alerts"], belt["false_alerts_a_day"], belt["faults"]) == (1, 0.8, [])


def test_neighbours_in_time_are_held_out_together_and_no_batch_is_held_out_whole():
    rows = [Row("", str(at), bytes([at]), "gear" if at < 120 else "bolt", "belt", time=at) for at in range(144)]
    groups = [row.group for row in with_neighbours_grouped(rows[::-1])][::-1]
    assert [len(set(groups[part])) for part in (slice(10), slice(120), slice(120, None))] == [1, 12, 12]
