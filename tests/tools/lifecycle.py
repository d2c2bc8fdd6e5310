"""A model's life on real pairs, through the real commands, Kafka and Redis.

Run it as `PYTHONPATH=tests/support:tests/tools python -m lifecycle --help`.
"""

import io
import json
import random
import statistics
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from PIL import Image, ImageDraw, ImageFilter
from sklearn.metrics import roc_auc_score

from harness import Line, eventually
from samples import saved_as, write_manifest
from wood_monitor.data.manifest import read_manifest
from wood_monitor.local.servers import local_stack
from wood_monitor.model.artifact import load_model
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.registry import Registry
from wood_monitor.settings import load_settings
from wood_trainer.evaluation.cases import NORMAL, Case, generated_cases
from wood_trainer.evaluation.judge import Judge, margins

BASE_IMAGES, CLEAN_IMAGES, WITHHELD_CATEGORIES, LABELS, ROUNDS, SMEARED_PAIRS = 500, 250, 3, 50, 5, 70
OLD_FAULTS = ["misaligned", "new_domain", "noisy"]


def smeared(row):
    """By other means than training's faults, and always in the same place."""
    image = Image.open(io.BytesIO(row.read_image())).convert("RGB")
    (width, height), mask = image.size, Image.new("L", image.size)
    ImageDraw.Draw(mask).ellipse((0.1 * width, 0.2 * height, 0.7 * width, 0.8 * height), 255)
    blurred, soft = (each.filter(ImageFilter.GaussianBlur(width / 60)) for each in (image, mask))
    return replace(row, loaded=None, image=saved_as(Image.composite(blurred, image, soft), "JPEG", quality=95))


def pairs_of(rows):
    return [(row.read_image(), row.text) for row in rows]


class Life:
    """No image is in two of the base set, the clean set, the traffic and the withheld categories."""

    def __init__(self, rows, foreign, folder, line):
        self.folder, self.line, self.registry, self.sent = folder, line, Registry(folder / "registry"), 0
        rng, by_image = random.Random(0), {}
        for row in rows:
            by_image.setdefault(row.image_identity(), []).append(row)
        withheld = rng.sample(sorted({row.category for row in rows}), WITHHELD_CATEGORIES)
        images = rng.sample(list(by_image.values()), len(by_image))
        known = [image for image in images if image[0].category not in withheld]
        base, clean, traffic = (known[a:b] for a, b in pairwise([0, BASE_IMAGES, BASE_IMAGES + CLEAN_IMAGES, None]))
        self.base = [row for image in base for row in image]
        self.traffic = [rng.choice(image) for image in traffic]
        self.novel = [rng.choice(image) for image in images if image[0].category in withheld]
        torch.manual_seed(0)
        self.cases = [
            *(Case(row) for image in clean for row in image[1:]),
            *generated_cases([image[0] for image in clean]),
            *(Case(row, "new_domain") for row in foreign),
            *(Case(smeared(image[0]), "smeared") for image in clean[:100]),
            *(Case(row, "withheld") for row in self.novel[LABELS:]),
        ]
        print(f"Withheld: {withheld}; {len(self.novel)} images. Traffic: {len(self.traffic)} pairs.", flush=True)

    def run(self, program, *arguments):
        with (self.folder / "commands.log").open("a") as log:
            command = [sys.executable, "-m", program, *map(str, arguments)]
            return subprocess.call(command, stdout=log, stderr=log)

    def change(self, *arguments):
        return self.run("wood_trainer", *arguments, "--registry", self.registry.root)

    def start(self, outliers):
        base = write_manifest(self.folder / "base", pairs_of(self.base), category=[row.category for row in self.base])
        if not (model := self.folder / "model").exists():
            fit = ["fit", base, "--outliers", outliers, "--out", model, "--cache", self.folder / "cache.db"]
            assert self.run("wood_trainer", *fit) == 0
        assert self.change("promote", model) == 0
        self.line.model = self.registry.root
        self.backbone = None
        self.measure("First model")

    def stream(self, source, rows):
        ids = self.line.pairs(f"{source}-{self.sent}", pairs_of(rows), source)
        self.sent += len(ids)
        for done in range(self.sent - len(ids), self.sent, 100):
            self.line.read("verdicts", done)
        verdicts = self.line.verdicts(self.sent)
        flagged = np.mean([verdicts[key]["status"] == "ood" for key in ids])
        alerts = [(alert["state"], alert["reason"]) for alert in self.line.read("alerts") if alert["source"] == source]
        print(f"  {source}: {flagged:.1%} of {len(ids)} flagged; its alerts so far: {alerts}", flush=True)
        return ids

    def retrain(self, title, *flags):
        started, status = time.monotonic(), self.change("retrain", *flags)
        report = json.loads(max((self.registry.root / "reports").glob("*.json")).read_text())
        told = {name: report[name] for name in ("outcome", "reason", "pairs", "left_out")}
        print(f"  retrain: exit {status} after {time.monotonic() - started:.0f} s, {told}", flush=True)
        self.measure(title)

    def verdicts(self, model, cases):
        with closing(CachedEncoder(model.backbone, self.folder / "cache.db")) as encoder:
            return Judge(model, encoder, load_settings()).verdicts(cases, "test pairs")

    def measure(self, title):
        model = load_model(self.registry.root, choose_hardware(), self.backbone)
        self.backbone = model.backbone
        scores = margins(self.verdicts(model, self.cases))
        kinds, flags = np.array([case.scenario for case in self.cases]), scores > 0
        tested = np.isin(kinds, [NORMAL, *OLD_FAULTS])
        shares = ", ".join(f"{kind} {flags[kinds == kind].mean():.1%}" for kind in dict.fromkeys(kinds))
        auroc = 100 * roc_auc_score(kinds[tested] != NORMAL, scores[tested])
        print(f"{title}: AUROC on the old faults {auroc:.2f}. Flagged: {shares}", flush=True)


def learn_new_categories(life):
    ids = life.stream("new", life.novel)
    assert life.run("wood_monitor", "label", *ids[:LABELS], "ok", *life.line.flags) == 0
    life.retrain(f"After {LABELS} labels", *life.line.flags)


def retrain_beside_a_smeared_lens(life):
    for number in range(ROUNDS):
        rows = life.traffic[number::ROUNDS]
        life.stream("clean", rows)
        life.stream("smeared", list(map(smeared, rows[:SMEARED_PAIRS])))
        life.retrain(f"After retrain {number + 1}", *life.line.flags)


def offer_shuffled_texts(life):
    texts = random.Random(0).sample([row.text for row in life.traffic], len(life.traffic))
    rows = [replace(row, text=text) for row, text in zip(life.traffic, texts, strict=True)]
    life.retrain("After shuffled texts", "--data", write_manifest(life.folder / "shuffled", pairs_of(rows)))


def swap_under_load(life):
    """A batch's time is a replica's usual gap between two commits, with a backlog."""
    daemons = [life.line.start(log_level="debug", batch_size=8) for _ in range(2)]
    for daemon in daemons:
        eventually(lambda each=daemon: len((each.events("ready") or [{"partitions": ""}])[-1]["partitions"]) in (1, 2))
    before, last = life.sent, life.registry.current()
    ids = life.line.pairs("load", pairs_of(life.traffic))
    life.sent += len(ids)
    for done, change in ((40, ["promote", life.folder / "model"]), (220, ["rollback"])):
        life.line.read("verdicts", before + done)
        assert life.change(*change) == 0
    verdicts = life.line.verdicts(life.sent)
    cases, misnamed = [Case(row) for row in life.traffic], 0
    for version in {verdicts[key]["model_version"] for key in ids}:
        model = load_model(life.registry.folder_of(version), choose_hardware(), life.backbone)
        scores = life.verdicts(model, cases)
        own = [
            (verdicts[key], each)
            for key, each in zip(ids, scores, strict=True)
            if verdicts[key]["model_version"] == version
        ]
        misnamed += sum(abs(verdict["score"] - each.score) > 0.05 for verdict, each in own)
        print(f"  {len(own)} verdicts name the {'last' if version == last else 'first'} model")
    print(f"Under load: one verdict for each of {len(ids)} frames; {misnamed} differ from their version's score")
    for daemon in daemons:
        times = [datetime.fromisoformat(each["timestamp"]).timestamp() for each in daemon.events("batch_committed")]
        gaps, swaps = np.diff(times), len(daemon.events("model_changed"))
        print(
            f"  a replica: {swaps} swaps; a batch takes {statistics.median(gaps):.2f} s; longest gap {max(gaps):.2f} s"
        )


def main(
    data: Annotated[Path, typer.Option(help="Normal pairs, with categories.")],
    outliers: Annotated[Path, typer.Option(help="Foreign pairs to train on.")],
    foreign: Annotated[Path, typer.Option(help="Other foreign pairs, to test on.")],
    work: Annotated[Path, typer.Option(help="A new folder. The commands' output goes into commands.log there.")],
):
    work.mkdir(parents=True, exist_ok=True)
    with local_stack() as stack, closing(Line(stack, "life", None)) as line:
        life = Life(read_manifest(data), read_manifest(foreign), work, line)
        life.start(outliers)
        daemon = line.start(threads=2, silent_after_s=0).wait_until_ready()
        learn_new_categories(life)
        retrain_beside_a_smeared_lens(life)
        life.stream("smeared", [case.row for case in life.cases if case.scenario == "smeared"])
        daemon.stop()
        offer_shuffled_texts(life)
        swap_under_load(life)


if __name__ == "__main__":
    typer.run(main)
