import io
import json
from contextlib import closing

import fastavro
import pytest

from schema_registry import SchemaRegistry
from serializing import FORMATS, serialized
from wood_monitor.errors import WoodError
from wood_monitor.kafka.interface import SchemaRegistryDownError
from wood_monitor.kafka.schemas import SchemaDecoder
from wood_monitor.messages import Position
from wood_monitor.settings import load_settings
from wood_monitor.stream.records import Record, parse_frame, parse_report

IMAGE = b"\xff\xd8\xff pixels"


@pytest.fixture
def schemas():
    with closing(SchemaRegistry()) as registry:
        yield registry


def reader(schemas, format_name, role="reports"):
    settings = load_settings(schema_registry_url=schemas.url, report_text_field="qa.the_note")
    decode, parse = SchemaDecoder(settings, role, format_name), parse_frame if role == "frames" else parse_report
    position = Position(topic="t", partition=0, offset=0)
    return lambda value, **headers: parse(decode(Record(position, 0, None, value, headers)), settings)


@pytest.mark.parametrize("format_name", FORMATS)
def test_both_topics_are_read_and_pair_by_their_ids(schemas, format_name):
    frame = reader(schemas, format_name, "frames")(serialized(format_name, schemas.url, 17, IMAGE))
    report = reader(schemas, format_name)(serialized(format_name, schemas.url, 17, note="Größe 4"))
    assert (frame.id, frame.image, frame.text, frame.key) == ("17", IMAGE, None, b"17")
    assert (report.key, report.text, report.problem) == (b"17", "Größe 4", None)


@pytest.mark.parametrize("format_name", FORMATS)
def test_without_the_setting_the_refusal_names_it(schemas, format_name):
    value = serialized(format_name, schemas.url, 17, IMAGE, "gear")
    record = Record(Position(topic="t", partition=0, offset=0), 0, b"k", value, {})
    assert "set frames_format" in parse_frame(record, load_settings()).problem.detail
    assert "set reports_format" in parse_report(record, load_settings()).problem.detail


def test_the_schemas_id_may_be_in_a_header(schemas):
    value = serialized("avro", schemas.url, 17, note="gear")
    assert reader(schemas, "avro")(value[5:], __value_schema_id=value[:5]).text == "gear"


def test_a_value_that_does_not_fit_names_its_cause(schemas):
    read, value = reader(schemas, "avro"), serialized("avro", schemas.url, 17, note="gear")
    other = serialized("protobuf", schemas.url, 17, note="gear")
    assert [read(each).problem.detail for each in (b"gear", value[:-2], other, b"\0\0\0\0\x63gear")] == [
        "reports_format is avro, but the value has no schema registry's prefix",
        "reports_format is avro, but the value does not fit its schema",
        "reports_format is avro, but the value has a schema of type PROTOBUF",
        "the registry has no schema 99",
    ]
    assert read(serialized("avro", schemas.url, 17)).problem.cause == "missing_text"


@pytest.mark.parametrize("status", [401, 404, 503])
def test_a_failing_registry_is_no_fault_of_the_record_and_known_schemas_do_not_need_it(schemas, status):
    read, value = reader(schemas, "avro"), serialized("avro", schemas.url, 17, note="gear")
    schemas.status = status
    with pytest.raises(SchemaRegistryDownError, match=str(status)):
        read(value)
    schemas.status = None
    read(value)
    schemas.status = status
    assert read(value).text == "gear"


def test_a_format_with_schemas_needs_their_registry():
    with pytest.raises(WoodError, match="schema_registry_url"):
        load_settings(frames_format="protobuf")


def test_a_guid_that_the_registry_has_no_route_for_rejects_its_record_and_stalls_nothing(schemas):
    schemas.status = 404
    assert reader(schemas, "avro")(b"\x01a message between two control codes").problem.cause == "unknown_schema"


def test_a_schema_whose_reference_is_gone_rejects_its_record_and_stalls_nothing(schemas):
    value = serialized("protobuf", schemas.url, 17, note="gear")
    for each in schemas.schemas:
        each["subject"] = "another"
    assert reader(schemas, "protobuf")(value).problem.cause == "unknown_schema"


def test_a_field_that_is_not_read_may_have_any_default_and_value(schemas):
    def schema(**oddities):
        key = {"name": "id", "type": {"type": "int", "logicalType": "date"}}
        unused = {"name": "at", "type": {"type": "long", **oddities.pop("type", {})}, **oddities}
        return {"type": "record", "name": "Part", "fields": [key, {"name": "text", "type": "string"}, unused]}

    registered = schema(default=None, type={"logicalType": "timestamp-millis"})
    schemas.schemas.append({"id": 1, "subject": "parts", "schema": json.dumps(registered)})
    fastavro.schemaless_writer(payload := io.BytesIO(), schema(), {"id": 1, "text": "gear", "at": 2**63 - 1})
    settings = load_settings(schema_registry_url=schemas.url)
    record = Record(Position(topic="t", partition=0, offset=0), 0, None, b"\0\0\0\0\1" + payload.getvalue(), {})
    report = parse_report(SchemaDecoder(settings, "reports", "avro")(record), settings)
    assert (report.key, report.text) == (b"1970-01-02", "gear")


def test_an_unknown_schema_is_asked_for_under_its_subject_and_not_again_for_each_record(schemas):
    read = reader(schemas, "avro")
    assert {read(b"\0\0\0\0\x63gear").problem.cause for _ in range(50)} == {"unknown_schema"}
    assert ["subject=wood.reports-value" in path for path in schemas.asked] == [True, False]


def test_a_registry_that_gives_protobuf_as_text_stalls_and_rejects_nothing(schemas):
    value = serialized("protobuf", schemas.url, 17, note="gear")
    schemas.schemas[-1]["schema"] = 'syntax = "proto3"; message Part { int64 id = 1; }'
    with pytest.raises(SchemaRegistryDownError, match="Protobuf as text"):
        reader(schemas, "protobuf")(value)
