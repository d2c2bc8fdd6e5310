"""The subcommands for whoever is on call. Each imports what it needs."""

import sys
import time
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from wood_monitor.errors import WoodError
from wood_monitor.output_files import replacing
from wood_monitor.settings import load_settings
from wood_monitor.terminal import notices, print_json, print_table, warn
from wood_monitor.terminal.options import (
    ConfigOption,
    JsonOption,
    KafkaOption,
    ModelOption,
    PrefixOption,
    RedisOption,
    WhyOption,
    parse_duration,
)
from wood_monitor.text import as_text, printable

ID_HELP = "An id, whose latest verdict is meant, or a frame's position such as wood.frames/1/4711."
SourceArgument = Annotated[str, typer.Argument(metavar="SOURCE", parser=as_text)]


class Truth(StrEnum):
    """The values that `label` accepts."""

    OK = "ok"
    OOD = "ood"
    NONE = "none"


def doctor(
    model: ModelOption = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Check Kafka, the latest input, Redis, the model and the device. Exits with 1 if any check fails."""
    from wood_monitor.commands.doctor import examine

    findings = list(examine(load_settings(config, model=model, kafka=kafka, redis=redis, prefix=prefix)))
    if as_json:
        print_json(findings)
    else:
        print_table(["Check", "Result", "Detail", "Remedy"], [each.model_dump().values() for each in findings])
    raise typer.Exit(any(finding.result == "failed" for finding in findings))


def status(
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show every source's state, rates and threshold, and the open incidents."""
    from wood_monitor import redis_client
    from wood_monitor.commands.printing import print_fleet
    from wood_monitor.commands.status import read_fleet

    settings = load_settings(config, kafka=kafka, redis=redis, prefix=prefix)
    with redis_client.connected(settings) as client:
        fleet = read_fleet(client, settings, time.time())
    if as_json:
        return print_json(fleet)
    if not (fleet.sources or fleet.problems or fleet.incidents):
        raise WoodError("the monitor knows no source yet; check --prefix and --redis, or run `wood-monitor doctor`")
    return print_fleet(fleet)


def explain(
    record_id: Annotated[str, typer.Argument(metavar="ID", parser=as_text, help=ID_HELP)],
    out: Annotated[Path, typer.Option(help="The PNG file to write.")] = Path("explanation.png"),
    model: ModelOption = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Say why a record got its verdict, and draw it with its heat map and the nearest normal examples."""
    from wood_monitor.commands.drawing import sheet
    from wood_monitor.commands.explain import explain_record
    from wood_monitor.commands.printing import explanation_fields, print_explanation

    found = explain_record(load_settings(config, model=model, kafka=kafka, redis=redis, prefix=prefix), record_id)
    if found.picture:
        with replacing(out) as file:
            sheet(found.picture, found).save(file, "PNG")
    if as_json:
        return print_json(explanation_fields(found) | {"picture": as_text(out) if found.picture else None})
    print_explanation(found)
    return notices.print(f"Wrote {printable(str(out))}") if found.picture else None


def label(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help=ID_HELP)],
    truth: Annotated[
        Truth,
        typer.Argument(
            metavar="ok|ood|none", case_sensitive=False, help="What they really were. `none` withdraws a label."
        ),
    ],
    why: WhyOption = "",
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    config: ConfigOption = None,
) -> None:
    """Record that pairs were normal or faulty, for retraining. A camera's view accepts a normal one at once."""
    from wood_monitor.commands.labels import label_records, what_retraining_gets, withdraw_records

    settings = load_settings(config, kafka=kafka, redis=redis, prefix=prefix)
    if truth is Truth.NONE:
        return notices.print(f"Withdrew the labels of {len(withdraw_records(settings, ids, why))}")
    labels = label_records(settings, ids, "ok" if truth is Truth.OK else "ood", why)
    for each in labels:
        if not each.pair:
            warn(f"{each.id}: {what_retraining_gets(each)}")
    return notices.print(f"Labelled {len(labels)} as {truth.value}")


def accept(
    incident_id: Annotated[str, typer.Argument(metavar="INCIDENT_ID", parser=as_text)],
    undo: Annotated[bool, typer.Option("--undo", help="Make that scene a fault again.")] = False,
    why: WhyOption = "",
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    config: ConfigOption = None,
) -> None:
    """Say that what a camera showed in an incident is normal too, beside its usual view."""
    from wood_monitor.commands.decisions import accept_incident

    settings = load_settings(config, kafka=kafka, redis=redis, prefix=prefix)
    notices.print(printable(accept_incident(settings, incident_id, why, undo)))


def rebaseline(
    source: SourceArgument,
    undo: Annotated[bool, typer.Option("--undo", help="Take back its last one, within a day.")] = False,
    why: WhyOption = "",
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    config: ConfigOption = None,
) -> None:
    """Learn a source anew from what it sends next, after a planned change."""
    from wood_monitor.commands.decisions import rebaseline_source, undo_rebaseline

    settings = load_settings(config, kafka=kafka, redis=redis, prefix=prefix)
    notices.print(printable((undo_rebaseline if undo else rebaseline_source)(settings, source, why)))


def retire(
    source: SourceArgument,
    why: WhyOption = "",
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    config: ConfigOption = None,
) -> None:
    """Resolve the incidents of a source that is gone for good, and forget it."""
    from wood_monitor.commands.decisions import retire_source

    notices.print(printable(retire_source(load_settings(config, kafka=kafka, redis=redis, prefix=prefix), source, why)))


def silence(
    source: SourceArgument,
    duration: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="As in 2h.")] = None,
    end: Annotated[bool, typer.Option("--end", help="End its silence now.")] = False,
    why: WhyOption = "",
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    config: ConfigOption = None,
) -> None:
    """Mark a source's new incidents as silenced for a while, and keep them from every receiver."""
    from wood_monitor.commands.decisions import silence_of, silence_source

    if end == (duration is not None):
        raise WoodError("give either --for DURATION or --end")
    length = None if duration is None else timedelta(seconds=parse_duration("--for", duration))
    settings = load_settings(config, kafka=kafka, redis=redis, prefix=prefix)
    if length and (present := silence_of(settings, source)):
        warn(f"this replaces its silence {present}")
        if sys.stdin.isatty():  # A script has nobody to ask.
            typer.confirm("Replace it?", abort=True, err=True)
    delay = silence_source(settings, source, length, why)
    notices.print(f"{printable(source)} is {f'silenced for {duration}' if length else 'no longer silenced'}.{delay}")


def budget(
    model: ModelOption = None,
    since: Annotated[str, typer.Option(metavar="DURATION", help="How long ago the period starts.")] = "1d",
    until: Annotated[str | None, typer.Option(metavar="DURATION", help="How long ago it ends. Default: now.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--try", metavar="NAME=VALUE", help="As in alert_limit=20,alert_slack=0.1. Repeatable."),
    ] = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Replay past verdicts, and count each source's incidents at the current and at other settings."""
    from wood_monitor.commands.budget import replay_period, trials_of
    from wood_monitor.commands.printing import print_budget

    settings, now = load_settings(config, model=model, kafka=kafka, redis=redis, prefix=prefix), time.time()
    start, end = now - parse_duration("--since", since), now - (parse_duration("--until", until) if until else 0)
    if end <= start:
        raise WoodError("--until should be shorter than --since")
    trials = trials_of(settings, changes or [])
    found = replay_period(settings, start, end, trials)
    if as_json:
        return print_json(found)
    if not found.sources:
        raise WoodError("there is no verdict to replay in that period")
    return print_budget(found, list(trials))


def notify(
    test: Annotated[bool, typer.Option("--test", help="Send each receiver a trial message.")] = False,
    config: ConfigOption = None,
) -> None:
    """Try the receivers of `notify`, `webhook_url` and `alertmanager_url`. Exits with 1 if any fails."""
    if not test:
        raise WoodError("say --test to send each receiver a trial message")
    from wood_monitor.commands.trial_messages import try_receivers

    failures = []
    for name, failure in try_receivers(load_settings(config)):
        failures.append(failure)
        notices.print(f"{name} {failure or 'took the message'}.")
    raise typer.Exit(any(failures))


ALL = (status, explain, doctor, notify, label, accept, rebaseline, silence, retire, budget)
