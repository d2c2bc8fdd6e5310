import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wood_monitor.data.manifest import read_manifest
from wood_monitor.messages import Position
from wood_monitor.settings import Settings
from wood_monitor.stream.records import Record, parse_frame, parse_report

DEFAULTS = Settings.model_construct()
IMAGE = b"\xff\xd8 pixels"
BASE64 = base64.b64encode(IMAGE).decode()


def record(value, key=b"k", **headers):
    value = json.dumps(value).encode() if isinstance(value, dict) else value
    return Record(Position(topic="t", partition=1, offset=7), 0.0, key, value, headers)


def test_a_raw_frame_takes_its_id_from_its_header_or_else_its_key():
    named = parse_frame(record(IMAGE, id=b"f1", source=b"cam"), DEFAULTS)
    bare = parse_frame(record(IMAGE), DEFAULTS)
    assert (named.id, named.source, named.key, named.image) == ("f1", "cam", b"k", IMAGE)
    assert (bare.id, bare.source, bare.text, bare.problem) == ("k", "default", None, None)


@pytest.mark.parametrize("image", [BASE64, f"data:image/jpeg;base64,{BASE64}", f"{BASE64[:4]}\r\n{BASE64[4:]}"])
def test_a_json_frame_may_carry_its_text_and_a_numeric_id(image):
    frame = parse_frame(record({"id": 0, "source": "cam", "image": image, "text": ""}, key=None), DEFAULTS)
    assert (frame.id, frame.source, frame.image, frame.text, frame.problem) == ("0", "cam", IMAGE, "", None)


def test_json_records_without_keys_join_by_id_under_the_users_field_names():
    settings = Settings.model_construct(id_field="serial", image_field="jpg", text_field="note")
    frame = parse_frame(record({"serial": 12, "jpg": BASE64}, key=None), settings)
    report = parse_report(record({"serial": "12", "note": "gear"}, key=None), settings)
    assert (frame.key, frame.image, report.key, report.text) == (b"12", IMAGE, b"12", "gear")


def test_field_names_may_lead_into_objects_and_differ_between_the_topics():
    settings = Settings.model_construct(
        id_field="meta.serial", image_uri_field="file.path", report_id_field="part", report_text_field="qa.note"
    )
    frame = parse_frame(record({"meta": {"serial": 12}, "file.path": "/a.png", "image": None}, key=None), settings)
    report = parse_report(record({"part": 12, "qa": {"note": "gear"}}, key=None), settings)
    assert (frame.key, frame.image_uri, frame.problem) == (b"12", "/a.png", None)
    assert (report.key, report.text) == (b"12", "gear")


@pytest.mark.parametrize(
    ("bad", "frame_id", "cause"),
    [
        (record(None), "k", "empty_image"),
        (record(IMAGE, key=None), "t/1/7", "missing_key"),
        (record(b'{"id": "a", '), "k", "bad_json"),
        (record(b'{"a":' * 100_000), "k", "bad_json"),
        (record({"id": "a", "image": "not base64!"}), "a", "bad_base64"),
        (record({"id": "a", "url": "frames/a.jpg"}), "a", "missing_image"),
        (record({"id": "a", "image_uri": "a" * 5000}), "a", "bad_field"),
        (record({"id": "a", "image": BASE64, "text": ["x"]}), "a", "bad_field"),
        (record(IMAGE, id=b"x" * 5000), "x" * 1024, "bad_field"),
    ],
    ids=lambda value: value[:14] if isinstance(value, str) else "",
)
def test_an_unreadable_frame_keeps_its_id_and_names_the_cause(bad, frame_id, cause):
    frame = parse_frame(bad, DEFAULTS)
    assert (frame.id, frame.problem.cause) == (frame_id, cause)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("\ufeff傷あり".encode(), "傷あり"),
        (b"", ""),
        (b"{see above}", "{see above}"),
        (b'{"A" side} scratched', '{"A" side} scratched'),
        (b'{"grade": "B"} small dent', '{"grade": "B"} small dent'),
        (b"{} no notes", "{} no notes"),
        (b"42", "42"),
        ({"text": "gear"}, "gear"),
        (b'\xef\xbb\xbf {\r\n "text": "two\nlines"}\r\n', "two\nlines"),
        ({"text": "half \ud83d"}, "half ?"),
        (json.dumps("geprüft:\nkeine Mängel").encode(), "geprüft:\nkeine Mängel"),
        (json.dumps(json.dumps({"text": "encoded twice"})).encode(), "encoded twice"),
        (b'"A" side, "B" side', '"A" side, "B" side'),
        (b'["A"] is worn', '["A"] is worn'),
        (b"from a PLC\0\0\0\0", "from a PLC"),
        (b"\x0201034531\x1d10ABC\x03", "\x0201034531\x1d10ABC\x03"),
        (b"None", "None"),
    ],
)
def test_a_report_is_text_or_json(value, text):
    report = parse_report(record(value), DEFAULTS)
    assert (report.text, report.problem) == (text, None)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (record(b"Gr\xf6\xdfe"), "not_utf8"),
        (record({"note": "gear"}), "missing_text"),
        (record(b'{"text": "cut sh'), "bad_json"),
        (record(None), "missing_text"),
        *((record(nothing), "missing_text") for nothing in (b"null\n", b"NaN", b'{"text": NaN}', b'{"text": null}')),
        *((record("worn gear".encode(name)), "not_utf8") for name in ("utf-16", "utf-16-le", "utf-16-be")),
        (record(b'\0\0\0\0\x07{"text": "gear"}'), "wrong_format"),
        (record(b"\0\0\0\0\x07\x08gear"), "wrong_format"),
        (record(b"\x08\x07\x12\x04gear"), "wrong_format"),
        (record(b'[{"text": "gear"}]'), "wrong_format"),
        (record(b'["gear"]'), "wrong_format"),
        (record(b"gear", key=None), "missing_key"),
    ],
)
def test_an_unreadable_report_names_the_cause(bad, cause):
    assert parse_report(bad, DEFAULTS).problem.cause == cause


@pytest.mark.parametrize(
    "wrap", [lambda text: {"image": text}, lambda text: f"data:image/jpeg;base64,{text}".encode(), str.encode]
)
@pytest.mark.parametrize("encode", [base64.b64encode, lambda image: base64.urlsafe_b64encode(image).rstrip(b"=")])
def test_base64_may_be_bare_unpadded_or_in_either_alphabet(wrap, encode):
    image = b"\xff\xd8\xff\xfb\xef\xbe\x01"
    assert parse_frame(record(wrap(encode(image).decode())), DEFAULTS).image == image


@pytest.mark.parametrize("start", [b"\0\0\0\x1cftypavif", b"\0\0\0\x0cjP  ", bytes(128) + b"DICM", b"\0\0\1\0\1\0"])
def test_an_image_that_starts_with_zeros_is_not_taken_for_a_registered_value(start):
    assert parse_frame(record(start + b"..\xff\xd8\xff"), DEFAULTS).problem is None


@pytest.mark.parametrize("key", [b"17", b'"17"', b'{"id":17}', b'{"schema": {}, "payload": {"id": "17"}}'])
def test_a_key_that_a_serializer_has_wrapped_joins_as_the_plain_one(key):
    assert parse_report(record(b"gear", key), DEFAULTS).key == parse_frame(record(IMAGE, key), DEFAULTS).key == b"17"


@pytest.mark.parametrize(
    ("place", "key"),
    [
        ("key", b'{"line":2,"lot":"a"}'),
        ("key:lot", b"a"),
        ("header:lot", b"b"),
        ("field:of.lot", b"c"),
        ("header:no", None),
    ],
)
def test_either_side_may_take_its_key_from_elsewhere(place, key):
    settings = Settings.model_construct(frame_key=place, report_key=place)
    given = {"key": b'{"line":2,"lot":"a"}', "lot": b"b"}
    frame = parse_frame(record({"id": "f", "image": BASE64, "of": {"lot": "c"}}, **given), settings)
    report = parse_report(record({"id": "r", "text": "gear", "of": {"lot": "c"}}, **given), settings)
    assert (frame.id, frame.key, report.key) == ("f", key, key)
    assert {each.problem and each.problem.cause for each in (frame, report)} == {None if key else "missing_key"}


def test_an_unreadable_report_keeps_its_key_so_that_its_frame_is_not_called_unpaired():
    assert parse_report(record(b"\xff", b'"k"'), DEFAULTS).key == b"k"


ANY_JSON = st.recursive(st.none() | st.floats() | st.integers() | st.text(st.characters()), st.lists, max_leaves=3)
ANY_FIELDS = st.dictionaries(st.sampled_from(["id", "source", "image", "image_uri", "text"]), ANY_JSON)


@given(st.none() | st.binary() | ANY_FIELDS, st.none() | st.binary())
def test_any_record_gives_a_frame_with_a_publishable_id_and_an_image_or_a_cause(value, key):
    frame, report = parse_frame(record(value, key), DEFAULTS), parse_report(record(value, key), DEFAULTS)
    assert frame.id.encode()
    assert frame.source.encode()
    assert bool(frame.image) + bool(frame.image_uri) + bool(frame.problem) == 1
    assert report.key or report.problem


@pytest.mark.parametrize("place", ["whole", "field"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((null, "missing_text") for null in ("nan", "NULL", "\\N", "<NA>")),
        *((wrapped, "wrong_format") for wrapped in ("{'text': 'gear'}", "Struct{text=gear}", '<?xml version="1.0"?>')),
        ("g\x01e\x05ar", "wrong_format"),
        ("шестерня".encode("utf-16-le").decode(), "wrong_format"),
    ],
)
def test_what_is_no_note_is_refused_wherever_it_stands(text, cause, place):
    value = text.encode() if place == "whole" else {"text": text}
    assert parse_report(record(value), DEFAULTS).problem.cause == cause


@pytest.mark.parametrize("value", [b"[null]", b"[1, 2]", b"\0\0\0", b'{"text": false}', b'{"text": Infinity}'])
def test_other_values_that_hold_no_note_are_refused(value):
    assert parse_report(record(value), DEFAULTS).problem


@pytest.mark.parametrize("text", ["[1] red gear", "[see above]", "\x02A7\x03", "None", "<3 mm"])
def test_a_note_that_only_resembles_those_is_kept(text):
    assert parse_report(record(text.encode()), DEFAULTS).text == text


def test_a_frame_whose_own_text_is_nan_needs_a_report():
    frame = parse_frame(record({"image": BASE64, "text": "nan"}), DEFAULTS)
    assert (frame.text, frame.problem) == (None, None)


def test_a_whole_number_that_was_written_as_a_float_is_the_same_key():
    settings = Settings.model_construct(report_key="field:lot")
    assert parse_report(record({"lot": 17.0, "text": "gear"}), settings).key == b"17"


@pytest.mark.parametrize("start", [b"RIFF....WEBP", b"BM6\0", b"II*\0", b"MM\0*", b"GIF89a"])
@pytest.mark.parametrize("quote", [b"", b'"'])
def test_a_frame_may_be_any_usual_format_in_base64(start, quote):
    assert parse_frame(record(quote + base64.b64encode(start + IMAGE) + quote), DEFAULTS).image == start + IMAGE


@pytest.mark.parametrize("note", ["[12]", '"A"', '{"text": "gear"}'])
def test_under_the_format_text_the_value_is_the_note(note):
    assert parse_report(record(note.encode()), Settings.model_construct(reports_format="text")).text == note


@pytest.mark.parametrize("note", ["gear", "[OK]", "NaN", "g\x01ar", "{'text': 'gear'}", "\x02A7\x03", "gear\0", False])
def test_a_manifest_and_the_stream_agree_on_what_is_a_note(note, tmp_path):
    (path := tmp_path / "pairs.jsonl").write_text(json.dumps({"image": "a.jpg", "text": note}))
    (row,), report = read_manifest(path), parse_report(record({"text": note}), DEFAULTS)
    assert (row.text, row.has_text) == (report.text, not report.problem)
