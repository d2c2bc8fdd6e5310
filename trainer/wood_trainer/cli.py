"""The `wood-trainer` command."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from wood_monitor.errors import WoodError
from wood_monitor.settings import DEFAULT_BACKBONE, load_settings
from wood_monitor.terminal import (
    BackboneOption,
    ColumnOption,
    ConfigOption,
    ManifestArgument,
    new_app,
    notices,
    read_rows,
    run_app,
)

app = new_app("Train the models that wood-monitor runs.")


class Preset(StrEnum):
    FAST = "fast"


@app.callback()
def _keep_fit_a_subcommand() -> None:
    pass


@app.command()
def fit(
    manifest: ManifestArgument,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to write. It must be new or empty.")],
    preset: Annotated[Preset, typer.Option(help="`fast` freezes the backbone.")] = Preset.FAST,
    outliers: Annotated[Path | None, typer.Option(metavar="MANIFEST", help="Pairs from another domain.")] = None,
    backbone: BackboneOption = DEFAULT_BACKBONE,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
    cache: Annotated[Path | None, typer.Option(metavar="FILE", help="Keep encodings here for the next fit.")] = None,
    column: ColumnOption = None,
    config: ConfigOption = None,
) -> None:
    """Train and calibrate a model from normal pairs."""
    settings = load_settings(config)
    rows = read_rows(manifest, column)
    outlier_rows = read_rows(outliers, column) if outliers else None
    _check_writable(out)

    from wood_monitor.model.backbone import Backbone
    from wood_monitor.model.hardware import choose_hardware
    from wood_trainer.fit import fit_model

    encoders = Backbone(backbone, choose_hardware(settings.device, settings.precision))
    model = fit_model(rows, outlier_rows, encoders, out, seed, cache)
    figures = ", ".join(f"{kind} {100 * auroc:.1f}" for kind, auroc in model.training["held_out_auroc"].items())
    notices.print(f"Held-out AUROC on generated faults: {figures}")
    notices.print(f"Wrote model {model.version} to {out}")


def _check_writable(out: Path) -> None:
    """Fail now, not after the training."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise WoodError(f"--out {out} is not empty, and a model is never overwritten; choose a new folder")
    if out.is_mount():
        raise WoodError(f"--out {out} is a mount point, which cannot be replaced whole; name a folder inside it")
    parent = next(folder for folder in out.resolve().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise WoodError(f"--out {out} cannot be written, because {parent} is not a writable folder")


def main() -> None:
    run_app(app, "wood-trainer")
