"""`evaluate`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from wood_monitor.data.footage import USUAL_FPS
from wood_monitor.errors import WoodError
from wood_monitor.output_files import replacing
from wood_monitor.settings import load_settings
from wood_monitor.terminal import notices
from wood_monitor.terminal.options import (
    CacheOption,
    ColumnOption,
    ConfigOption,
    FootageFpsOption,
    FootageSourceOption,
    JsonOption,
    ManifestArgument,
    ModelOption,
    SeedOption,
    check_parent,
    read_rows,
)


def evaluate(
    manifest: ManifestArgument,
    model: ModelOption = None,
    generate: Annotated[
        bool, typer.Option("--generate", help="Ignore a `label` column, and generate faults from the pairs.")
    ] = False,
    foreign: Annotated[Path | None, typer.Option(metavar="MANIFEST", help="Pairs to test as `new_domain`.")] = None,
    train: Annotated[Path | None, typer.Option(metavar="MANIFEST", help="What fit got, for the baselines.")] = None,
    outliers: Annotated[Path | None, typer.Option(metavar="MANIFEST", help="The outliers that fit got.")] = None,
    prompt_baselines: Annotated[
        bool, typer.Option("--prompt-baselines", help="Add GL-MCM, CoOp and LoCoOp, which take minutes on a CPU.")
    ] = False,
    as_json: JsonOption = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write plots and worst cases.")] = None,
    seed: SeedOption = 0,
    cache: CacheOption = None,
    column: ColumnOption = None,
    fps: FootageFpsOption = USUAL_FPS,
    source: FootageSourceOption = None,
    config: ConfigOption = None,
) -> None:
    """Measure what the daemon would make of pairs or footage that the model was not trained on."""
    if outliers and not train:
        raise WoodError("--outliers are for training the baselines, and need --train; to test on them, use --foreign")
    if prompt_baselines and not train:
        raise WoodError("--prompt-baselines learn from the model's training pairs, and need --train")
    settings = load_settings(config, model=model)
    settings.model_folder()
    rows = read_rows(manifest, column, settings, needs_text=False, fps=fps, source=source)
    foreign_rows, training_rows, outlier_rows = (
        read_rows(path, column, settings, borrowed=True) if path else [] for path in (foreign, train, outliers)
    )
    if report:
        if report.suffix.lower() not in (".html", ".htm") or report.is_dir():
            raise WoodError(f"--report {report} should name an .html file")
        check_parent("--report", report)

    from wood_monitor.model.artifact import load_model
    from wood_monitor.model.hardware import choose_hardware
    from wood_trainer.data.notes import without_ignored
    from wood_trainer.evaluation import run

    rows, foreign_rows, training_rows, outlier_rows = (
        [without_ignored(row, settings) for row in own] for own in (rows, foreign_rows, training_rows, outlier_rows)
    )
    loaded = load_model(settings.model_folder(), choose_hardware(settings.device, settings.precision))
    request = run.Request(
        rows, foreign_rows, training_rows, outlier_rows, generate, settings, seed, cache, prompt_baselines
    )
    evaluation = run.evaluate(request, loaded)
    if as_json:
        typer.echo(evaluation.summary.model_dump_json(indent=2).encode())
    else:
        Console().print(*evaluation.summary.tables())
    if report:
        from wood_trainer.evaluation.report import render_report

        with replacing(report) as file:
            file.write(render_report(evaluation, loaded.backbone).encode())
        notices.print(f"Wrote {report}")
