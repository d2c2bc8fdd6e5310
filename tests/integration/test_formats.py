"""Records as plants write them, through the daemon and `doctor`."""

import json
from contextlib import closing

from harness import eventually
from samples import belt_pairs
from schema_registry import SchemaRegistry
from serializing import serialized
from wood_monitor.commands.kafka_checks import check_kafka
from wood_monitor.settings import load_settings

((IMAGE, TEXT),) = belt_pairs(1, seed=0)


def test_a_schema_registry_that_is_down_delays_frames_and_rejects_none(line):
    with closing(SchemaRegistry()) as schemas:
        line.frame("17", serialized("protobuf", schemas.url, 17, IMAGE))
        line.report("17", serialized("avro", schemas.url, 17, note=TEXT))
        schemas.status = 503
        formats = {"frames_format": "protobuf", "reports_format": "avro", "report_text_field": "qa.the_note"}
        daemon = line.start(schema_registry_url=schemas.url, **formats)
        assert "schema registry" in eventually(lambda: daemon.events("kafka_failed"))[0]["error"]
        schemas.status = None
        assert (line.verdicts(1)["17"]["p_cl"] is not None, line.read("dead-letters")) == (True, [])


def test_the_doctors_advice_makes_frames_keyed_by_camera_pair_with_notes_keyed_by_row(line):
    def remedies(**settings):
        found = check_kafka(
            load_settings(kafka=line.stack.kafka_address, prefix=line.prefix, join_window_s=1, **settings)
        )
        return {each.check: each.remedy for each in found if each.check in ("reports", "pairing") and each.remedy}

    for number in range(6):
        lot = f"lot-{number}"
        line.producer.send(
            f"{line.prefix}.frames", IMAGE, b"camera-1", [("id", b"f%d" % number), ("lot", lot.encode())]
        ).get()
        line.report(json.dumps({"row": number}), json.dumps({"op": "c", "after": {"lot": lot, "remark": TEXT}}))
    advice = {
        "reports": "set report_text_field: after.remark",
        "pairing": "set frame_key: header:lot and report_key: field:after.lot",
    }
    eventually(lambda: remedies() == advice, 20)
    advised = {"report_text_field": "after.remark", "frame_key": "header:lot", "report_key": "field:after.lot"}
    assert remedies(**advised) == {}
    line.start(**advised)
    assert len({str(each["report"]) for each in line.verdicts(6).values() if each["p_cl"] is not None}) == 6
