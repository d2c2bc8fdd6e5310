"""Runs `watch` on many RTSP cameras under a small cap, and prints what its parts cost as time goes on.

With --yardstick, FFmpeg's own checks read one of the same streams after each line, at the same sampling rate.
"""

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
from wood_monitor.local.programs import Need, provide

FILMS, FILM_S, SIZE, FPS, KEY_FRAME_EVERY = 4, 24, (1920, 1080), 25, 50
CODING = {"preset": "veryfast", "b": "4M", "maxrate": "4M", "bufsize": "8M", "sc_threshold": "0"}
PARTS = {"kafka.Kafka": "Kafka", "-server": "Redis", " capture": "capture", " run": "monitor", " watch": "watch"}
FFMPEG, YARDSTICK_S = Need(("ffmpeg",), conda="ffmpeg", debian="ffmpeg", homebrew="ffmpeg"), 20


def footage(station):
    """Another part each second, under a sensor's grain."""
    grains = np.random.default_rng(station).integers(0, 7, (11, *SIZE[::-1], 3), np.uint8)
    for second, frame in enumerate(film(FILM_S, station)):
        picture = np.asarray(Image.fromarray(frame).resize(SIZE)).clip(max=249)
        yield from (picture + grains[(FPS * second + number) % len(grains)] for number in range(FPS))


def ffmpeg_cores(url, fps, *options):
    """For one camera."""
    checks = f"fps={fps},blackdetect,freezedetect,blurdetect"
    reading = ["-v", "error", *options, "-rtsp_transport", "tcp", "-i", url, "-t", str(YARDSTICK_S)]
    before = sum(psutil.Process().cpu_times()[2:4])
    subprocess.run([provide([FFMPEG])[FFMPEG], *reading, "-vf", checks, "-f", "null", "-"], check=True)
    return (sum(psutil.Process().cpu_times()[2:4]) - before) / YARDSTICK_S


def parts_of(watch):
    root = psutil.Process(watch.process.pid)
    commands = {process: " ".join(process.cmdline()) for process in (root, *root.children())}
    return {name: process for word, name in PARTS.items() for process in commands if word in commands[process]}


def main(cameras: int = 40, minutes: int = 60, every: int = 5, cap_gb: float = 1, yardstick: bool = False):
    with Children(is_gentle=True) as children, closing(RtspServer(children)) as rtsp:
        for number in range(FILMS):
            path = children.folder / f"{number}.mp4"
            rtsp.show(f"film-{number}", write_video(path, footage(number), FPS, g=str(KEY_FRAME_EVERY), **CODING))
        data, port, config = children.folder / "data", free_port(), children.folder / "site.yaml"
        urls = {f"camera-{number}": rtsp.url(f"film-{number % FILMS}") for number in range(cameras)}
        config.write_text(json.dumps({"cameras": urls, "max_disk_gb": cap_gb, "data": str(data), "http_port": port}))
        ports = ["--kafka-port", str(free_port()), "--redis-port", str(free_port())]
        watch = children.start("watch", [sys.executable, "-m", "wood_monitor", "watch", "--config", config, *ports])
        time.sleep(120)  # Until the views are learned.
        parts = parts_of(watch)
        for minute in range(every, minutes + 1, every):
            spent = {name: sum(process.cpu_times()[:2]) for name, process in parts.items()}
            time.sleep(60 * every)
            cores = {name: (sum(parts[name].cpu_times()[:2]) - spent[name]) / (60 * every) for name in parts}
            costs = [f"{name} {cores[name]:.3f} cores {parts[name].memory_info().rss / 1e6:.0f} MB" for name in parts]
            disk = int(subprocess.run(["du", "-sk", data], capture_output=True).stdout.split()[0]) * 1024
            sources = requests.get(f"http://127.0.0.1:{port}/api/sources").json()
            states = dict(Counter(each["state"] for each in sources))
            rate = sum(each["frames_per_minute"] for each in sources) / 60
            print(
                f"{minute} min: {disk / 1e6:.0f} MB on disk, {rate:.1f} frames/s, {states}",
                *costs,
                sep="; ",
                flush=True,
            )
            for options in ([], ["-skip_frame", "nokey"]) if yardstick else ():
                theirs = cameras * ffmpeg_cores(urls["camera-0"], FPS / KEY_FRAME_EVERY, *options)
                print(f"  FFmpeg {options}: {theirs:.2f} cores, and ours {sum(cores.values()) / theirs:.2f} of that")
        lines = watch.log.read_text().splitlines()
        print(Counter(line.partition(": ")[2] for line in lines if not line.startswith("{")))
        print(*(line for line in lines if line.startswith("{")), sep="\n")


if __name__ == "__main__":
    typer.run(main)
