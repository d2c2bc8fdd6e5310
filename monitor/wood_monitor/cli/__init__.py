"""The `wood-monitor` command. Each subcommand imports what it needs, so that `--help` does not wait for torch."""

import itertools
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from wood_monitor.cli import on_call, site
from wood_monitor.data.footage import USUAL_FPS, sources_without_notes
from wood_monitor.data.manifest import Row
from wood_monitor.errors import WoodError
from wood_monitor.messages import DEFAULT_SOURCE, Alert
from wood_monitor.settings import DEFAULT_BACKBONE, OUTPUT_ROLES, Settings, changed, load_settings
from wood_monitor.terminal import new_app, notices, print_table, run_app, warn
from wood_monitor.terminal.options import (
    BackboneOption,
    CacheOption,
    ColumnOption,
    ConfigOption,
    FootageFpsOption,
    FootageSourceOption,
    KafkaOption,
    ManifestArgument,
    ModelOption,
    PrefixOption,
    RedisOption,
    read_rows,
)
from wood_monitor.text import printable

app = new_app("Catch wrong, foreign and damaged inputs in streams of images paired with text.")


class Output(StrEnum):
    """The kinds of message that `tail --only` accepts, each named by its topic's role."""

    VERDICTS = "verdicts"
    ALERTS = "alerts"
    DEAD_LETTERS = "dead-letters"
    LABELS = "labels"


@app.command()
def run(
    model: ModelOption = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    http_port: Annotated[int | None, typer.Option(help="Serve the console, probes and metrics here.")] = None,
    config: ConfigOption = None,
) -> None:
    """Pair frames with reports, and publish verdicts and alerts, until SIGTERM or SIGINT.

    With no model it checks the pictures alone.
    """
    from wood_monitor.daemon.startup import run_daemon

    settings = load_settings(config, model=model, kafka=kafka, redis=redis, prefix=prefix, http_port=http_port)
    run_daemon(_for_its_model(settings))


@app.command()
def score(
    manifest: ManifestArgument,
    out: Annotated[Path, typer.Option(help="The JSON Lines file to write.")],
    model: ModelOption = None,
    column: ColumnOption = None,
    fps: FootageFpsOption = USUAL_FPS,
    source: FootageSourceOption = None,
    config: ConfigOption = None,
) -> None:
    """Write a verdict for each pair in a manifest, or each frame of footage. Needs no server."""
    settings = load_settings(config, model=model)
    settings.model_folder()
    rows = read_rows(
        manifest, column, settings, needs_text=False not in settings.every("notes"), fps=fps, source=source
    )
    settings = _for_footage(settings, rows)
    _check_out(out, manifest)

    from wood_monitor.commands.score import score_rows

    counts = score_rows(rows, settings, out)
    notices.print(f"Wrote {out}: " + ", ".join(f"{count} {status}" for status, count in counts.most_common()))


@app.command()
def replay(
    manifest: ManifestArgument,
    out: Annotated[Path, typer.Option(help="The JSON Lines file to write.")],
    model: ModelOption = None,
    cache: CacheOption = None,
    column: ColumnOption = None,
    fps: FootageFpsOption = USUAL_FPS,
    source: FootageSourceOption = None,
    config: ConfigOption = None,
) -> None:
    """Write the verdicts and alerts that the daemon would give recorded pairs, in their own time. Needs no server."""
    if not (settings := _for_its_model(load_settings(config, model=model))).model:
        notices.print("There is no --model, so only the pictures are checked.")
    rows = read_rows(manifest, column, settings, needs_text=False, fps=fps, source=source)
    settings = _for_footage(settings, rows)
    if not any(row.has_text for row in rows) and settings.every("notes") == {True}:
        raise WoodError(f"the manifest {manifest} has no text: name it with --column text=NAME, or set `notes: false`")
    _check_out(out, manifest)

    from wood_monitor.commands.replay import replay_rows

    counts, incidents = replay_rows(rows, settings, out, cache)
    if incidents:
        print_table(["Source", "Fired", "Resolved", "What"], [_incident_row(each) for each in incidents])
    statuses = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    notices.print(f"Wrote {out}: {statuses}; incidents: {len(incidents)}")


@app.command()
def send(
    manifest: ManifestArgument,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    source: Annotated[str, typer.Option(help="For footage, and for rows that name no source.")] = DEFAULT_SOURCE,
    rate: Annotated[float | None, typer.Option(min=0.001, help="Pairs a second. Default: no limit.")] = None,
    column: ColumnOption = None,
    fps: FootageFpsOption = USUAL_FPS,
    config: ConfigOption = None,
) -> None:
    """Send a manifest's pairs to Kafka, as separate frames and reports."""
    from wood_monitor.kafka.sender import send_rows

    settings = load_settings(config, kafka=kafka, redis=redis, prefix=prefix)
    named = None if source == DEFAULT_SOURCE else source
    rows = read_rows(manifest, column, settings, needs_text=False not in settings.every("notes"), fps=fps, source=named)
    if unnoted := [each for each in sources_without_notes(rows) if settings.of(each).notes]:
        warn(f"{', '.join(unnoted)}: no notes, so the frames stay `unpaired` unless the monitor has `notes: false`")
    sent = send_rows(rows, settings, source, rate)
    if sent < len(rows):
        raise WoodError(f"sent {sent} of {len(rows)} pairs; the warnings above name the others")
    notices.print(f"Sent {sent} pairs to {settings.topics['frames']} and {settings.topics['reports']}")


@app.command()
def tail(
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    only: Annotated[list[Output] | None, typer.Option(help="Show this kind alone. May be repeated.")] = None,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Begin with the oldest, not the latest few.")
    ] = False,
    follow: Annotated[bool, typer.Option(help="Wait for new messages.")] = True,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
    config: ConfigOption = None,
) -> None:
    """Print verdicts, alerts and dead letters, or labels with --only."""
    from wood_monitor.kafka.follower import describe, read_messages

    settings = load_settings(config, kafka=kafka, redis=redis, prefix=prefix)
    for message in itertools.islice(read_messages(settings, only or OUTPUT_ROLES, from_start, follow), count):
        line = message.model_dump_json() if as_json else describe(message)
        typer.echo(line.encode())  # UTF-8, whatever the locale.


for command in (site.watch, site.capture, *on_call.ALL, site.stack):
    app.command()(command)


@app.command()
def demo(
    data: Annotated[Path | None, typer.Option(metavar="MANIFEST", help="Your own normal pairs or footage.")] = None,
    column: ColumnOption = None,
    fps: FootageFpsOption = None,
    backbone: BackboneOption = DEFAULT_BACKBONE,
    stay: Annotated[bool, typer.Option("--stay", help="Keep the console open at the end, until Ctrl-C.")] = False,
) -> None:
    """Train a small model, stream pairs with staged faults through local servers, and show what is caught."""
    from wood_monitor.local.demo.show import run_demo

    site.exit_on_signals(1)
    run_demo(read_rows(data, column, load_settings(), fps=fps) if data else None, backbone, stay)


def _for_its_model(settings: Settings) -> Settings:
    """With no model, nothing could judge a note, so frames wait for none unless `notes` says so."""
    if settings.model:
        settings.model_folder()
    return settings if settings.model or "notes" in settings.model_fields_set else changed(settings, {"notes": False})


def _for_footage(settings: Settings, rows: Sequence[Row]) -> Settings:
    """Set `notes: false` for the footage that has none, which would otherwise all be `unpaired`."""
    unnoted = {name: settings.sources.get(name, {}) | {"notes": False} for name in sources_without_notes(rows)}
    if not unnoted:
        return settings
    notices.print(f"Only the pictures are checked where there are no notes: {printable(', '.join(unnoted))}")
    return changed(settings, {"sources": settings.sources | unnoted})


def _check_out(out: Path, manifest: Path) -> None:
    if out.exists() and out.samefile(manifest):
        raise WoodError(f"--out {out} would overwrite the manifest")


def _incident_row(alert: Alert) -> list[str]:
    fired, resolved = (f"{at:%Y-%m-%d %H:%M:%S}" if at else "" for at in (alert.fired_at, alert.resolved_at))
    return [alert.source, fired, resolved, alert.diagnosis.summary if alert.diagnosis else alert.reason]


def main() -> None:
    """Run the `wood-monitor` command with the process's arguments."""
    run_app(app, "wood-monitor")
