"""The `wood-trainer` command. Each subcommand checks its options before it imports torch."""

import os
import time
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from wood_monitor.data.manifest import Row
from wood_monitor.errors import WoodError
from wood_monitor.settings import DEFAULT_BACKBONE, Settings, load_settings
from wood_monitor.terminal import new_app, notices, print_json, print_table, run_app
from wood_monitor.terminal.options import (
    BackboneOption,
    CacheOption,
    ColumnOption,
    ConfigOption,
    FootageFpsOption,
    FootageSourceOption,
    JsonOption,
    KafkaOption,
    ManifestArgument,
    PrefixOption,
    RedisOption,
    SeedOption,
    check_parent,
    parse_duration,
    read_rows,
)
from wood_trainer.evaluation.commands import evaluate
from wood_trainer.recipe import Recipe, Tuning
from wood_trainer.retraining import commands
from wood_trainer.retraining.base_set import Manifests
from wood_trainer.retraining.saved_sample import is_saved_sample, save_sample

app = new_app("Train, evaluate and promote the models that wood-monitor runs.")


class Preset(StrEnum):
    """How much of the encoders `fit` trains: nothing, their last two layers, or everything."""

    FAST = "fast"
    LIGHT = "light"
    PAPER = "paper"


def _tuning(*flags: str, **details: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="The light and paper presets", **details)


def _ablation(*flags: str, **details: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="The paper's ablations", **details)


@app.command()
def check(
    manifest: ManifestArgument,
    as_json: JsonOption = False,
    column: ColumnOption = None,
    fps: FootageFpsOption = None,
    source: FootageSourceOption = None,
    config: ConfigOption = None,
) -> None:
    """Find unreadable files, duplicates, leaks across groups and uninformative texts. Exits with 1 if there are any."""
    settings = load_settings(config)
    needs_text = False not in settings.every("notes")
    rows = read_rows(manifest, column, settings, needs_text=needs_text, fps=fps, source=source)

    from wood_trainer.data.audit import REMEDIES, audit

    problems = audit(rows)
    if as_json:
        print_json({"pairs": len(rows), "problems": problems})
    elif problems:
        kinds = {kind: [problem for problem in problems if problem.kind == kind] for kind in REMEDIES}
        table = [
            (kind, len(own), f"{own[0].place}: {own[0].detail}", REMEDIES[kind]) for kind, own in kinds.items() if own
        ]
        print_table(["Problem", "Rows", "First", "Remedy"], table)
    notices.print(f"{len({problem.place for problem in problems}):,} of {len(rows):,} pairs have a problem")
    raise typer.Exit(bool(problems))


@app.command()
def fit(
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to write. It must be new or empty.")],
    manifest: Annotated[
        Path | None, typer.Argument(metavar="[MANIFEST]", help="Normal pairs or footage. Leave it out with --since.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Learn from this much of Kafka's traffic, as in 1d.")
    ] = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    preset: Annotated[
        Preset, typer.Option(help="`fast` freezes the encoders, `light` tunes their last two layers, `paper` all.")
    ] = Preset.FAST,
    outliers: Annotated[Path | None, typer.Option(metavar="MANIFEST", help="Pairs from another domain.")] = None,
    backbone: BackboneOption = DEFAULT_BACKBONE,
    lean: Annotated[
        bool | None, typer.Option(help="Merge tokens, which halves the work. Default: for 196 tokens or more.")
    ] = None,
    seed: SeedOption = 0,
    cache: CacheOption = None,
    column: ColumnOption = None,
    fps: FootageFpsOption = None,
    source: FootageSourceOption = None,
    config: ConfigOption = None,
    omit_fault: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help="Do not generate this sensor fault, for example `glare`. Repeatable."),
    ] = None,
    omit_category: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Leave these pairs out, for `evaluate` to test as a new domain. Repeatable."),
    ] = None,
    steps: Annotated[int | None, _tuning(min=1, help="Batches of 128 to tune on. Default: five epochs.")] = None,
    warm_start: Annotated[bool, _tuning(help="Train the heads on the frozen encoders first.")] = True,
    checkpoint_minutes: Annotated[float, _tuning(min=0, help="Save progress this often.")] = 5,
    factors: Annotated[bool, _ablation(help="Score with the factors, and not by equation 8 alone.")] = True,
    classifier: Annotated[bool, _ablation(help="Use the classifier.")] = True,
    contrastive: Annotated[bool, _ablation(help="Use the contrastive head.")] = True,
    classifier_weight: Annotated[
        float, _ablation("--lambda", min=0, max=1, help="The classifier's weight in the objective.")
    ] = Recipe.classifier_weight,
    margin: Annotated[float, _ablation(min=0, max=2, help="The hinges' margin.")] = Recipe.margin,
    hinge: Annotated[bool, _ablation(help="Use the hinges, and not equation 1.")] = True,
    sparsity: Annotated[bool, _ablation(help="Gate the classifier's inputs.")] = True,
) -> None:
    """Train and calibrate a model from normal pairs, in a manifest or in Kafka."""
    _check_input(manifest, since, kafka or prefix, bool(fps or source or (column and not outliers)))
    if preset is Preset.FAST and (steps or not warm_start):
        raise WoodError("--steps and --no-warm-start need --preset light or --preset paper")
    if since and omit_category:
        raise WoodError("--omit-category needs a MANIFEST, since Kafka's pairs have no category")
    if lean and preset is not Preset.FAST:
        raise WoodError("--lean needs --preset fast")
    weight = _weigh_heads(classifier, contrastive, classifier_weight)
    factors = factors and preset is Preset.FAST and 0 < weight < 1
    omitted = _check_faults(omit_fault or [], factors)
    recipe = Recipe(margin, weight, hinge=hinge, gates=sparsity, factors=factors, omitted_faults=omitted)
    settings = load_settings(config, kafka=kafka, redis=redis, prefix=prefix)
    needs_text = False not in settings.every("notes") and not (manifest and is_saved_sample(manifest))
    rows = read_rows(manifest, column, settings, needs_text=needs_text, fps=fps, source=source) if manifest else []
    outlier_rows = read_rows(outliers, column, settings, borrowed=True) if outliers else []
    _check_new_folder(out)
    details: dict[str, object] = {}
    if since:
        details["collected_at"] = time.time()
        rows, manifest = _sample_kafka(settings, since, out)

    recipe = replace(recipe, omitted_categories=_check_categories(omit_category or [], rows))

    from wood_monitor.model.backbone import Backbone
    from wood_monitor.model.hardware import choose_hardware
    from wood_trainer.fit import fit_model
    from wood_trainer.job import Job
    from wood_trainer.tuning.encoders import TunableBackbone
    from wood_trainer.tuning.fit import tune_model
    from wood_trainer.tuning.process_group import joined, own_device

    origin = Manifests(
        settings=settings.file_settings(),
        pairs=manifest,
        outliers=outliers,
        columns=column or [],
        fps=fps,
        source=source,
        needs_text=needs_text,
    ).stored()
    job = Job(rows, outlier_rows, out, preset.value, recipe, seed, cache, origin | details, settings)
    hardware = choose_hardware(own_device(settings.device), settings.precision)
    with joined(hardware.device) as processes:
        if preset is not Preset.FAST:
            tunable = TunableBackbone(backbone, hardware)
            tuning = Tuning(2 if preset is Preset.LIGHT else None, steps, warm_start)
            model = tune_model(job.checked(tunable), tunable, tuning, processes, 60 * checkpoint_minutes)
        elif processes.size == 1:
            frozen = Backbone(backbone, hardware, lean=lean)
            model = fit_model(job.checked(frozen), frozen)
        else:
            raise WoodError("--preset fast runs in one process; start it without torchrun")
    if model:
        figures = ", ".join(f"{kind} {100 * auroc:.1f}" for kind, auroc in model.training["held_out_auroc"].items())
        notices.print(f"Held-out AUROC{' of each factor alone' if factors else ''} on generated faults: {figures}")
        _print_forecast(model.training["latest_frames_flagged"])
        notices.print(f"Wrote model {model.version} to {out}")


for command in (evaluate, commands.retrain, commands.promote, commands.rollback):
    app.command()(command)


def _check_input(manifest: Path | None, since: str | None, servers: str | None, has_file_flags: bool) -> None:
    if manifest and (since or servers):
        raise WoodError("give either a MANIFEST, or --since with --kafka and --prefix, and not both")
    if not manifest and not since:
        raise WoodError("give a MANIFEST, or say how much of Kafka's traffic to learn from, as in --since 1d")
    if since and has_file_flags:
        raise WoodError("--column, --fps and --source are for a MANIFEST, and have no use with --since")
    if since and os.environ.get("WORLD_SIZE", "1") != "1":
        raise WoodError("--since runs in one process; fit once without torchrun, and give it the pairs that were saved")


def _sample_kafka(settings: Settings, since: str, out: Path) -> tuple[list[Row], Path]:
    """Return the sample and its copy, which outlives retention. That is beside the model, which replicas copy."""
    from wood_trainer.retraining.first_sample import sample_topics

    rows, _ = sample_topics(settings, time.time() - parse_duration("--since", since))

    from wood_trainer.data.checks import MIN_PAIRS

    if len(rows) < MIN_PAIRS:
        raise WoodError(
            f"fit needs at least {MIN_PAIRS} frames, and {settings.topics['frames']} has {len(rows)} usable ones "
            f"from the last {since}; wait for more, or raise --since"
        )
    return rows, save_sample(rows, out.resolve().parent, f"{out.resolve().name}-pairs")


def _print_forecast(flagged: dict[str, float]) -> None:
    if flagged:
        worst = max(flagged, key=flagged.__getitem__)
        notices.print(
            f"Expect about {sum(flagged.values()) / len(flagged):.1%} of the cameras' normal frames to be flagged: "
            f"that many of their latest were, by a memory of the earlier ones (most for {worst}, {flagged[worst]:.1%})"
        )


def _weigh_heads(classifier: bool, contrastive: bool, weight: float) -> float:
    """The paper leaves a head out by setting lambda to 0 or 1."""
    if sum([not classifier, not contrastive, weight != Recipe.classifier_weight]) > 1:
        raise WoodError("give only one of --no-classifier, --no-contrastive and --lambda")
    return weight if classifier and contrastive else float(classifier)


def _check_faults(kinds: list[str], factors: bool) -> tuple[str, ...]:
    from wood_trainer.corruptions.damage import ALL_FAULTS
    from wood_trainer.corruptions.distortions import DISTORTIONS

    known = ALL_FAULTS | DISTORTIONS
    if kinds and not factors:
        raise WoodError("--omit-fault needs the factors, which only the whole `fast` preset has")
    if unknown := set(kinds) - set(known):
        raise WoodError(f"--omit-fault {min(unknown)}: expected one of {', '.join(known)}")
    return tuple(sorted(set(kinds)))


def _check_categories(names: list[str], rows: list[Row]) -> tuple[str, ...]:
    known = {row.category for row in rows if row.category}
    if unknown := set(names) - known:
        advice = f"the categories are {', '.join(sorted(known))}" if known else "they have no `category`"
        raise WoodError(f"--omit-category {min(unknown)}: no pair has it; {advice}")
    return tuple(sorted(set(names)))


def _check_new_folder(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise WoodError(f"--out {out} is not empty, and a model is never overwritten; choose a new folder")
    if out.is_mount():
        raise WoodError(f"--out {out} is a mount point, which cannot be replaced whole; name a folder inside it")
    check_parent("--out", out)


def main() -> None:
    """Run `wood-trainer` with the process's arguments."""
    run_app(app, "wood-trainer")
