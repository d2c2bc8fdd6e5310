"""Stages swaps, lags and random mismatches of real pairs, and counts right diagnoses.

Run it as `PYTHONPATH=tests/support:tests/tools python -m mispairings --help`.
"""

import random
from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from wood_monitor import packed_embeddings
from wood_monitor.alerts.diagnosis import RecentEmbeddings, diagnose
from wood_monitor.alerts.samples import KEPT_EMBEDDINGS
from wood_monitor.data.manifest import read_manifest
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.loading import load_scorer
from wood_monitor.settings import DEFAULT_BACKBONE, load_settings
from wood_monitor.terminal import print_table
from wood_trainer.fit import fit_model
from wood_trainer.job import Job

TRAINING_IMAGES, SOURCES, NORMAL, SPARE = 300, 6, 16, 6
OWN = NORMAL + KEPT_EMBEDDINGS + 2 * SPARE
FAULTS = ("swap", "copy", "lag", "shuffled", "random", "stuck")


def stage(fault, pairs, rng):
    """`pairs` has a row of embeddings for each source. Return the diagnosis of source 0, and the right one."""
    images, texts = (each.reshape(len(pairs), OWN, -1) for each in packed_embeddings.unpack(pairs.flat))
    shown = np.arange(KEPT_EMBEDDINGS) + NORMAL + SPARE
    notes, right = texts[:, shown], None
    if fault in ("swap", "copy"):
        notes[[0, 1]], right = notes[[1, 0 if fault == "swap" else 1]], ("other_source", "1", None)
    elif fault == "lag":
        lag = int(rng.choice([-3, -2, -1, 1, 2, 3]))
        notes[0], right = texts[0, shown - lag], ("lag", None, lag)
    elif fault == "shuffled":
        notes[0] = rng.permutation(notes[0])
    elif fault == "random":
        notes[0] = rng.choice(texts.reshape(-1, packed_embeddings.WIDTH), KEPT_EMBEDDINGS, replace=False)
    else:
        notes[0], right = rng.choice(texts.reshape(-1, packed_embeddings.WIDTH)), ("stuck", None, None)
    # A frame a second from each, with a phase of its own and some jitter.
    times = shown + rng.uniform(0, 1, (len(pairs), 1)) + rng.normal(0, 0.05, (len(pairs), KEPT_EMBEDDINGS))
    recent = {
        str(number): RecentEmbeddings(times[number], images[number, shown], notes[number])
        for number in range(len(pairs))
    }
    found = diagnose("0", recent["0"], list(pairs[0, :NORMAL]), lambda: recent)
    return found and (found.cause, found.other_source, found.lag), right


def dealt(embeddings, themed, rng):
    """Themed sources each show one kind of scene: the pictures are cut along a random direction."""
    order = rng.permutation(len(embeddings))[: SOURCES * OWN]
    if themed:
        images = packed_embeddings.unpack(embeddings[order])[0]
        order = order[np.argsort(images @ images[0])]
    return embeddings[rng.permutation(rng.permuted(order.reshape(SOURCES, OWN), axis=1))]


def unseen_embeddings(data, work):
    by_image = {row.image: row for row in read_manifest(data)}
    rows = random.Random(0).sample(list(by_image.values()), min(TRAINING_IMAGES + SOURCES * OWN, len(by_image)))
    training, unseen = rows[: -SOURCES * OWN], rows[-SOURCES * OWN :]
    if not (work / "model").exists():
        fit_model(Job(training, [], work / "model"), Backbone(DEFAULT_BACKBONE, choose_hardware("auto")))
    if not (work / "embeddings").exists():
        scorer = load_scorer(load_settings(model=work / "model"))
        scores = scorer.score([scorer.decode(row.read_image()) for row in unseen], [row.text for row in unseen])
        (work / "embeddings").write_bytes(b"".join(each.embedding for each in scores))
    stored = np.frombuffer((work / "embeddings").read_bytes(), np.uint8).reshape(-1, packed_embeddings.SIZE)
    return np.array([row.tobytes() for row in stored], object)


def main(
    data: Annotated[Path, typer.Option(help="A manifest of normal pairs.")],
    work: Annotated[Path, typer.Option(help="Keeps the model and the packed embeddings for another run.")],
    trials: int = 200,
):
    embeddings, rng, rows = unseen_embeddings(data, work), np.random.default_rng(0), []
    for fault in FAULTS:
        for themed in (False, True):
            outcomes = [stage(fault, dealt(embeddings, themed, rng), rng) for _ in range(trials)]
            counts = Counter(
                "none" if not found else "right" if found == right else "wrong" for found, right in outcomes
            )
            rows.append([fault, "themed" if themed else "mixed", *(counts[key] for key in ("right", "wrong", "none"))])
    print_table(["Fault", "Sources", "Right cause", "Wrong cause", "No diagnosis"], rows)


if __name__ == "__main__":
    typer.run(main)
