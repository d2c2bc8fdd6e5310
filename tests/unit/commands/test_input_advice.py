import json

import pytest

from wood_monitor.commands.input_advice import setting_for_field, settings_for_keys
from wood_monitor.messages import Position
from wood_monitor.stream.records import Record


def record(value, **headers):
    value = value if isinstance(value, bytes) else json.dumps(value).encode()
    return Record(Position(topic="t", partition=0, offset=0), 0, None, value, headers)


def update(lot):
    before, after = ({"lot": lot, "remark": remark} for remark in ("a long and outdated remark", "red gear"))
    return {"before": before, "after": after, "op": "u", "source": {"name": "the quality database of the plant"}}


@pytest.mark.parametrize(
    ("role", "value", "setting"),
    [
        ("reports", update(1), "report_text_field: after.remark"),
        ("reports", {"at": "2026-01-05 08:00:00", "note": "红色齿轮"}, "report_text_field: note"),
        ("reports", {"part": "bracket-a7f3c9", "note": "bent"}, "report_text_field: note"),
        ("frames", {"url": "https://store.example.org/a.jpg?signature=" + "f" * 200}, "image_uri_field: url"),
    ],
)
def test_the_field_that_holds_the_note_or_the_image_is_named(role, value, setting):
    assert setting_for_field(role, [record(value)]) == setting


def test_an_updated_row_pairs_by_its_new_key():
    frames, reports = [record(b"image", lot=b"%d" % lot) for lot in range(4)], [record(update(lot)) for lot in range(4)]
    assert settings_for_keys(frames, reports) == "frame_key: header:lot and report_key: field:after.lot"
