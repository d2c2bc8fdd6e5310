"""Runs the fuzzer for as long as it is asked to, and prints the first seed of each kind of failure."""

import time
import traceback
from collections import Counter
from itertools import count

import typer

from fuzzing import TARGETS, fuzz


def main(minutes: float = 60, first_seed: int = 0):
    end, failures = time.monotonic() + 60 * minutes, Counter()
    for seed in count(first_seed):
        for target in TARGETS:
            try:
                fuzz(target, seed)
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                failures[kind := (target, type(error).__name__, place.name)] += 1
                if failures[kind] == 1:
                    print(f"seed {seed}: {kind} {error!r:.200}", flush=True)
        if time.monotonic() > end:
            break
    print(f"{seed + 1 - first_seed:,} seeds for each of {len(TARGETS)} targets, and {failures.total():,} failures")
    raise typer.Exit(bool(failures))


if __name__ == "__main__":
    typer.run(main)
