"""Times the console with 1,000 sources, each with a full day of history. docs/performance.md has the results."""

import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import requests

from filming import CameraRig, film, lit
from harness import Line, eventually
from mirroring import MirroredRig
from samples import belt_pairs, write_backbone, write_manifest
from scores import NOW, observation
from wood_monitor import packed_embeddings
from wood_monitor.alerts.diagnoser import Diagnoser
from wood_monitor.alerts.history import open_incidents
from wood_monitor.alerts.samples import KEPT_FLAGGED, KEPT_NORMAL, Example, Examples, JudgedFrame
from wood_monitor.data.manifest import read_manifest
from wood_monitor.local.servers import local_stack
from wood_monitor.messages import Position, Scores
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.redis_client import Keys, connect
from wood_monitor.settings import load_settings
from wood_monitor.sources.threshold import Threshold
from wood_monitor.sources.trends import KEPT_HOURS, Trends
from wood_trainer.fit import fit_model
from wood_trainer.job import Job

SOURCES, TROUBLED, ROUNDS = [f"camera-{number}" for number in range(1000)], 100, 9


def give_history(client, settings):
    rng, now, keys = np.random.default_rng(0), time.time(), Keys(settings)
    trends, examples = Trends(client, settings), Examples(client, settings)
    for source in SOURCES:
        writes, verdicts = client.pipeline(transaction=False), []
        for offset, score in enumerate(rng.normal(-2, 3, 2 * KEPT_NORMAL).tolist()):
            places = {
                name: Position(topic=settings.topics[f"{name}s"], partition=0, offset=offset)
                for name in ("frame", "report")
            }
            frame = observation(score, id=f"{source}-{offset}", source=source, time=now - offset, **places)
            verdicts.append(frame.verdict(frame.scores, Threshold(1, "rolling")))
            examples.add(writes, [JudgedFrame(verdicts[-1], rng.bytes(packed_embeddings.SIZE), True, now)])
        for minutes in (*range(60), *range(60, 60 * KEPT_HOURS + 1, 60)):
            trends.add(writes, source, verdicts[minutes % 60 :][:20], now - 60 * minutes)
        trends.note_sources(writes, {source: now})
        examples.note_model(writes, "m", now)
        writes.lpush(
            keys.flagged_examples(source),
            *[Example.of(verdicts[-1], now).model_dump_json(exclude_defaults=True)] * KEPT_FLAGGED,
        )
        writes.ltrim(keys.flagged_examples(source), 0, KEPT_FLAGGED - 1)
        writes.execute()


def give_views_and_incidents(client, settings):
    """In Redis, from where a daemon takes them at its first start."""
    camera, rig = CameraRig().learn(), MirroredRig(client, prefix=settings.prefix)
    for light in np.linspace(1, 0.5, 30):  # So that it has many key frames.
        camera.play(lit(film(10), light), step_s=60)
    for number, source in enumerate(SOURCES):
        rig.seconds[source] = time.time() - NOW.timestamp() - 60
        for _ in range(60 if number < TROUBLED else 1):
            rig.send(source=source, scores=Scores("misaligned", 9))
        rig.sources[source].learned.view = camera.sources["cam"].learned.view
    rig.publish()


def seconds_of(work):
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"


def main(folder):
    rows = read_manifest(write_manifest(folder / "pairs", belt_pairs(40, seed=1)))
    fit_model(
        Job(rows, [], folder / "model"), Backbone(str(write_backbone(folder / "backbone")), choose_hardware("cpu"))
    )
    with local_stack() as stack, closing(Line(stack, "crowd", folder / "model")) as line:
        settings = load_settings(redis=stack.redis_url, prefix="crowd")
        client = connect(settings)
        before = client.info("memory")["used_memory"]
        give_history(client, settings)
        give_views_and_incidents(client, settings)
        print(f"Redis: {(client.info('memory')['used_memory'] - before) / len(SOURCES) / 1000:.0f} KB a source")
        alert = open_incidents(client, settings)[0]
        print("One diagnosis:", seconds_of(lambda: Diagnoser(client, settings).diagnosed([alert])))
        daemon = line.start().wait_until_ready()
        eventually(lambda: f'wood_open_incidents{{reason="misaligned"}} {TROUBLED}' in daemon.get("/metrics")[1])
        for path in ("/", "/incidents", "/source?name=camera-7&hours=24", "/review?name=camera-7"):
            address = daemon.address + path
            print(f"{path}:", seconds_of(lambda address=address: requests.get(address).raise_for_status()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
