"""`status`, `explain` and `budget`, for a terminal."""

from collections.abc import Sequence
from typing import Any

from wood_monitor.commands.budget import Budget
from wood_monitor.commands.explain import Explanation
from wood_monitor.commands.status import RECENT_MINUTES, Fleet, SourceStatus
from wood_monitor.messages import NO_MODEL, SHORT_ID, Alert
from wood_monitor.terminal import print_table, warn
from wood_monitor.text import printable


def print_fleet(fleet: Fleet) -> None:
    """Print a table of the sources, and any open incidents and problems."""
    headings = ["Source", "State", "Frames/min", "Flagged", "Threshold"]
    model = f", under the model {fleet.model_version}" if fleet.model_version not in (None, NO_MODEL) else ""
    rows = map(_row, fleet.sources)
    print_table(headings, rows, printable(f"The last {RECENT_MINUTES} minutes{model}"))
    if notes := [[each.source, " ".join(each.notes)] for each in fleet.sources if each.notes]:
        print_table(["Source", "Note"], notes)
    if fleet.incidents:
        incidents = map(_incident_row, fleet.incidents)
        print_table(["Id", "Source", "Cause", "Fired (UTC)", "Diagnosis", "Example"], incidents, "Open incidents")
    if fleet.problems:
        problems = [[each.replica, f"{each.started_at:%m-%d %H:%M}", each.summary] for each in fleet.problems]
        print_table(["Replica", "Since (UTC)", "Problem"], problems, "The monitor's own problems")
    if not fleet.replicas:
        warn("no replica has reported in the last minute, so these figures may be out of date")


def _incident_row(alert: Alert) -> list[object]:
    """Its example goes by position if the frames share an id."""
    is_shared = len(set(alert.example_ids)) < len(alert.example_ids)
    example = alert.example_frames[-1:] if is_shared and alert.example_frames else alert.example_ids[-1:]
    cause = alert.diagnosis and alert.diagnosis.summary
    return [
        alert.incident_id[:SHORT_ID],
        alert.source,
        alert.title,
        f"{alert.fired_at:%m-%d %H:%M}",
        cause,
        "".join(map(str, example)),
    ]


def print_budget(found: Budget, trials: Sequence[str]) -> None:
    """Print each source's incidents and share of flagged frames, with a column for each trial."""
    rows = [
        [
            name,
            f"{own.frames:,}",
            *(f"{t.incidents} ({t.flagged / max(own.scored, 1):.1%})" for t in own.settings.values()),
        ]
        for name, own in found.sources.items()
    ]
    totals = [sum(own.settings[trial].incidents for own in found.sources.values()) for trial in trials]
    rows.append(["All", f"{sum(own.frames for own in found.sources.values()):,}", *map(str, totals)])
    print_table(["Source", "Frames", *trials], rows, "Incidents, and the share of scored frames that were flagged")


def print_explanation(found: Explanation) -> None:
    """Print an explanation as a table, and a warning for each part that is missing."""
    verdict = found.verdict
    rows: list[tuple[str, str | None]] = [("Source", verdict.source), ("Position", str(verdict.frame))]
    rows += [("Verdict", f"{verdict.status}. {found.summary}"), ("Text", found.text)]
    if verdict.score is not None:
        rows.append(("Score", f"{verdict.score:+.2f}, against a threshold of {verdict.threshold:+.2f}"))
    if found.label:
        rows.append(("Label", f"{found.label.label} {found.label.why}".strip()))
    if found.shares:
        rows.append(("Factors", ", ".join(f"{name} {share:.0%}" for name, share in found.shares.items())))
    for number, each in enumerate(found.neighbours, 1):
        similarity = "" if each.similarity is None else f" (similarity {each.similarity:.2f})"
        rows.append((f"Normal {number}", f"{each.example.id}{similarity}: {each.text or ''}"))
    print_table(["Record", verdict.id], rows)
    for gap in found.gaps:
        warn(gap)


def explanation_fields(found: Explanation) -> dict[str, Any]:
    """The parts of an explanation that go into JSON, which leaves out its pictures and its heat map."""
    nearest = [
        {"id": each.example.id, "frame": each.example.frame, "similarity": each.similarity, "text": each.text}
        for each in found.neighbours
    ]
    plain = {name: getattr(found, name) for name in ("verdict", "summary", "text", "shares", "label", "gaps")}
    return plain | {"nearest": nearest}


def _row(each: SourceStatus) -> list[str]:
    return [
        each.source,
        ", ".join(each.words()),
        f"{each.frames_per_minute:,.1f}",
        "" if each.flag_rate is None else f"{each.flag_rate:.1%}",
        "" if each.threshold is None else f"{each.threshold:+.2f}",
    ]
