"""Checks and measurements on fixed cameras' footage. docs/cameras.md has the results."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import typer
from PIL import Image, ImageDraw

from harness import Line
from wood_monitor.commands.replay import in_order_of_time
from wood_monitor.commands.score import inspect_rows
from wood_monitor.data.manifest import read_manifest
from wood_monitor.local.servers import local_stack
from wood_monitor.model.scorer import load_scorer
from wood_monitor.redis_client import connect
from wood_monitor.settings import load_settings
from wood_monitor.sources.rules import ModelFacts
from wood_monitor.sources.store import SourceStates
from wood_monitor.sources.verdict import Subject, as_datetime

FPS, OBSTRUCTED = 30, range(10, 70)

app = typer.Typer(pretty_exceptions_enable=False)


def footage(manifest):
    return [row for _, row in in_order_of_time(read_manifest(manifest))]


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
def stream(manifest: Path, model: Path, cache: Path):
    """Compare `replay`'s incidents with those of two replicas, of which one is restarted after the first has fired."""
    messages, rows = replayed(manifest, model, cache), footage(manifest)
    expected = incidents(messages)
    restart_at = min(datetime.fromisoformat(fired_at).timestamp() for *_, fired_at, _ in expected)
    with local_stack() as stack, closing(Line(stack, "cameras", model)) as line:
        for role in ("frames", "reports"):
            line.configure(role, "retention.ms", -1)
        # Old timestamps that reach a running monitor are late, unless the window covers their age.
        start = partial(line.start, fixed_view="auto", join_window_s=time.time() - rows[0].time + 86_400)
        replicas, waiting = [start().wait_until_ready() for _ in range(2)], set()
        for sent, row in enumerate(rows):
            # As with live cameras, a frame has its verdict before its camera's next one comes.
            if row.source in waiting:
                line.verdicts(sent)
                waiting.clear()
            if row.time > restart_at and len(replicas) == 2:
                replicas[0].stop()
                replicas.append(start())
            line.frame(row.id, row.read_image(), row.source, timestamp_ms=round(1000 * row.time))
            line.report(row.id, row.text, timestamp_ms=round(1000 * row.time))
            waiting.add(row.source)
        verdicts = line.verdicts(len(rows))
        time.sleep(5)  # For the last alerts.
        found = incidents(line.read("alerts"))
    differing = sum(each["status"] != verdicts[each["id"]]["status"] for each in messages if each["type"] == "verdict")
    print(
        f"{len(found & expected)} of {len(expected)} incidents are the same; {differing} of {len(rows)} statuses differ"
    )
    print(f"Only in the replay: {expected - found}\nOnly in the stream: {found - expected}")
    raise typer.Exit(found != expected)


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
    """Time each batch's scoring, and its way through Redis with and without views. Then measure each source's keys."""
    rows, seconds = footage(manifest), Counter()
    scorer = load_scorer(load_settings(model=model))
    with local_stack() as stack:
        both = [load_settings(redis=stack.redis_url, prefix=way, fixed_view=way) for way in ("auto", "false")]
        client = connect(both[0])
        states = [
            SourceStates(client, each, ModelFacts.of("m", scorer.reference_scores, scorer.seeds, each)) for each in both
        ]
        for start in range(0, len(rows), scorer.batch_size):
            part, batch, began = rows[start : start + scorer.batch_size], defaultdict(list), time.perf_counter()
            for row, found in zip(part, inspect_rows(part, scorer, both[0]), strict=True):
                batch[row.source].append(Subject(row.id, row.source, "m", time=as_datetime(row.time)).observed(found))
            seconds["scoring"] += time.perf_counter() - began
            for name, own in zip(("with views", "without"), states, strict=True):
                began = time.perf_counter()
                own.preview(batch, datetime.now(UTC))
                own.record(str(start), batch, datetime.now(UTC))
                seconds[name] += time.perf_counter() - began
        sizes = {
            source: sum(client.memory_usage(key, samples=0) for key in client.scan_iter(f"auto:*:{source}"))
            for source in {row.source for row in rows}
        }
    print({name: f"{1000 * total / len(rows):.2f} ms a pair" for name, total in seconds.items()})
    print(f"Views add {(seconds['with views'] - seconds['without']) / (seconds['scoring'] + seconds['without']):.1%}")
    print(f"Redis, in KB: { {source: round(size / 1000) for source, size in sorted(sizes.items())} }")


if __name__ == "__main__":
    app()
