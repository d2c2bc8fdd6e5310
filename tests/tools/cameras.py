"""Checks and measurements on fixed cameras' footage."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import typer
from PIL import Image, ImageDraw

from wood_monitor.commands.replay import in_order_of_time
from wood_monitor.data.manifest import read_manifest

FPS, OBSTRUCTED = 30, range(10, 70)

app = typer.Typer(pretty_exceptions_enable=False)


def footage(manifest):
    return in_order_of_time(read_manifest(manifest))


def replayed(manifest, checkout=None, *flags):
    """With no notes. Return the messages, and the CPU seconds."""
    paths = {"PYTHONPATH": str(checkout.resolve() / "monitor")} if checkout else {}
    with tempfile.TemporaryDirectory() as folder:
        out, before = Path(folder) / "out.jsonl", os.times()
        command = [sys.executable, "-m", "wood_monitor", "replay", manifest, "--out", out, *flags]
        subprocess.run(command, check=True, env=os.environ | paths | {"WOOD_NOTES": "false"}, capture_output=True)
        return list(map(json.loads, out.read_text().splitlines())), sum(os.times()[2:4]) - sum(before[2:4])


def incidents(messages):
    latest = {each["incident_id"]: each for each in messages if each["type"] == "alert" and each["reason"] != "silent"}
    return {
        (each["source"], each["reason"], (each["diagnosis"] or {}).get("cause"), each["fired_at"], each["resolved_at"])
        for each in latest.values()
    }


@app.command()
def video(manifest: Path):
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
        messages, _ = replayed(path)
    flagged = sum(each.get("status") == "ood" for each in messages)
    print(f"{flagged} of {counts.total()} frames are flagged; incidents: {incidents(messages)}")
    raise typer.Exit(bool(incidents(messages)))


@app.command()
def cost(manifest: Path, model: Path, earlier_checkout: Path):
    """Compare `replay`'s CPU time for a frame with an earlier release's, which needs the model. Starts count too."""
    ways = {
        "no model": (None,),
        "with the model": (None, "--model", model),
        "earlier": (earlier_checkout, "--model", model),
    }
    for name, way in ways.items():
        messages, seconds = replayed(manifest, *way)
        print(f"{name}: {1000 * seconds / sum(each['type'] == 'verdict' for each in messages):.1f} ms a frame")


if __name__ == "__main__":
    app()
