"""What a sample of the latest frames and reports shows about their producers."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate, groupby

from wood_monitor.commands.findings import Finding, failure, passed, warning
from wood_monitor.settings import Settings
from wood_monitor.stream.records import Frame, Report

HARMLESS_SHARE = 0.05


def check_parsing(role: str, records: Sequence[Frame | Report], setting: str | None = None) -> Finding:
    """Report how many sampled records cannot be parsed, and any `setting` that would read them."""
    causes = Counter(record.problem.detail for record in records if record.problem)
    if not causes:
        return passed(role, f"all {len(records):,} in the sample can be parsed")
    detail = f"{causes.total():,} of {len(records):,} cannot be used, mostly because {causes.most_common(1)[0][0]}"
    found = failure if causes.total() > HARMLESS_SHARE * len(records) else warning
    problems = {record.problem.cause for record in records if record.problem}
    remedy = f"mend the producer, or check {role}_format, {role[:-1]}_key and the names of the fields"
    return found(role, detail, f"set {setting}" if setting and problems & {"missing_text", "missing_image"} else remedy)


def check_pairing(
    frames: Sequence[Frame], reports: Sequence[Report], settings: Settings, now: float, keys: str | None = None
) -> Finding:
    """Report how many sampled frames have their text, and blame the clocks, keys or producer if too few do.

    A frame whose report may still come is left out. `keys` are the settings under which they would pair, if any.
    """
    times, window_s = defaultdict(list), settings.join_window_s
    for report in reports:
        times[report.key].append(report.time)

    def gap_of(frame: Frame) -> float:
        ages = [frame.time - at for at in times[frame.key]]
        if frame.text is not None or any(0 <= age <= settings.report_lifetime_s for age in ages):
            return 0
        return min(map(abs, ages), default=math.inf)

    gaps = [(frame, gap_of(frame)) for frame in frames if not frame.problem and frame.note_need == "required"]
    if keys and 2 * sum(frame.problem is not None and frame.problem.cause == "missing_key" for frame in frames) > len(
        frames
    ):
        return failure("pairing", "most recent frames have no key", f"set {keys}")
    if not gaps and not all(frame.problem or frame.note_need == "required" for frame in frames):
        return passed("pairing", "the recent frames need no notes")
    judged = [(frame, gap) for frame, gap in gaps if gap <= window_s or frame.time + window_s < now]
    if not gaps or len(judged) < (1 - HARMLESS_SHARE) * len(gaps):
        detail = f"{len(gaps) - len(judged):,} of {len(gaps):,} usable frames still wait for a report"
        return warning("pairing", detail, "try again after join_window_s")
    missed = [(frame, gap) for frame, gap in judged if gap > window_s]
    detail = f"{1 - len(missed) / len(judged):.0%} of {len(judged):,} recent frames have their text"
    if len(missed) <= HARMLESS_SHARE * len(judged):
        return passed("pairing", detail)
    if 2 * len(late := [gap for _, gap in missed if gap < math.inf]) > len(missed):
        detail += f"; the others' reports are about {statistics.median(late):,.0f} s away"
        remedy = f"set the producers' clocks, or raise join_window_s above {max(late):.0f}"
        if 2 * sum(min(times[frame.key], default=math.inf) < frame.time for frame, _ in missed) > len(missed):
            remedy = f"if a note holds until it is replaced, set report_lifetime_s above {max(late):.0f}; else {remedy}"
        return failure("pairing", detail, remedy)
    if not reports:
        return failure(
            "pairing", f"{detail}, and no report has come", "start the reports' producer, or set reports_topic"
        )
    detail += f"; a frame's key is {missed[0][0].key!r:.60}, and a report's {reports[-1].key!r:.60}"
    return failure("pairing", detail, f"set {keys}" if keys else "give a frame and its report the same key")


def check_timestamps(role: str, records: Sequence[Frame | Report], settings: Settings, now: float) -> Finding:
    """Report timestamps that are ahead of `now` or out of order. `records` are in each partition's order."""
    ahead_s, behind_s = max(record.time for record in records) - now, 0.0
    for _, own in groupby(records, lambda record: record.position.partition):
        times = [record.time for record in own]
        behind_s = max(behind_s, *(latest - time for latest, time in zip(accumulate(times, max), times, strict=True)))
    if ahead_s > settings.join_disorder_s:
        return failure(
            "clocks", f"{role} are stamped up to {ahead_s:,.0f} s ahead of this machine", "set the clocks by NTP"
        )
    if behind_s > settings.join_disorder_s:
        remedy = f"set the producers' clocks by NTP, or raise join_disorder_s above {math.ceil(behind_s)}"
        return warning("clocks", f"{role} are up to {behind_s:,.1f} s out of order", remedy)
    return passed("clocks", f"{role} are at most {behind_s:.1f} s out of order")
