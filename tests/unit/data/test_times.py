"""A time is read rightly, or refused with its cause."""

from datetime import UTC, datetime

import pyarrow
import pyarrow.parquet
import pytest

from wood_monitor.data.manifest import read_manifest
from wood_monitor.data.times import parse_times
from wood_monitor.errors import WoodError
from wood_monitor.settings.files import FileSettings

NINE = datetime(2026, 3, 1, 9, 5, tzinfo=UTC).timestamp()


def read(*cells, **settings):
    return [each if isinstance(each, float) else str(each) for each in parse_times(cells, FileSettings(**settings))]


@pytest.mark.parametrize(
    "cell",
    [
        *("2026-03-01T09:05:00Z", "2026-03-01 9:05", "2026-03-01 10:05:00 +0100", "2026-03-01 09:05:00 UTC"),
        *("2026/3/1 9:05:00", "2026.03.01 09:05", "2026:03:01 09:05:00", "2026-03-01 09:05:00,000"),
        *("01.03.2026 09:05", "1.3.2026, 09:05:00", "1 March 2026 09:05", "March 1, 2026 9:05 AM", "01-Mar-26 09:05"),
        *("Sun, 01 Mar 2026 09:05:00 GMT", "Sun Mar  1 09:05:00 2026", "Sun Mar 01 2026 10:05:00 GMT+0100 (CET)"),
        *("2026-03-01T09-05-00", "1.3.2026 09.05.00", "20260301_090500", "2026-W09-7T09:05", "2026年3月1日 9:05"),
        *("2026-03-01 10:05 GMT +01:00", "2026-03-01 10:05 (UTC+1)", "2026-03-01 04:05:00 EST-0500"),
        *("2026-03-01 04:05:00 -0500 EST", "2026-03-01T10:05+01:00[Europe/Paris]", "01/Mar/2026:09:05:00 +0000"),
        *("March 1, 2026 at 9:05 a.m.", "Sun Mar  1 09:05:00 UTC 2026", "1772355900000000", "1772355900000000000"),
        *("Sun 2026-03-01 09:05", "09:05 2026/03/01", "Sunday, March 1, 2026 9:05", "01MAR2026:09:05:00"),
        *("202603010905", "20260301090500", "20260301T090500", "1772355900", "1772355900,0", "1772355900000"),
    ],
)
def test_ordinary_spellings_give_the_same_time(cell):
    assert read(cell) == [NINE]


@pytest.mark.parametrize(
    ("cell", "setting", "value"),
    [
        ("3/1/2026 9:05 AM", "date_order", "month_first"),
        ("01/03/2026 09:05", "date_order", "day_first"),
        ("3/1/26 9:05", "date_order", "month_first"),
        ("26-03-01 09:05", "date_order", "year_first"),
        ("46082.378472", "bare_times", "excel"),
        ("46082,3784722222", "bare_times", "excel"),
    ],
)
def test_a_time_with_two_meanings_names_the_setting_that_settles_it(cell, setting, value):
    (problem,) = read(cell)
    assert (f"set `{setting}`" in problem, value in problem) == (True, True)
    assert read(cell, **{setting: value}) == [NINE]


def test_one_date_settles_the_order_of_its_column():
    assert (
        read("1/3/2026 9:05", "13/3/2026 9:05") == read("3/1/2026 9:05", "3/13/2026 9:05") == [NINE, NINE + 12 * 86_400]
    )
    assert all("date_order" in each for each in read("13/3/2026", "3/13/2026"))


def test_seconds_from_the_start_may_pass_through_excels_range():
    assert read("60", "46082.5") == [60, 46082.5]
    assert read("46082.5", bare_times="elapsed") == [46082.5]


@pytest.mark.parametrize(
    "cell",
    [
        *("09:05", "March 1", "March 2026", "Monday 9:05", "31.02.2026", "2026-13-01", "2026/13/01 09:05", "-5"),
        *(
            "2026-03-01 09:05 CST",
            "2026-03-01 09.05",
            "2026-03-01 09:05 (CET)",
            "2026-03-01T09-05",
            "2026-03-01 25:00",
            "1.77236E+09",
            "310320260905",
            "01032026090500",
            "9" * 400,
        ),
    ],
)
def test_what_would_need_a_guess_is_refused(cell):
    assert read(cell)[0].startswith(f"its time, {cell[:40]}, ")


@pytest.mark.parametrize("time", ["9:05", "090500", "10:05:00+01:00", "9:05 a.m."])
def test_a_manifest_may_have_the_date_in_a_column_of_its_own(tmp_path, time):
    (path := tmp_path / "pairs.csv").write_text(f"image;text;date;time\na.jpg;gear;01.03.2026;{time}\n")
    assert read_manifest(path)[0].time == NINE


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_parquet_may_have_nanoseconds(tmp_path, zone):
    times = pyarrow.array([int(NINE) * 10**9 + 250_000_789], pyarrow.timestamp("ns", zone))
    pyarrow.parquet.write_table(
        pyarrow.table({"image": ["a.jpg"], "text": ["gear"], "time": times}), tmp_path / "a.parquet"
    )
    assert read_manifest(tmp_path / "a.parquet")[0].time == pytest.approx(NINE + 0.25, abs=2e-6)


@pytest.fixture
def noted(tmp_path):
    """Gives the notes of four pictures that are a minute apart from 09:05, and what is said of them."""
    (tmp_path / "dock").mkdir()
    for minute in range(5, 9):
        (tmp_path / f"dock/20260301_090{minute}00.jpg").touch()

    def noted(table, name="notes.csv", **settings):
        (tmp_path / name).write_text(table)
        rows = read_manifest(tmp_path, notify=(told := []).append, settings=FileSettings(**settings))
        return "".join(row.text or "-" for row in rows), " ".join(told)

    return noted


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        ("start,text\n0,a\n2:00,b", {}),
        ("start,text\n0:00,a\n0:02:00,b", {}),
        ("start,text\n9:05,a\n9:07,b", {"bare_times": "time_of_day"}),
        ("start,text\n8:00 AM,a\n9:07 AM,b", {}),
        ("date,start,end,text\n2026-03-01,9:05,9:07,a\n2026-03-01,09:07:00,,b", {}),
        ("date,start,end,text\n2026-02-28,23:50,9:07,a\n2026-03-01,9:07,,b", {}),
        ("start;text\n01.03.2026 09:05;a\n01.03.2026 09:07;b", {}),
        ("start,text\n3/1/2026 9:05 AM,a\n3/1/2026 9:07 AM,b", {"date_order": "month_first"}),
        ("start,text\n46082.378472,a\n46082.379861,b", {"bare_times": "excel"}),
    ],
)
def test_notes_find_their_frames(noted, table, settings):
    assert noted(table, **settings)[0] == "aabb"
    for setting in settings:
        with pytest.raises(WoodError, match=f"line 2.*set `{setting}`"):
            noted(table)


def test_a_table_may_be_named_after_its_source_unless_it_is_of_other_things(noted):
    assert noted("image,label\na.jpg,ok", "Dock.csv")[0] == "----"
    assert noted("start,text\n0,a\n120,b", "Dock.csv")[0] == "aabb"


@pytest.mark.parametrize(
    ("name", "named"), [("notes.csv", "columns stop"), ("gate.csv", "gate.csv"), ("dock.xlsx", "dock.xlsx")]
)
def test_a_column_or_a_table_that_is_not_read_is_named(noted, name, named):
    assert named in noted("start,stop,text\n0,60,a", name)[1]
