"""Runs `watch` on many RTSP cameras under a small cap, and prints what its parts cost as time goes on."""

import json
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing

import numpy as np
import psutil
import requests
import typer
from PIL import Image

from filming import film
from rtsp import RtspServer, write_video
from wood_monitor.local.children import Children, free_port

FILMS, FILM_FRAMES, SIZE, FPS = 4, 245, (640, 360), 5
PARTS = {"kafka.Kafka": "Kafka", "-server": "Redis", " capture": "capture", " run": "monitor", " watch": "watch"}


def footage(station):
    grain = np.random.default_rng(station)
    frames = (np.asarray(Image.fromarray(each).resize(SIZE)) for each in film(FILM_FRAMES, station))
    return [(each + grain.normal(0, 2, (*SIZE[::-1], 1))).clip(0, 255).astype(np.uint8) for each in frames]


def main(cameras: int = 40, minutes: int = 60, every: int = 5, cap_gb: float = 1):
    with Children(is_gentle=True) as children, closing(RtspServer(children)) as rtsp:
        for number in range(FILMS):
            rtsp.show(f"film-{number}", write_video(children.folder / f"{number}.mp4", footage(number), FPS))
        data, port, config = children.folder / "data", free_port(), children.folder / "site.yaml"
        urls = {f"camera-{number}": rtsp.url(f"film-{number % FILMS}") for number in range(cameras)}
        config.write_text(json.dumps({"cameras": urls, "max_disk_gb": cap_gb, "data": str(data), "http_port": port}))
        ports = ["--kafka-port", str(free_port()), "--redis-port", str(free_port())]
        watch = children.start("watch", [sys.executable, "-m", "wood_monitor", "watch", "--config", config, *ports])
        root, spent = psutil.Process(watch.process.pid), Counter()
        for minute in range(every, minutes + 1, every):
            time.sleep(60 * every)
            watch.check_running()
            costs = []
            for process in (root, *root.children()):
                if name := next((PARTS[word] for word in PARTS if word in " ".join(process.cmdline())), None):
                    before, spent[name] = spent[name], sum(process.cpu_times()[:2])
                    cores = (spent[name] - before) / (60 * every)
                    costs.append(f"{name} {cores:.3f} cores {process.memory_info().rss / 1e6:.0f} MB")
            disk = int(subprocess.run(["du", "-sk", data], capture_output=True).stdout.split()[0]) * 1024
            sources = requests.get(f"http://127.0.0.1:{port}/api/sources").json()
            states, rate = (
                Counter(each["state"] for each in sources),
                sum(each["frames_per_minute"] for each in sources),
            )
            print(
                f"{minute} min: {disk / 1e6:.0f} MB on disk, {rate / 60:.1f} frames/s, {dict(states)}",
                *costs,
                sep="; ",
                flush=True,
            )
        print(Counter(line.partition(": ")[2] for line in watch.log.read_text().splitlines()).most_common(12))


if __name__ == "__main__":
    typer.run(main)
