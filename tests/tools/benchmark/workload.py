"""The pairs and the model that every contestant gets, and what each reports."""

import atexit
import gc
import io
import multiprocessing
import re
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from samples import belt_pairs, saved_as, write_backbone, write_manifest
from wood_monitor.commands.replay import in_order_of_time
from wood_monitor.data.manifest import read_manifest
from wood_monitor.model.artifact import BACKBONE_FOLDER, Description
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.inputs.texts import normalise_text
from wood_monitor.model.loading import load_scorer
from wood_monitor.settings import load_settings
from wood_trainer.fit import fit_model
from wood_trainer.job import Job

DEFAULT_ARCHITECTURE = {
    "layers": 12,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
    "max_position_embeddings": 64,
    "resample": Image.BILINEAR,
}
NEGLIGIBLE_ARCHITECTURE = {"layers": 1, "hidden_size": 32, "image_size": 32, "patch_size": 16}
# Its vectors are as long as the default backbone's, so the heads and factors cost what they really do.
WIDE_ARCHITECTURE = NEGLIGIBLE_ARCHITECTURE | {"kind": "clip", "projection_dim": 768}
COMPARED_PAIRS = 16
VIDEO_FPS = 30


@dataclass(frozen=True)
class Workload:
    model: Path
    pairs: list[tuple[bytes, str]]
    batch_size: int
    sources: int = 40
    untimed: int = 0  # How many of the first pairs only warm a stream's contestant up.
    origins: list[tuple[str, float]] | None = None  # Each pair's source and second. By default, sources take turns.

    def origin_of(self, number):
        return self.origins[number] if self.origins else (f"camera-{number % self.sources}", number / 100)

    def scorer(self, **settings):
        scorer = load_scorer(load_settings(model=self.model, batch_size=self.batch_size, **settings))
        scorer.warm()
        gc.freeze()  # As the daemon does.
        atexit.register(gc.unfreeze)
        return scorer

    def backbone_files(self):
        description = Description.model_validate_json((self.model / "model.json").read_bytes())
        revision = description.backbone_revision
        return description.backbone if revision else str(self.model / BACKBONE_FOLDER), revision

    def warm_up(self):
        return self.pairs[: max(self.batch_size, COMPARED_PAIRS)]

    def batches(self):
        return [self.pairs[start : start + self.batch_size] for start in range(0, len(self.pairs), self.batch_size)]


@dataclass
class Run:
    pairs_per_s: float
    peak_bytes: int
    vectors: object = None  # (COMPARED_PAIRS, 2, D): of the first images and texts.
    must_match: bool = True
    notes: dict[str, float] = field(default_factory=dict)


def distinct_pairs(manifest, count):
    """No image and no text comes twice, so that no cache helps."""
    if manifest is None:
        return numbered(belt_pairs(min(count, 1024), seed=0), count)
    images, pairs = set(), {}
    for row in read_manifest(manifest):
        if (text := normalise_text(row.text)) not in pairs and (image := row.read_image()) not in images:
            images.add(image)
            pairs[text] = image, text
        if len(pairs) == count:
            return list(pairs.values())
    raise SystemExit(f"{manifest} has {len(pairs)} distinct pairs, and --pairs is {count}")


def numbered(pairs, count):
    """More pairs than there are. Pictures repeat, but only texts are ever cached."""
    return [(pairs[number % len(pairs)][0], f"{pairs[number % len(pairs)][1]} {number}") for number in range(count)]


def as_video(manifest, count):
    """The first pairs of some footage and their origins, with every camera at 30 frames a second."""
    sent, timed = Counter(), []
    for row in in_order_of_time(read_manifest(manifest)):
        timed.append((sent[row.source] / VIDEO_FPS, row))
        sent[row.source] += 1
    timed = sorted(timed, key=itemgetter(0))[:count]
    return [(row.read_image(), row.text) for _, row in timed], [(row.source, second) for second, row in timed]


def hand_held(count, seed):
    """Rendered pairs, 224 pixels a side. Each is turned its own way, so that no source seems to be a fixed camera."""
    angles = np.random.default_rng(seed).uniform(0, 360, count)
    return [
        (saved_as(Image.open(io.BytesIO(image)).rotate(angle).crop((48, 48, 272, 272)), "JPEG"), text)
        for (image, text), angle in zip(belt_pairs(count, seed), angles, strict=True)
    ]


def in_full_hd(pairs):
    """With a sensor's grain, without which the files would be far smaller and quicker to decode than real ones."""
    grain = np.random.default_rng(0).normal(0, 4, (1080, 1920, 1)).astype(np.int16)

    def enlarged(image):
        pixels = np.asarray(Image.open(io.BytesIO(image)).convert("RGB").resize((1920, 1080))) + grain
        return saved_as(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), "JPEG", quality=80)

    return [(enlarged(image), text) for image, text in pairs]


def random_model(folder, pairs, architecture):
    backbone = Backbone(str(write_backbone(folder / "backbone", **architecture)), choose_hardware())
    fit_model(Job(read_manifest(write_manifest(folder / "pairs", pairs)), [], folder / "model"), backbone)
    return folder / "model"


def batch_size_of(model):
    return load_scorer(load_settings(model=model)).batch_size


def in_a_new_process(function, *arguments):
    """So that no contestant inherits another's threads, caches or peak of memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def peak_bytes(pid=None):
    """Resident, with its children's."""
    root = psutil.Process(pid)
    statuses = [Path(f"/proc/{each.pid}/status").read_text() for each in (root, *root.children(recursive=True))]
    return sum(1024 * int(size) for status in statuses for size in re.findall(r"VmHWM:\s*(\d+)", status))
