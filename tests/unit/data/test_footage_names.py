"""What recorders call their files."""

import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from videos import recording
from wood_monitor.data.footage_names import read_names
from wood_monitor.data.manifest import read_manifest
from wood_monitor.errors import WoodError
from wood_monitor.settings import load_settings

MANUAL = (Path(__file__).parents[3] / "docs/footage.md").read_text()
RECORDERS = re.findall(r"^\| (\w[^|]*) \| `(.+)` \| `(.*%.*)` \|$", MANUAL, re.MULTILINE)
TIME = datetime(2026, 3, 1, 13, 10, 5, tzinfo=UTC).timestamp()


def read(*names, **settings):
    found = read_names(Path("/site"), [Path("/site", name) for name in names], load_settings(**settings))
    return [(each.source, each.time and each.time - TIME) for each in found]


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("dock_20260301_131005.mp4", "dock"),
        ("dock_20260301131005_20260301132005.mp4", "dock"),
        ("dock/2026-03-01T14-10-05+0100.mp4", "dock"),
        ("dock/2026-03-01T08-10-05-0500.mp4", "dock"),
        ("dock_2026-03-01_14-10-05 GMT+1.mp4", "dock"),
        ("ch1-01-2026-03-01_13-10-05.mp4", "ch1-01"),
        ("dock/2026/03/01/13/10/05.jpg", "dock"),
        ("2026-03-01/1/20260301_131005.mp4", "1"),
        ("dock 2026-03-01 at 1.10.05 PM.mov", "dock"),
        ("dock_01.03.2026_13.10.05.avi", "dock"),
        ("PXL_20260301_131005000.mp4", "PXL"),
        ("2026-03-01/13-10-05.mp4", "site"),
        ("2026-03-01/dock/20260301131005.mp4", "dock"),
        ("2026/03/01/dock_20260301131005.mp4", "dock"),
        ("2026/20260301131005.mp4", "2026"),
    ],
)
def test_the_default_reads_a_date_with_its_time(name, source):
    assert read(name) == [(source, 0)]


@pytest.mark.parametrize(
    "name", ["10.20.30.40.mp4", "dock/2026-03-01/17.jpg", "cam_01_02.mp4", "000000000001.png", "01-01-03-01-02.mp4"]
)
def test_other_digits_are_no_time(name):
    assert read(name)[0][1] is None


def test_days_are_in_the_order_that_all_the_names_allow():
    assert read("28-02-2026_13.10.05.jpg", "01-03-2026_13.10.05.jpg") == [("site", -86_400), ("site", 0)]
    with pytest.raises(ValueError, match="set `date_order`"):
        read("Dock - 3-1-2026, 1.10.05pm.mp4")
    assert read("Dock - 3-1-2026, 1.10.05pm.mp4", date_order="month_first") == [("Dock", 0)]


@pytest.mark.parametrize(
    "names",
    [
        ["2026-03-01/13/dock/10.05.mp4"],
        ["13.10.05-13.20.05[M][0@0][0].dav"],
        ["dock_20260301_1310.mp4"],
        ["dock_01Mar2026_131005.mp4"],
        ["dock/20260301/13/10.mp4"],
        ["recordings/2026-03-01/13/dock/10.05.mp4"],
        ["DJI_20260301131005_0001_D.MP4", "DJI_20260301141005_0002_D.MP4"],
        ["car/2026-03-01_13-10-05-front.mp4", "car/2026-03-01_13-10-05-back.mp4"],
        ["dock_260301_131005.mp4"],
        ["dock/2026-03-01/1359.jpg", "dock/2026-03-01/1400.jpg"],
        ["dock/2026/03/01/snap_13-10.jpg"],
        ["dock/2026-03-01/1310.mp4"],
        ["07-20260301131005.mkv", "08-20260301141005.mkv"],
    ],
)
def test_names_whose_time_or_source_would_be_a_guess_are_refused(names):
    with pytest.raises(ValueError, match="set `footage_pattern`"):
        read(*names)
    assert {time for _, time in read(*names, footage_pattern="*")} == {None}


@pytest.mark.parametrize("counts", [range(1, 40), range(1, 1400), range(1150, 1210)])
def test_counts_in_a_days_folder_are_no_minutes(counts):
    assert set(read(*(f"dock/2026-03-01/{count:04}.jpg" for count in counts))) == {("dock", None)}


def test_a_count_after_a_hyphen_is_no_zone():
    assert {time for _, time in read(*(f"20260301T131005-{count:04}.jpg" for count in (99, 100, 101)))} == {0}


def test_counts_that_look_like_times_lose_no_picture(tmp_path):
    frames, _ = told_of(tmp_path, [f"a/20260301_{count:06}.jpg" for count in range(62)])
    assert frames == [("a", second) for second in range(62)]


def test_the_manual_has_patterns_for_six_recorders():
    assert len(RECORDERS) == 6


@pytest.mark.parametrize(("recorder", "name", "pattern"), RECORDERS)
def test_the_manuals_patterns_read_its_examples(recorder, name, pattern):
    assert read(name, footage_pattern=pattern) == [("dock", 0)]


@pytest.mark.parametrize(
    ("pattern", "cause"), [("%H-%M.mp4", "a year"), ("{camera}/*", "only these"), ("%Y%m%d%I", "%p")]
)
def test_a_pattern_that_cannot_give_a_time_is_refused(pattern, cause):
    with pytest.raises(WoodError, match=f"footage_pattern.*{cause}"):
        load_settings(footage_pattern=pattern)


def told_of(folder, names, **settings):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(recording("mp4", 20) if name.endswith(".mp4") else b"")
    rows = read_manifest(folder, fps=1, notify=(told := []).append, settings=load_settings(**settings))
    return [(row.source, row.time % TIME) for row in rows], [line for line in told if not line.startswith("Reading")]


def test_what_was_understood_is_told(tmp_path):
    names = ["2026-03-01/13/dock/10.05.mp4", "2026-03-01/13/gate/10.06.mp4", "exports/monday.mp4"]
    assert told_of(tmp_path, names, footage_pattern="%Y-%m-%d/%H/{source}/%M.%S.mp4") == (
        [("dock", 0), ("dock", 1), ("gate", 1), ("gate", 2)],
        [
            "Leaving out 1 of the files, as they do not fit `footage_pattern` (first: exports/monday.mp4)",
            "Source dock: 2 frames, 0 with notes, from 2026-03-01 13:10:05 to 2026-03-01 13:10:06 UTC",
            "Source gate: 2 frames, 0 with notes, from 2026-03-01 13:10:06 to 2026-03-01 13:10:07 UTC",
        ],
    )


@pytest.mark.parametrize(
    ("names", "times"),
    [
        (["a/20260301131005.jpg", "a/20260301132005.jpg", "a/lastsnap.jpg"], [0, 600]),
        (["a/2026-03-01/3/3-video.mp4", "a/2026-03-01/4/4-video.mp4", "a/2026-03-01/4/alarm.jpg"], [0, 1, 2, 3]),
    ],
)
def test_a_still_with_no_time_is_named_and_disturbs_no_other_frame(tmp_path, names, times):
    frames, told = told_of(tmp_path, names)
    assert (frames, names[-1] in told[0]) == ([("a", time) for time in times], True)
