"""`retrain`, `promote` and `rollback`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from wood_monitor.errors import WoodError
from wood_monitor.model.registry import Outcome, Registry, serving_folder
from wood_monitor.settings import load_settings
from wood_monitor.terminal import notices, print_json
from wood_monitor.terminal.options import (
    ColumnOption,
    ConfigOption,
    KafkaOption,
    PrefixOption,
    RedisOption,
    WhyOption,
    parse_duration,
)
from wood_monitor.text import printable
from wood_trainer.retraining.base_set import Manifests
from wood_trainer.retraining.report import EXIT_STATUSES, Report
from wood_trainer.retraining.schedule import run_every, run_once

RegistryOption = Annotated[Path, typer.Option("--registry", metavar="DIR", help="The folder of model versions.")]
ShadowOption = Annotated[bool, typer.Option("--shadow", help="Score beside the current model, and never alert.")]


def retrain(
    root: RegistryOption,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="MANIFEST", help="More pairs. With no kafka or prefix set, the only new ones."),
    ] = None,
    every: Annotated[str | None, typer.Option(metavar="DURATION", help="Repeat until stopped, as in 12h.")] = None,
    shadow: ShadowOption = False,
    base: Annotated[Path | None, typer.Option(metavar="MANIFEST", help="What fit got, if it has moved.")] = None,
    outliers: Annotated[Path | None, typer.Option(metavar="MANIFEST", help="The same for its outliers.")] = None,
    backbone: Annotated[
        str | None, typer.Option(metavar="NAME_OR_DIR", help="As for fit, if the registry has no model yet.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each report as a line of JSON.")] = False,
    column: ColumnOption = None,
    config: ConfigOption = None,
) -> None:
    """Train a challenger on recent traffic, and promote it unless it is worse. An empty registry gets a first model.

    Exits with 0 if it was promoted, 3 if refused, 4 with too little new data, and 1 on failure.
    """
    settings, registry = load_settings(config, kafka=kafka, redis=redis, prefix=prefix), Registry(root)
    interval_s = None if every is None else parse_duration("--every", every)
    if shadow:
        registry.current()
    registry.create()
    registry.read()

    def attempt(report: Report) -> tuple[Outcome, str]:
        from wood_trainer.retraining import first_model, run

        manifests = Manifests(pairs=base, outliers=outliers, columns=column or [], settings=settings.file_settings())
        request = run.Request(registry, settings, manifests, data, shadow, backbone)
        return run.retrain(request, report) if registry.read().current else first_model.start(request, report)

    if interval_s is None:
        _show(report := run_once(registry, attempt), as_json)
        raise typer.Exit(EXIT_STATUSES[report.outcome])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    for report in run_every(interval_s, registry, attempt):
        _show(report, as_json)


def promote(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model folder, or a version in the registry.")],
    root: RegistryOption,
    shadow: ShadowOption = False,
    why: WhyOption = "",
    config: ConfigOption = None,
) -> None:
    """Make a model the current one. This starts the registry if there is none."""
    settings, registry = load_settings(config), Registry(root)
    if not model.exists() and registry.folder_of(model.name).is_dir() and len(model.parts) == 1:
        model = registry.folder_of(model.name)
    model = serving_folder(model)
    if root.resolve().is_relative_to(model.resolve()):
        raise WoodError(f"--registry {root} is inside the model; choose a folder beside it")

    from wood_monitor.model.artifact import load_model
    from wood_monitor.model.hardware import choose_hardware
    from wood_monitor.sources.threshold import Reference

    loaded = load_model(model, choose_hardware("cpu", settings.precision))  # The replicas may be using the GPU.
    Reference.from_scores(loaded.reference_scores, settings.false_alarm_rate)
    registry.promote(model, loaded.description.version, why, settings.kept_versions, shadow)
    notices.print(f"{loaded.description.version} is now the {'shadow' if shadow else 'current model'} in {root}")


def rollback(
    root: RegistryOption,
    shadow: Annotated[bool, typer.Option("--shadow", help="End the shadow instead.")] = False,
    why: WhyOption = "",
) -> None:
    """Return to the version that was current before this one."""
    if shadow:
        notices.print(f"{Registry(root).end_shadow(why)} is no longer the shadow in {root}")
    else:
        notices.print(f"{Registry(root).roll_back(why)} is the current model in {root} again")


def _show(report: Report, as_json: bool) -> None:
    if as_json:
        print_json(report)
    elif report.comparisons:
        Console().print(report.table())
    heading = "error" if report.outcome == "failed" else report.outcome.replace("_", " ").capitalize()
    notices.print(f"{heading}: {printable(report.reason)}")
