import math
import tempfile
from contextlib import ExitStack
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmark import plain, worker, workload
from benchmark.race import console, race, rate, ratio, show
from benchmark.workload import Workload, in_a_new_process
from wood_monitor.model.backbone import LARGEST_BATCH
from wood_monitor.settings import load_settings

FITTED_PAIRS = 64
# Each source's first frames go into looking for a fixed view, which happens once in its life.
UNTIMED_FRAMES = 8
# The pictures, the sources, the size of the heads and factors, and how many pairs are timed.
HEADROOM_CASES = {
    "few": ("small", 40, "toy", 20_480),
    "many": ("small", 1000, "toy", 10_240),
    "heads": ("small", 40, "real", 10_240),
    "1080p": ("1080p", 40, "toy", 2048),
}
HEADS = {"toy": (workload.NEGLIGIBLE_ARCHITECTURE, 256), "real": (workload.WIDE_ARCHITECTURE, 2048)}
PLAIN, WORKER, DAEMON, QUIX = "Plain float32 loop", "Our worker", "Our daemon", "Quix Streams"


class Part(StrEnum):
    PARITY = "parity"
    WORKER = "worker"
    PEERS = "peers"
    DAEMON = "daemon"
    LATENCY = "latency"
    HEADROOM = "headroom"


Case = StrEnum("Case", {name: name for name in HEADROOM_CASES})


def main(
    data: Annotated[Path | None, typer.Option(help="A manifest. Default: rendered pairs.")] = None,
    model: Annotated[Path | None, typer.Option(help="Default: random weights of the default architecture.")] = None,
    only: Annotated[list[Part] | None, typer.Option(help="Repeatable. `parity` and `worker` need no server.")] = None,
    pairs: Annotated[
        int | None, typer.Option(min=FITTED_PAIRS, help="In one run. Default: 256, or 16,384 on a GPU.")
    ] = None,
    case: Annotated[list[Case] | None, typer.Option(help="Repeatable. Which cases of `headroom` to run.")] = None,
    footage: Annotated[
        Path | None, typer.Option(help="Only play this manifest as video, with the --model of its cameras.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
):
    """Measure our speed beside what a user would otherwise run. WOOD_* variables apply."""
    if footage:
        _footage(footage, model, pairs, rounds)
        return
    parts, hardware = set(only or Part), plain.our_hardware()
    chosen = workload.distinct_pairs(data, pairs or (2**14 if hardware.device.type == "cuda" else 256))
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        stack = None
        if parts - {Part.PARITY, Part.WORKER}:
            from wood_monitor.local.servers import local_stack

            stack = cleanup.enter_context(local_stack())
        if parts - {Part.HEADROOM}:
            architecture = workload.DEFAULT_ARCHITECTURE
            model = model or in_a_new_process(workload.random_model, scratch, chosen[:FITTED_PAIRS], architecture)
            load = Workload(model, chosen, in_a_new_process(workload.batch_size_of, model))
            console.print(f"{hardware}; {len(chosen):,} pairs in batches of {load.batch_size}")
            if Part.PARITY in parts:
                show("Scores", in_a_new_process(worker.parity, load))
            if parts - {Part.HEADROOM, Part.PARITY}:
                _throughput(load, parts, stack, rounds)
        if Part.HEADROOM in parts:
            for name in case or Case:
                _headroom(*HEADROOM_CASES[name], scratch, stack, rounds)


def _throughput(load, parts, stack, rounds):
    contestants = {PLAIN: partial(in_a_new_process, plain.plain_loop, load)}
    if Part.WORKER in parts and (dtype := plain.our_hardware().dtype).itemsize == 2:
        contestants["Plain bfloat16 loop"] = partial(in_a_new_process, plain.plain_loop, load, dtype)
    if stack:
        from benchmark import streams
    if Part.PEERS in parts:
        from benchmark.litserve_peer import served
        from benchmark.quix_peer import joined_by_quix

        contestants["LitServe"] = partial(served, load)
        contestants[QUIX] = partial(streams.other_consumer, joined_by_quix, load, stack)
    if parts & {Part.DAEMON, Part.LATENCY}:
        contestants[DAEMON] = partial(streams.our_daemon, load, stack)
    if Part.WORKER in parts:
        contestants[WORKER] = partial(in_a_new_process, worker.worker_alone, load)
        contestants["Limit"] = partial(in_a_new_process, plain.product_limit, load)
    runs = race("Throughput", contestants, rounds)
    _compare(runs, DAEMON, [WORKER, QUIX])
    _compare(runs, WORKER, ["Plain bfloat16 loop", "Limit"])

    if Part.LATENCY in parts:
        settings, most = load_settings(), rate(runs[DAEMON])
        p50, p90, p99 = np.percentile(streams.latencies(load, stack, most / 2), [50, 90, 99])
        allowed = settings.batch_wait_s + 2 * load.batch_size / most + settings.join_disorder_s
        show("Latency at half load", {"s p50": p50, "s p90": p90, "s p99": p99, "s allowed": allowed})


def _headroom(pictures, sources, heads, timed, scratch, stack, rounds):
    from benchmark import streams
    from benchmark.quix_peer import joined_by_quix

    (architecture, fitted), model = HEADS[heads], scratch / heads / "model"
    if not model.exists():
        in_a_new_process(workload.random_model, model.parent, workload.hand_held(fitted, 0), architecture)
    # Prime numbers of pictures, so that no source sends one twice running.
    pairs = workload.in_full_hd(workload.hand_held(61, 1)) if pictures == "1080p" else workload.hand_held(251, 1)
    untimed = LARGEST_BATCH * math.ceil(UNTIMED_FRAMES * sources / LARGEST_BATCH)
    load = Workload(model, workload.numbered(pairs, untimed + timed), LARGEST_BATCH, sources, untimed)
    contestants = {
        QUIX: partial(streams.other_consumer, joined_by_quix, load, stack),
        DAEMON: partial(streams.our_daemon, load, stack),
    }
    title = f"A negligible encoder: {pictures} JPEGs, {sources:,} sources, heads of {heads} size"
    _compare(race(title, contestants, rounds), DAEMON, [QUIX])


def _footage(manifest, model, count, rounds):
    from benchmark import streams
    from wood_monitor.local.servers import local_stack

    if not model:
        raise typer.BadParameter("--footage needs --model")
    pairs, origins = workload.as_video(manifest, count)
    load = Workload(model, pairs, in_a_new_process(workload.batch_size_of, model), origins=origins)
    with local_stack() as stack:
        race("Footage", {DAEMON: partial(streams.our_daemon, load, stack)}, rounds)


def _compare(runs, name, rivals):
    for rival in rivals:
        if name in runs and rival in runs:
            console.print(f"{name} / {rival}: {ratio(runs[name], runs[rival])}")


if __name__ == "__main__":
    typer.run(main)
