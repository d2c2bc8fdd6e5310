"""The incidents that the `replay` command finds, in a form that can be compared with a daemon's."""

import json
import os
import subprocess
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

COMPARED = (
    "state",
    "reason",
    "diagnosis",
    "started_at",
    "fired_at",
    "resolved_at",
    "repaired_at",
    "frames",
    "flagged",
    "example_ids",
)
# With fewer, a second process would take longer to start than it saves.
FRAMES_WORTH_A_PROCESS = 5000


class Shot(NamedTuple):
    """A frame with its note, as a row of a manifest."""

    id: str
    source: str
    time_ms: int
    image: bytes
    text: str | None


class Incident(NamedTuple):
    source: str
    started_at: str
    alerts: tuple[str, ...]  # The compared fields of each distinct one, as JSON.


def incidents_of(alerts):
    """Counted, so that one incident under two ids shows. A repeated alert counts once, and a silence not at all."""
    by_id = defaultdict(list)
    for alert in alerts:
        if alert["reason"] != "silent":
            by_id[alert["source"], alert["incident_id"]].append(alert)
    return Counter(
        Incident(source, own[0]["started_at"], tuple(sorted(set(map(_essence, own)))))
        for (source, _), own in by_id.items()
    )


def replayed_incidents(shots, model, folder):
    """Many shots are split by source among the cores. That changes nothing while no camera shows another's view."""
    files = {image: f"{number}.jpg" for number, image in enumerate({shot.image for shot in shots})}
    for image, name in files.items():
        (folder / name).write_bytes(image)
    sources = sorted({shot.source for shot in shots})
    count = min(len(sources), len(os.sched_getaffinity(0)), 1 + len(shots) // FRAMES_WORTH_A_PROCESS)

    def replay(part):
        manifest, out, own = folder / f"shots-{part}.jsonl", folder / f"replayed-{part}.jsonl", sources[part::count]
        with manifest.open("w") as file:
            for name, source, time_ms, image, text in shots:
                if source in own:
                    row = {"id": name, "source": source, "time": time_ms, "image": files[image], "text": text}
                    print(json.dumps(row), file=file)
        command = [sys.executable, "-m", "wood_monitor", "replay", manifest, "--model", model, "--out", out]
        done = subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        with out.open() as file:
            return incidents_of(message for message in map(json.loads, file) if message["type"] == "alert")

    with ThreadPoolExecutor(count or 1) as pool:
        return sum(pool.map(replay, range(count)), Counter())


def _essence(alert):
    return json.dumps({name: alert[name] for name in COMPARED})
