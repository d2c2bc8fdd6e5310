"""The commands of docs/your-data.md, as written, but on a small backbone and the tests' servers."""

import csv
import os
import re
import shlex
import sys
from contextlib import closing
from pathlib import Path

from harness import Line, eventually
from samples import belt_pairs
from wood_monitor.local.children import free_port

PAGE = (Path(__file__).parents[2] / "docs/your-data.md").read_text()


def write_pairs(name, pairs, first):
    with Path(name).open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "text"])
        for number, (image, text) in enumerate(pairs, first):
            Path(f"frames/{number:04}.jpg").write_bytes(image)
            rows.writerow([f"frames/{number:04}.jpg", text])


def test_the_tutorial_works(stack, prefix, command, small_backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()
    write_pairs("new-pairs.csv", belt_pairs(10, seed=2), first=1)
    write_pairs("pairs.csv", belt_pairs(40, seed=1), first=100)
    Path("frame.jpg").write_bytes(Path("frames/0001.jpg").read_bytes())
    for name, value in {"kafka": stack.kafka_address, "redis": stack.redis_url, "prefix": prefix}.items():
        monkeypatch.setenv(f"WOOD_{name.upper()}", str(value))
    lines = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).replace("9108", str(free_port())).splitlines()
    printed, running = {}, {}
    with closing(Line(stack, prefix, "model")) as line:
        try:
            for program, verb, *flags in map(shlex.split, lines):
                if verb in ("demo", "stack"):  # test_local.py runs these.
                    continue
                if verb in ("run", "tail"):
                    arguments = [Path(sys.executable).with_name(program), verb, *flags]
                    running[verb] = stack.children.start(
                        f"{prefix}-{verb}", ["env", "-C", tmp_path, *arguments], os.environ
                    )
                    continue
                result = command(program, verb, *flags, *(["--backbone", small_backbone] if verb == "fit" else []))
                assert result.status == 0, result.err
                printed[verb] = result.out
                if verb == "send":
                    line.verdicts(10)
                    eventually(lambda: command("wood-monitor", "status").status == 0)
            eventually(lambda: running["tail"].log.read_text().count("camera-1 frames/") == 10)
        finally:
            for child in running.values():
                stack.children.stop(child)
    assert len(Path("verdicts.jsonl").read_text().splitlines()) == 10
    assert "camera-1" in printed["status"]
    assert belt_pairs(1, seed=2)[0][1] in printed["explain"]
    assert Path("explanation.png").read_bytes().startswith(b"\x89PNG")
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names := {})
    assert names["verdict"].status in ("ok", "ood")
