"""Runs one at a time, each with a report, once or for ever."""

import time
import traceback
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from filelock import FileLock, Timeout

from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.model.registry import Outcome, Registry
from wood_monitor.terminal import notices
from wood_trainer.retraining.report import Report

FIRST_MODEL_INTERVAL_S = 3600

Attempt = Callable[[Report], tuple[Outcome, str]]


def run_once(registry: Registry, attempt: Attempt, wait: bool = False) -> Report:
    """Run `attempt` under the registry's retraining lock, and store its report, also if it fails.

    If another run has the lock, this raises `WoodError` unless told to `wait`. The system frees the lock when its
    process ends, however that happens.
    """
    try:
        with FileLock(registry.retraining_lock, timeout=-1 if wait else 1):
            report = Report(started_at=datetime.now(UTC))
            try:
                report.outcome, report.reason = attempt(report)
            except (WoodError, UnreadableError, OSError) as error:
                report.reason = str(error)
            except Exception as error:  # A bug, or the GPU's memory. The next run may still succeed.
                traceback.print_exc()
                report.reason = f"{type(error).__name__}: {error}"
            report.ended_at = datetime.now(UTC)
            path = registry.add_report(report.outcome, report.model_dump_json(indent=2).encode() + b"\n")
    except Timeout:
        raise WoodError(f"another retrain is running on {registry.root}") from None
    notices.print(f"Wrote {path}")
    return report


def run_every(interval_s: float, registry: Registry, attempt: Attempt) -> Iterator[Report]:
    """Yield a run's report every `interval_s`, from start to start. After a longer run, the next starts at once."""
    while True:
        started = time.monotonic()
        yield (report := run_once(registry, attempt, wait=True))
        awaits_traffic = report.outcome != "failed" and not registry.read().current
        pause_s = min(interval_s, FIRST_MODEL_INTERVAL_S) if awaits_traffic else interval_s
        time.sleep(max(0, started + pause_s - time.monotonic()))
