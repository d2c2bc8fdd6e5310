"""Checks and measurements on fixed cameras' footage. docs/cameras.md has the results."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import typer
from PIL import Image, ImageDraw

from wood_monitor.commands.replay import in_order_of_time
from wood_monitor.commands.score import decode_rows
from wood_monitor.data.manifest import read_manifest
from wood_monitor.model.scorer import load_scorer
from wood_monitor.settings import load_settings
from wood_monitor.sources.fleet import Sources
from wood_monitor.sources.inspection import Inspector

FPS, OBSTRUCTED = 30, range(10, 70)

app = typer.Typer(pretty_exceptions_enable=False)


def footage(manifest):
    return in_order_of_time(read_manifest(manifest))


def replayed(manifest, model, cache):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "out.jsonl"
        flags = ["--model", model, "--cache", cache, "--out", out]
        subprocess.run([sys.executable, "-m", "wood_monitor", "replay", manifest, *flags], check=True)
        return list(map(json.loads, out.read_text().splitlines()))


def incidents(messages):
    latest = {each["incident_id"]: each for each in messages if each["type"] == "alert" and each["reason"] != "silent"}
    return {
        (each["source"], each["reason"], (each["diagnosis"] or {}).get("cause"), each["fired_at"], each["resolved_at"])
        for each in latest.values()
    }


@app.command()
def video(manifest: Path, model: Path, cache: Path):
    """Replay each camera at 30 frames a second, with something in front of it for two seconds."""
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder) / "video.jsonl").open("w") as file:
            for number, row in enumerate(footage(manifest)):
                image = row.image.resolve()
                if counts[row.source] in OBSTRUCTED:
                    picture = Image.open(image).convert("RGB")
                    ImageDraw.Draw(picture).rectangle([0, 0, picture.width * 2 // 3, picture.height], (70, 60, 55))
                    picture.save(image := Path(folder) / f"{number}.png")
                fields = {"image": str(image), "text": row.text, "source": row.source, "time": counts[row.source] / FPS}
                print(json.dumps(fields), file=file)
                counts[row.source] += 1
        messages = replayed(path, model, cache)
    flagged = sum(each.get("status") == "ood" for each in messages)
    print(f"{flagged} of {counts.total()} frames are flagged; incidents: {incidents(messages)}")
    raise typer.Exit(bool(incidents(messages)))


@app.command()
def cost(manifest: Path, model: Path):
    """Time scoring, and the sources' steps with and without views. Then measure each source's stored state."""
    rows, seconds, settings = footage(manifest), Counter(), load_settings(model=model)
    scorer = load_scorer(settings)
    inspector = Inspector(scorer, settings)
    fleets = {"with views": Sources(settings), "without": Sources(load_settings(fixed_view=False))}
    for start in range(0, len(rows), scorer.batch_size):
        began = time.perf_counter()
        pairs = decode_rows(rows[start : start + scorer.batch_size], scorer, settings, lambda _: True, False)
        frames = inspector.inspect(pairs, None, lambda _: True)
        seconds["scoring"] += time.perf_counter() - began
        for name, sources in fleets.items():
            began = time.perf_counter()
            sources.use_model(scorer.version, scorer.seeds if name == "with views" else {})
            for frame in frames:
                sources.step(frame)
            for source in {frame.source for frame in frames}:
                sources[source].pack()
            seconds[name] += time.perf_counter() - began
    sizes = {name: round(sum(map(len, each.pack().values())) / 1000) for name, each in fleets["with views"].items()}
    print({name: f"{1000 * total / len(rows):.2f} ms a pair" for name, total in seconds.items()})
    print(f"Views add {(seconds['with views'] - seconds['without']) / (seconds['scoring'] + seconds['without']):.1%}")
    print(f"State, in KB: {dict(sorted(sizes.items()))}")


if __name__ == "__main__":
    app()
