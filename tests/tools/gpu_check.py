"""Shows whether a GPU gives the right scores, and how fast. It needs no network and no server."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

from benchmark import plain, worker, workload
from benchmark.race import console, race, show
from benchmark.workload import Workload
from wood_monitor.model.loading import disagreement

CUDA_TESTS = ("model/encoders/test_layers.py", "model/test_scorer.py", "trainer/tuning/test_fit.py")
PAIRS, ROUNDS, FITTED_PAIRS, PICTURES = 4096, 3, 128, 64
LONGEST_LOOP_S = 4


def measure(model, pairs, rounds):
    """Print the tables, and return whether the scores are the CPU's."""
    rendered = workload.distinct_pairs(None, min(pairs // 4, PICTURES))
    batch_size = workload.batch_size_of(model)
    cases = ("Small JPEGs", rendered, pairs), ("1080p JPEGs", workload.in_full_hd(rendered), pairs // 2)
    for title, pictures, count in cases:
        load = Workload(model, workload.numbered(pictures, count), batch_size)
        contestants = {
            "Eager bfloat16 loop": partial(plain.plain_loop, load, torch.bfloat16, LONGEST_LOOP_S),
            "Our worker": partial(worker.worker_alone, load),
        }
        race(title, contestants, rounds, with_memory=False)
    show("Scores", worker.parity(load))
    return disagreement(load.scorer(), model) <= 1


def main():
    if plain.our_hardware().device.type != "cuda":
        sys.exit("error: torch finds no NVIDIA GPU here")
    files = [Path(__file__).parents[1] / "unit" / name for name in CUDA_TESTS]
    have_passed = subprocess.call([sys.executable, "-m", "pytest", "-q", "-m", "cuda", *files]) == 0
    console.print(f"{torch.cuda.get_device_name()}; {plain.our_hardware()}; torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        pairs = workload.distinct_pairs(None, FITTED_PAIRS)
        model = workload.random_model(Path(scratch), pairs, workload.DEFAULT_ARCHITECTURE)
        if not measure(model, PAIRS, ROUNDS):
            sys.exit("error: the GPU's scores differ from the CPU's")
    if not have_passed:
        sys.exit("error: CUDA tests failed, as shown above")


if __name__ == "__main__":
    main()
