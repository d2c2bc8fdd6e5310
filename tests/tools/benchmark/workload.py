"""The pairs and the model that every contestant gets, and what each reports."""

import atexit
import gc
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from samples import belt_pairs, write_backbone, write_manifest
from wood_monitor.data.manifest import read_manifest
from wood_monitor.model.artifact import BACKBONE_FOLDER, Description
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.inputs.texts import normalise_text
from wood_monitor.model.scorer import load_scorer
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
}
NEGLIGIBLE_ARCHITECTURE = {"layers": 1, "hidden_size": 32, "image_size": 32, "patch_size": 16}
COMPARED_PAIRS = 16


@dataclass(frozen=True)
class Workload:
    model: Path
    pairs: list[tuple[bytes, str]]
    batch_size: int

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
