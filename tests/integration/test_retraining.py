"""Labels, rebaselines and what `retrain` reads back, through a running daemon."""

import json

import pytest
from kafka.admin import ConfigResource

from harness import eventually
from samples import belt_pairs, verdicts_of, yard_pairs
from wood_monitor.kafka import verdict_log
from wood_monitor.kafka.history import open_history
from wood_monitor.kafka.label_log import read_decisions
from wood_monitor.model.loading import load_scorer
from wood_monitor.settings import load_settings
from wood_trainer.retraining.labelled import read_labelled
from wood_trainer.retraining.traffic import collect

FORMAT_1_LABEL = {
    "schema_version": 1,
    "type": "label",
    "id": "old",
    "source": "cam",
    "label": "ok",
    "frame": {"topic": "gone.frames", "partition": 0, "offset": 7},
    "report": None,
    "at": "2026-01-01T00:00:00Z",
    "why": "",
}
FORMAT_1_REBASELINE = {
    "schema_version": 1,
    "type": "rebaseline",
    "source": "x",
    "at": "2026-01-01T00:00:00Z",
    "why": "",
}
FORMAT_1_KEPT_PAIR = (
    "labelled/f7496f8494771c500f57bd77f41fbc0d2da5982f989a386c71d308fc7ab7117a.json",
    json.dumps({"label": FORMAT_1_LABEL, "text": "a red gear", "image": "cGl4ZWxz"}),
)


def test_labels_and_calm_traffic_are_collected_and_only_the_labelled_outlive_retention(
    line, command, tmp_path, capsys, monkeypatch
):
    def monitor(*arguments):
        return command("wood-monitor", *arguments, *line.flags)

    monkeypatch.setattr(verdict_log, "FIRST_SEARCHED_OFFSETS", 3)
    calm, foreign = belt_pairs(12, seed=5), yard_pairs(80, seed=5)
    calm_ids, foreign_ids = line.pairs("calm", calm, "a"), line.pairs("foreign", foreign, "b")
    line.frame("junk", b"junk", "a")
    line.start()
    verdicts, (firing,) = line.verdicts(93), line.read("alerts", 1)

    assert "no verdict for typo, so nothing" in monitor("label", calm_ids[1], "typo", "ood").err
    assert "no verdict for , so nothing" in monitor("label", "", "ood").err
    assert "junk was rejected" in monitor("label", "junk", "ok").err
    assert monitor("label", *foreign_ids[:3], "ok", "--why", "a new\nyard").status == 0
    assert monitor("label", foreign_ids[2], calm_ids[0], "ood").status == 0
    line.producer.send(f"{line.prefix}.labels", None, b"a withdrawn label").get()
    tailed = monitor("tail", "--only", "labels", "--no-follow")
    assert ("label ok foreign-0  a new\\nyard\n" in tailed.out, tailed.err) == (True, "")
    configs = line.admin.describe_configs([ConfigResource("topic", f"{line.prefix}.labels")])
    assert configs["topic"][f"{line.prefix}.labels"]["cleanup.policy"]["value"] == "compact"

    settings = load_settings(kafka=line.stack.kafka_address, prefix=line.prefix, false_alarm_rate=0.5)
    traffic = collect(settings, tmp_path / "labelled")
    sample = {row.id: (row.read_image(), row.text) for _, row in traffic.sample}
    assert sample == dict(zip(calm_ids[1:], calm[1:], strict=True))
    assert traffic.left_out == {"during an incident": 77}
    labelled = {row.id: (row.label, row.read_image(), row.text) for _, row in read_labelled(tmp_path / "labelled", 9)}
    assert labelled == {
        "foreign-0": ("ok", *foreign[0]),
        "foreign-1": ("ok", *foreign[1]),
        "foreign-2": ("ood", *foreign[2]),
        "calm-0": ("ood", *calm[0]),
    }
    assert len(collect(settings.model_copy(update={"retrain_max_pairs": 5}), tmp_path / "labelled").sample) == 5
    assert monitor("label", foreign_ids[1], "ood").status == 0
    labelled["foreign-1"] = ("ood", *foreign[1])

    line.expire("frames")
    traffic = collect(settings, tmp_path / "labelled")
    assert {
        row.id: (row.label, row.read_image(), row.text) for _, row in read_labelled(tmp_path / "labelled", 9)
    } == labelled
    assert traffic.sample == []
    assert "retention has removed the frame or report of 11 pairs" in capsys.readouterr().err

    redis = ["--redis", line.stack.redis_url]
    assert "knows no source called B" in monitor("rebaseline", "B", *redis).err
    assert monitor("rebaseline", "b", "--why", "moved to the yard", *redis).status == 0
    line.pairs("planned", yard_pairs(40, seed=6), "b")
    line.verdicts(133)
    (last,) = line.pairs("last", foreign[:1], "b")
    assert (verdicts["foreign-0"]["learned"], line.verdicts(134)[last]["learned"] > 0) == (None, True)
    states = [(alert["incident_id"], alert["state"]) for alert in line.read("alerts", 2)]
    assert states == [(firing["incident_id"], "firing"), (firing["incident_id"], "resolved")]
    assert monitor("tail", "--only", "labels", "--no-follow").out.endswith("b: rebaseline  moved to the yard\n")


def test_format_1_labels_and_kept_pairs_open_whole(line, tmp_path):
    line.admin.create_topics({f"{line.prefix}.labels": {"num_partitions": 1}}, wait_for_metadata=True)
    for key, value in (("label:gone.frames/0/7:old", FORMAT_1_LABEL), ("rebaseline:x", FORMAT_1_REBASELINE)):
        line.producer.send(f"{line.prefix}.labels", json.dumps(value).encode(), key.encode()).get()
    name, content = FORMAT_1_KEPT_PAIR
    (tmp_path / "labelled").mkdir()
    (tmp_path / name).write_text(content)
    settings = load_settings(kafka=line.stack.kafka_address, prefix=line.prefix)
    assert collect(settings, tmp_path / "labelled").left_out == {}
    ((when, row),) = read_labelled(tmp_path / "labelled", 9)
    assert (when, row.label, row.text, row.read_image()) == (1_767_225_600, "ok", "a red gear", b"pixels")
    with open_history(settings) as history:
        stored = [each.model_dump(mode="json", exclude_unset=True) for each in read_decisions(history, settings)]
    assert stored == [FORMAT_1_LABEL, FORMAT_1_REBASELINE]


def test_a_format_1_copy_of_a_pair_is_learned_until_its_label_is_withdrawn(line, tmp_path):
    topics, key = (f"{line.prefix}.labels", f"{line.prefix}.labels.pairs"), b"label:gone.frames/0/7:old"
    line.admin.create_topics({topic: {"num_partitions": 1} for topic in topics}, wait_for_metadata=True)
    line.producer.send(topics[1], b"pixels", key, [("format", b"1"), ("text", b"a red gear")]).get()
    label = FORMAT_1_LABEL | {"pair": {"topic": topics[1], "partition": 0, "offset": 0}}
    withdrawal = {name: label[name] for name in ("schema_version", "id", "source", "frame", "at")} | {
        "type": "withdrawal"
    }
    for value, expected in ((label, [("a red gear", b"pixels")]), (withdrawal, [])):
        line.producer.send(topics[0], json.dumps(value).encode(), key).get()
        collect(load_settings(kafka=line.stack.kafka_address, prefix=line.prefix), tmp_path)
        assert [(row.text, row.read_image()) for _, row in read_labelled(tmp_path, 9)] == expected


def test_a_label_that_is_not_used_is_named(line, tmp_path, capsys):
    topics = f"{line.prefix}.labels", f"{line.prefix}.labels.pairs"
    line.admin.create_topics({topic: {"num_partitions": 1} for topic in topics}, wait_for_metadata=True)
    note = [("text", b"a red gear")]
    for offset, (name, headers) in enumerate({"older": note, "newer": note, "no\x1bnote": [], "gone": None}.items()):
        frame, key = FORMAT_1_LABEL["frame"] | {"offset": offset}, f"label:gone.frames/0/{offset}:{name}".encode()
        label = FORMAT_1_LABEL | {"id": name, "frame": frame, "at": f"2026-01-0{offset + 1}T00:00:00Z"}
        if headers is not None:
            line.producer.send(topics[1], b"pixels", key, [("format", b"1"), *headers]).get()
            label["pair"] = {"topic": topics[1], "partition": 0, "offset": offset}
        line.producer.send(topics[0], json.dumps(label).encode(), key).get()
    left_out = collect(load_settings(kafka=line.stack.kafka_address, prefix=line.prefix), tmp_path).left_out
    assert left_out == {"labelled, but from a source with no notes": 1, "labelled, but removed by retention": 1}
    assert [row.id for _, row in read_labelled(tmp_path, 1)] == ["newer"]
    warnings = " ".join(capsys.readouterr().err.split())
    assert "have no note: no\\x1bnote, gone" in warnings
    assert warnings.endswith("retrain_max_pairs: older")


def test_an_empty_stream_is_too_little_data(line, command, registry, model_folder):
    base = model_folder.parent / "pairs"
    result = command(
        "wood-trainer", "retrain", "--registry", registry.root, "--base", base / "pairs.jsonl", *line.flags
    )
    assert (result.status, "there are 0 new usable pairs" in result.err) == (4, True)


def test_two_replicas_shadow_promote_and_roll_back_with_true_versions_and_one_incident(
    line, command, registry, other_model_folder, scorer
):
    def change(*arguments):
        """Frames keep coming while the replicas load."""
        changes = [len(daemon.events("model_changed")) for daemon in daemons]
        assert command("wood-trainer", *arguments, "--registry", registry.root).status == 0
        eventually(
            lambda: send() and all(len(d.events("model_changed")) > n for d, n in zip(daemons, changes, strict=True))
        )
        line.verdicts(len(sent))
        return [line.verdicts(len(sent))[key] for key in send()]

    def send():
        pairs = yard_pairs(16, seed=len(sent))
        sent.update(zip(ids := line.pairs(str(len(sent)), pairs), pairs, strict=True))
        return ids

    line.model, sent, other = registry.root, {}, load_scorer(load_settings(model=other_model_folder))
    daemons = [line.start() for _ in range(2)]
    eventually(
        lambda: all(len((d.events("ready") or [{"partitions": ""}])[-1]["partitions"]) in (1, 2) for d in daemons)
    )
    steps = [("promote", other_model_folder, "--shadow"), ("promote", other.version), ("rollback",)]
    served = [
        {(each["model_version"], each["shadow"] and each["shadow"]["model_version"]) for each in change(*step)}
        for step in steps
    ]
    assert served == [{(scorer.version, other.version)}, {(other.version, None)}, {(scorer.version, None)}]

    scorers = {each.version: each for each in (scorer, other)}
    for key, verdict in line.verdicts(len(sent)).items():
        for found in filter(None, (verdict, verdict["shadow"])):
            (own,) = verdicts_of(scorers[found["model_version"]], [sent[key]])
            assert (found["score"], found["threshold"]) == pytest.approx((own.score, own.threshold), abs=0.01)
    assert [alert["state"] for alert in line.read("alerts")] == ["firing"]
