"""The trainer and `replay` on fixed cameras' footage."""

import json
import random
from collections import Counter
from dataclasses import replace

import pytest

from filming import station_pairs
from samples import belt_pairs, write_manifest, yard_pairs
from wood_monitor.data.manifest import Row, read_manifest
from wood_monitor.model.artifact import load_model
from wood_monitor.model.hardware import choose_hardware
from wood_trainer.data.audit import audit
from wood_trainer.data.footage import find_footage, in_stretches, share_next_to

START = 1_767_225_600


def rows_of(pairs, source=""):
    return [Row(str(n), f"{source}{n}", image, text, source, time=START + n) for n, (image, text) in enumerate(pairs)]


def time_in_a_manifest(cell, folder):
    return read_manifest(write_manifest(folder, belt_pairs(1, seed=0), time=[cell]))[0].time


@pytest.fixture(scope="module")
def footage():
    return rows_of(station_pairs(60, 0), "a") + rows_of(station_pairs(60, 1), "b")


@pytest.mark.parametrize("cell", ["2026-01-01T01:00:00+01:00", "2026-01-01 00:00", START, f"{START}000", f"{START},0"])
def test_a_time_is_read_as_people_save_it(cell, tmp_path):
    assert time_in_a_manifest(cell, tmp_path) == START


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("20260301", 1_772_323_200),
        (20260301.0, 1_772_323_200),
        ("202603011200", 1_772_366_400),
        (202603011201, 1_772_366_460),
        ("20260301120000", 1_772_366_400),
        ("20260301120000.5", 1_772_366_400.5),
        ("0", 0),
        ("90", 90),
        ("20000000", 20_000_000),
        ("1772366400", 1_772_366_400),
        ("1772366400500", 1_772_366_400.5),
    ],
)
def test_digits_are_a_date_in_utc_only_where_they_spell_one(cell, seconds, tmp_path):
    assert time_in_a_manifest(cell, tmp_path) == seconds


@pytest.mark.parametrize("named", [True, False])
def test_cameras_are_found_among_photographs_with_or_without_their_names(footage, named):
    rows = [row if named else replace(row, source="") for row in footage + rows_of(yard_pairs(30, seed=1), "photos")]
    assert sorted(find_footage(rows)) == [list(range(60)), list(range(60, 120))]


def test_photographs_of_one_kind_are_no_footage():
    assert find_footage(rows_of(belt_pairs(100, seed=1))) == []


@pytest.mark.parametrize("grouped", [False, True])
def test_neighbouring_frames_never_fall_into_different_groups(footage, grouped):
    rows = [replace(row, group=f"{row.source}{row.time // 3}" if grouped else "") for row in footage]
    random.Random(0).shuffle(rows)
    groups = {(row.source, row.time): row.group for row in in_stretches(rows, find_footage(rows))}
    assert len(set(groups.values())) == 12
    assert all(groups.get((source, time + 1), group) == group for (source, time), group in groups.items())


@pytest.mark.parametrize("recurs", ["group", "file"])
def test_a_group_or_a_file_that_recurs_costs_no_more_than_the_gaps(footage, recurs):
    again = {"group": "lot 1"} if recurs == "group" else {"image": footage[0].image}
    rows = [row if n % 2 else replace(row, **again) for n, row in enumerate(footage[:60])]
    kept = in_stretches(rows, [list(range(60))])
    assert (len(kept), len({row.group for row in kept})) == (60 - 11, 12)
    assert len({row.group for row in kept if row.time % 2 == 0}) == 1


def test_check_takes_footage_for_what_it_is_and_names_a_bad_time(footage):
    rows = [replace(row, text="belt running") for row in footage]
    rows[3] = replace(rows[3], time=None, time_problem="noon")
    assert [(problem.kind, problem.place) for problem in audit(rows)] == [("bad_time", "3")]


def test_a_test_set_that_was_drawn_from_the_training_footage_is_noticed(footage):
    assert share_next_to(footage[:60:10], [row for n, row in enumerate(footage[:60]) if n % 10]) > 0.6
    assert share_next_to(footage[:60], footage[60:]) == 0


def test_fit_seeds_each_camera_and_foretells_its_false_alarms(camera_model):
    model = load_model(camera_model, choose_hardware("cpu", "float32"))
    assert (sorted(model.seeds), model.description.drops_codes) == (["a", "b"], True)
    flagged = model.description.training["latest_frames_flagged"]
    assert sorted(flagged) == ["a", "b"]
    assert max(flagged.values()) < 0.3


@pytest.fixture
def replay(command, camera_model, tmp_path):
    def run(pairs, *flags, **columns):
        manifest, out = write_manifest(tmp_path, pairs, **columns), tmp_path / "out.jsonl"
        result = command("wood-monitor", "replay", manifest, "--model", camera_model, "--out", out, *flags)
        return result, [json.loads(line) for line in out.read_text().splitlines()] if out.exists() else []

    return run


def test_replay_goes_by_the_records_time_whatever_their_order_and_the_batch_size(replay, monkeypatch, tmp_path):
    pairs = station_pairs(5, 0, seed=5) + station_pairs(10, 1, seed=5) + station_pairs(15, 0, seed=6)
    pairs = [(image, f"{text}, lot {4700 + n}") for n, (image, text) in enumerate(pairs)]
    times = list(range(START, START + 30))
    for batch_size, order, flags in (("1", 1, []), ("16", -1, ["--cache", tmp_path / "cache.db"])):
        monkeypatch.setenv("WOOD_BATCH_SIZE", batch_size)
        result, messages = replay(pairs[::order], *flags, source="a" * 30, time=times[::order])
        firing, resolved = (message for message in messages if message["type"] == "alert")
        assert (firing["diagnosis"]["other_source"], firing["fired_at"]) == ("b", "2026-01-01T00:00:11Z")
        assert resolved["resolved_at"] == "2026-01-01T00:00:25Z"
        assert Counter(each["diagnosis"]["cause"] for each in messages if each.get("status") == "ood")["moved"] == 10
        assert "It shows the view of b." in result.out


def test_replay_checks_a_camera_that_has_no_notes(replay, monkeypatch):
    pairs = [(image, None) for image, _ in station_pairs(3, 0, seed=5) + station_pairs(7, 0, seed=5, pan=0.2)]
    assert "set `notes: false`" in replay(pairs, source="a" * 10)[0].err
    monkeypatch.setenv("WOOD_NOTES", "false")
    result, messages = replay(pairs, source="a" * 10)
    assert [each.get("status") for each in messages] == ["ok"] * 3 + ["ood"] * 7 + [None]
    assert (messages[-1]["diagnosis"]["direction"], "one second apart" in result.err) == ("right", True)


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ("noon", "line 2 of the manifest: its time, noon"),
        ("20260231120000", "its time, 20260231120000"),
        ("", "has no `time`"),
    ],
)
def test_replay_refuses_a_wrong_time_before_it_writes(replay, time, message):
    result, messages = replay(station_pairs(2, 0), time=[START, time])
    assert (result.status, message in result.err, messages) == (1, True, [])


def test_replay_refuses_a_source_whose_name_the_daemon_would_refuse(replay):
    result, messages = replay(station_pairs(1, 0), source=["a" * 1025])
    assert (result.status, "over 1024 characters" in result.err, messages) == (1, True, [])


@pytest.mark.parametrize("skips", [True, False])
def test_a_verdict_says_whether_its_frame_was_unchanged(replay, monkeypatch, skips):
    monkeypatch.setenv("WOOD_BATCH_SIZE", "1")
    monkeypatch.setenv("WOOD_SKIP_UNCHANGED", str(skips))
    # A pair that it was fitted on, since a random backbone may doubt the note of any other.
    _, verdicts = replay(station_pairs(1, 0) * 4, source="a" * 4)
    assert [verdict["unchanged"] for verdict in verdicts] == [False, False, skips, skips]
    assert {verdict["status"] for verdict in verdicts} == {"ok"}


def test_a_challenger_is_fitted_on_every_pair_of_its_pool_with_the_labelled_ones(command, camera_model, tmp_path):
    registry, frames = tmp_path / "registry", station_pairs(144, 0)
    base = write_manifest(tmp_path / "base", frames[:120], source="a" * 120, time=range(120))
    labelled = write_manifest(tmp_path / "labelled", frames[120:], source="a" * 24, label=["ok"] * 24)
    assert command("wood-trainer", "promote", camera_model, "--registry", registry).status == 0

    result = command("wood-trainer", "retrain", "--registry", registry, "--base", base, "--data", labelled, "--json")
    pools = json.loads(result.out)["pairs"]
    assert (pools["trained on"] + pools["frozen"], pools["recent"]) == (120 - 11 + 24, 0)
    assert f"Fitting on {pools['trained on']} pairs" in result.err
