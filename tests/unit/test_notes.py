import pytest

from wood_monitor.data.manifest import Row
from wood_monitor.notes import without_codes, without_patterns
from wood_monitor.settings import load_settings
from wood_trainer.data.notes import as_read, note_habits


@pytest.mark.parametrize(
    ("note", "kept"),
    [
        ("belt clear, lot 17", "belt clear"),
        ("Batch no. 7: two red gears", "two red gears"),
        ("gear A-20417 on the belt", "gear on the belt"),
        ("[#12] belt clear", "belt clear"),
        ("2 bottles,  12 caps.", "2 bottles,  12 caps."),
        ("a parking lot", "a parking lot"),
    ],
)
def test_codes_go_and_counts_stay(note, kept):
    assert without_codes(note) == kept


def test_a_users_patterns_match_in_any_case():
    assert without_patterns("Belt clear - Shift B, by JK", [r"shift \w", r"by \w+$"]) == "Belt clear"


@pytest.mark.parametrize(
    ("notes", "has_footage", "setting", "drops"),
    [
        ("belt clear, lot {n}", False, "auto", True),
        ("a lesion of {n} mm", False, "auto", False),
        ("a lesion of {n} mm", True, "auto", True),
        ("belt clear, lot {n}", True, False, False),
    ],
)
def test_codes_are_dropped_where_notes_repeat_or_come_from_cameras(notes, has_footage, setting, drops):
    rows = [Row("", "", bytes([n]), notes.format(n=n)) for n in range(40)]
    assert note_habits(rows, load_settings(ignore_codes=setting), has_footage).drops_codes == drops


def test_patterns_apply_to_their_own_source():
    settings = load_settings(sources={"a": {"ignore_patterns": "shift ."}})
    rows = [Row("", "", b"", "clear shift B", source) for source in "ab"]
    assert [row.text for row in as_read(rows, settings, False)] == ["clear", "clear shift B"]
