"""The subcommands for whoever is on call. Each imports what it needs."""

import functools
import time
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from wood_monitor.errors import WoodError
from wood_monitor.operate.findings import Finding
from wood_monitor.registry import folder_of_version
from wood_monitor.settings import load_settings
from wood_monitor.terminal import (
    ConfigOption,
    JsonOption,
    KafkaOption,
    ModelOption,
    PrefixOption,
    RedisOption,
    WhyOption,
    notices,
    parse_duration,
    print_json,
    print_table,
    warn,
)
from wood_monitor.text import as_text, printable

SourceArgument = Annotated[str, typer.Argument(metavar="SOURCE", parser=as_text)]


class Truth(StrEnum):
    OK = "ok"
    OOD = "ood"


def doctor(
    model: ModelOption = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Check Kafka, the latest input, Redis, the model and the device. Exits with 1 if any check fails."""
    from wood_monitor.operate.doctor import examine

    findings: list[Finding] = list(examine(load_settings(config, model=model, kafka=kafka, redis=redis, prefix=prefix)))
    if as_json:
        print_json(findings)
    else:
        print_table(["Check", "Result", "Detail", "Remedy"], [each.model_dump().values() for each in findings])
    raise typer.Exit(any(finding.result == "failed" for finding in findings))


def status(
    redis: RedisOption = None, prefix: PrefixOption = None, as_json: JsonOption = False, config: ConfigOption = None
) -> None:
    """Show every source's state, rates and threshold, and the open incidents."""
    from wood_monitor.edge import state
    from wood_monitor.operate.fleet import read_fleet
    from wood_monitor.operate.printing import print_fleet

    settings = load_settings(config, redis=redis, prefix=prefix)
    with state.connected(settings) as client:
        fleet = read_fleet(client, settings, time.time())
    if as_json:
        return print_json(fleet)
    if not fleet.sources:
        raise WoodError("the monitor knows no source yet; check --prefix and --redis, or run `wood-monitor doctor`")
    return print_fleet(fleet)


def explain(
    record_id: Annotated[str, typer.Argument(metavar="ID", parser=as_text, help="Its latest verdict is meant.")],
    out: Annotated[Path, typer.Option(help="The PNG file to write.")] = Path("explanation.png"),
    model: ModelOption = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Say why a record got its verdict, and draw it with its heat map and the nearest normal examples."""
    from wood_monitor.operate.drawing import sheet
    from wood_monitor.operate.explanation import explain_record
    from wood_monitor.operate.printing import explanation_fields, print_explanation

    found = explain_record(load_settings(config, model=model, kafka=kafka, redis=redis, prefix=prefix), record_id)
    if found.picture:
        sheet(found.picture, found).save(out, "PNG")
    if as_json:
        return print_json(explanation_fields(found) | {"picture": as_text(out) if found.picture else None})
    print_explanation(found)
    return notices.print(f"Wrote {printable(str(out))}") if found.picture else None


def label(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Each one's latest verdict is meant.")],
    truth: Annotated[Truth, typer.Argument(metavar="ok|ood", case_sensitive=False, help="What they really were.")],
    why: WhyOption = "",
    kafka: KafkaOption = None,
    prefix: PrefixOption = None,
    config: ConfigOption = None,
) -> None:
    """Record that pairs were normal or faulty, for retraining."""
    from wood_monitor.operate.decisions import label_records

    labels = label_records(load_settings(config, kafka=kafka, prefix=prefix), ids, truth.value, why)
    notices.print(f"Labelled {len(labels)} as {truth.value}")


def rebaseline(
    source: SourceArgument,
    why: WhyOption = "",
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    config: ConfigOption = None,
) -> None:
    """Accept what a source sends from now on as normal, after a planned change."""
    from wood_monitor.core.threshold import BASELINE_SIZE
    from wood_monitor.operate.decisions import rebaseline_source

    rebaseline_source(load_settings(config, kafka=kafka, redis=redis, prefix=prefix), source, why)
    notices.print(f"The next {BASELINE_SIZE} pairs from {printable(source)} set its threshold, so they must be normal")


def silence(
    source: SourceArgument,
    duration: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="As in 2h.")] = None,
    end: Annotated[bool, typer.Option("--end", help="End its silence now.")] = False,
    why: WhyOption = "",
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    config: ConfigOption = None,
) -> None:
    """Mark a source's new incidents as silenced for a while, and keep them from the webhook."""
    from wood_monitor.operate.decisions import silence_source

    if end == (duration is not None):
        raise WoodError("give either --for DURATION or --end")
    length = None if duration is None else timedelta(seconds=parse_duration("--for", duration))
    silence_source(load_settings(config, redis=redis, prefix=prefix), source, length, why)
    notices.print(f"{printable(source)} is " + (f"silenced for {duration}" if length else "no longer silenced"))


def budget(
    model: ModelOption = None,
    since: Annotated[str, typer.Option(metavar="DURATION", help="How long ago the period starts.")] = "1d",
    until: Annotated[str | None, typer.Option(metavar="DURATION", help="How long ago it ends. Default: now.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--try", metavar="NAME=VALUE", help="As in alert_limit=20,alert_slack=0.1. Repeatable."),
    ] = None,
    kafka: KafkaOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Replay past verdicts, and count each source's incidents at the current and at other settings."""
    from wood_monitor.edge.history import open_history
    from wood_monitor.edge.label_log import read_decisions
    from wood_monitor.messages import Rebaseline
    from wood_monitor.operate.budget import replay, trials_of, verdicts_between

    settings, now = load_settings(config, model=model, kafka=kafka, prefix=prefix), time.time()
    start, end = now - parse_duration("--since", since), now - (parse_duration("--until", until) if until else 0)
    if end <= start:
        raise WoodError("--until should be shorter than --since")
    trials, folder = trials_of(settings, changes or []), settings.model_folder()

    @functools.cache
    def reference_scores(version: str) -> list[float] | None:
        from wood_monitor.model.artifact import read_reference_scores

        return read_reference_scores(folder_of_version(folder, version), version)

    with open_history(settings) as history:
        planned = [each for each in read_decisions(history, settings) if isinstance(each, Rebaseline)]
        rebaselines = [each for each in planned if each.at.timestamp() >= start]
        found = replay(verdicts_between(history, settings, start, end), rebaselines, trials, reference_scores)
    if earlier := sorted({each.source for each in planned if each not in rebaselines} & found.sources.keys()):
        warn(f"{', '.join(earlier)}: rebaselined before the period, which the replay cannot see; it may count too many")
    for version, count in found.skipped.items():
        warn(f"skipped {count:,} verdicts of the model {version}, which is not in {folder}")
    if as_json:
        return print_json(found)
    if not found.sources:
        raise WoodError("there is no verdict to replay in that period")
    rows = [
        [name, f"{own.frames:,}", *(f"{t.incidents} ({t.flagged / own.frames:.1%})" for t in own.settings.values())]
        for name, own in found.sources.items()
    ]
    totals = [sum(own.settings[trial].incidents for own in found.sources.values()) for trial in trials]
    rows.append(["All", f"{sum(own.frames for own in found.sources.values()):,}", *map(str, totals)])
    return print_table(["Source", "Frames", *trials], rows, "Incidents, and the share of frames flagged")


ALL = (status, explain, doctor, label, rebaseline, silence, budget)
