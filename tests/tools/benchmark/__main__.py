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
HEADROOM_PAIRS = 20_000
PLAIN, WORKER, DAEMON, QUIX = "Plain float32 loop", "Our worker", "Our daemon", "Quix Streams"


class Part(StrEnum):
    PARITY = "parity"
    WORKER = "worker"
    PEERS = "peers"
    DAEMON = "daemon"
    LATENCY = "latency"
    HEADROOM = "headroom"


def main(
    data: Annotated[Path | None, typer.Option(help="A manifest. Default: rendered pairs.")] = None,
    model: Annotated[Path | None, typer.Option(help="Default: random weights of the default architecture.")] = None,
    only: Annotated[list[Part] | None, typer.Option(help="Repeatable. `parity` and `worker` need no server.")] = None,
    pairs: Annotated[
        int | None, typer.Option(min=FITTED_PAIRS, help="In one run. Default: 256, or 16,384 on a GPU.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
):
    """Measure our speed beside what a user would otherwise run. WOOD_* variables apply."""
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
            _headroom(workload.numbered(chosen, HEADROOM_PAIRS), scratch / "negligible", stack, rounds)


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
    _compare(runs, (DAEMON, WORKER), (DAEMON, QUIX), (WORKER, "Plain bfloat16 loop"), (WORKER, "Limit"))

    if Part.LATENCY in parts:
        settings, most = load_settings(), rate(runs[DAEMON])
        p50, p90, p99 = np.percentile(streams.latencies(load, stack, most / 2), [50, 90, 99])
        allowed = settings.batch_wait_s + 2 * load.batch_size / most + settings.join_disorder_s
        show("Latency at half load", {"s p50": p50, "s p90": p90, "s p99": p99, "s allowed": allowed})


def _headroom(pairs, folder, stack, rounds):
    from benchmark import streams
    from benchmark.quix_peer import joined_by_quix

    model = in_a_new_process(workload.random_model, folder, pairs[:256], workload.NEGLIGIBLE_ARCHITECTURE)
    load = Workload(model, pairs, LARGEST_BATCH)
    contestants = {
        "Bare loop": partial(streams.other_consumer, streams.bare_loop, load, stack),
        QUIX: partial(streams.other_consumer, joined_by_quix, load, stack),
        DAEMON: partial(streams.our_daemon, load, stack),
    }
    _compare(race("With a negligible encoder", contestants, rounds), (DAEMON, QUIX))


def _compare(runs, *rivals):
    for name, other in rivals:
        if name in runs and other in runs:
            console.print(f"{name} / {other}: {ratio(runs[name], runs[other])}")


if __name__ == "__main__":
    typer.run(main)
