"""`score`, `Detector`, `evaluate` and the daemon agree, until a source's state has moved."""

import json
from contextlib import closing

from harness import Line
from samples import write_manifest, yard_pairs
from staging import cameras
from wood_monitor import Detector


def test_every_interface_gives_the_same_statuses(stack, prefix, camera_model, command, tmp_path):
    (camera,) = cameras(1)
    pairs = [camera.shoot(look) for look in ["normal", "normal", "covered", "normal", "defocused", "turned"]]
    pairs += [(camera.shoot("normal")[0], note) for _, note in yard_pairs(2, seed=1)]
    labels = ["ok", *(f"fault {number}" for number in range(1, len(pairs)))]
    manifest = write_manifest(tmp_path, pairs, source="a" * len(pairs), label=labels)

    command("wood-monitor", "score", manifest, "--model", camera_model, "--out", tmp_path / "out.jsonl")
    scored = [json.loads(line)["status"] for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert scored == ["ok", "ok", "ood", "ok", "ood", "ood", "ood", "ood"]
    assert [each.status for each in Detector(camera_model).score_many(pairs, source="a")] == scored

    found = json.loads(command("wood-trainer", "evaluate", manifest, "--model", camera_model, "--json").out)
    shares = [found["scenarios"][name]["flagged_percent"] for name in ["normal", *labels[1:]]]
    assert shares == [100 * (status == "ood") for status in scored]

    with closing(Line(stack, prefix, camera_model)) as line:
        ids = line.pairs("pair", pairs, source="a")
        line.start()
        assert [line.verdicts(len(pairs))[each]["status"] for each in ids] == scored
