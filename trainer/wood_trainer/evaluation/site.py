"""What the daemon would have done on a site: each source's faults caught, false alerts, and time to an alert."""

import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from PIL import Image, ImageFilter
from pydantic import BaseModel

from wood_monitor.data.grouping import grouped
from wood_monitor.messages import DEFAULT_SOURCE
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.sources.fleet import Sources
from wood_monitor.sources.source import Outcome
from wood_monitor.terminal import progress
from wood_monitor.views.scenes import DAY_S
from wood_trainer.evaluation.cases import NORMAL, Case, with_wrong_texts
from wood_trainer.evaluation.judge import Judge, spoiled

# In frames. A labelled fault that is shorter is not meant to raise an alert, and a staged one is given up on.
SHORTEST_FAULT, LONGEST_STAGED_FAULT = 10, 120

LENS_FAULTS: dict[str, Callable[[Pixels], Pixels]] = {
    "defocused": lambda pixels: np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(len(pixels) / 60))),
    "covered": lambda pixels: np.where(np.arange(len(pixels))[:, None] < 0.6 * len(pixels), np.uint8(128), pixels),
    "too_dark": lambda pixels: pixels // 32,
}


class Fault(BaseModel):
    """One lasting fault, and how long its alert took. Both are None if none came."""

    name: str
    frames_to_alert: int | None = None
    seconds_to_alert: float | None = None


class SourceResult(BaseModel):
    """One source's figures. Those in days and seconds are None if its rows have no times."""

    normal_frames: int
    flagged_percent: float
    false_alerts: int
    false_alerts_a_day: float | None
    faults: list[Fault]

    @classmethod
    def of(cls, cases: Sequence[Case], outcomes: Sequence[Outcome], is_timed: bool) -> Self:
        """From a replay. An alert is false if none of the frames that it counted is faulty."""
        is_faulty = [case.scenario != NORMAL for case in cases]
        false, true, is_alerting = set[str](), set[str](), []
        for end, (_, alerts) in enumerate(outcomes, 1):
            for alert in alerts:
                if alert.state == "firing":
                    (true if any(is_faulty[max(end - alert.frames, 0) : end]) else false).add(alert.incident_id)
                else:
                    true.discard(alert.incident_id)
            is_alerting.append(bool(true))
        faults, times = [], [case.row.time or 0 for case in cases]
        for name, places in itertools.groupby(range(len(cases)), lambda place: cases[place].scenario):
            if name != NORMAL and len(run := list(places)) >= SHORTEST_FAULT:
                faults.append(_fault(name, ((times[place], is_alerting[place]) for place in run), is_timed))
        flags = [each.verdict.status == "ood" for each, faulty in zip(outcomes, is_faulty, strict=True) if not faulty]
        days = (times[-1] - times[0]) / DAY_S * len(flags) / len(cases)
        return cls(
            normal_frames=len(flags),
            flagged_percent=round(100 * sum(flags) / max(len(flags), 1), 2),
            false_alerts=len(false),
            false_alerts_a_day=round(len(false) / days, 2) if is_timed and days else None,
            faults=faults,
        )

    def cells(self) -> list[str]:
        """Its figures in words, under HEADINGS."""
        caught = [each for each in self.faults if each.frames_to_alert]
        seconds = [each.seconds_to_alert for each in caught if each.seconds_to_alert is not None]
        wait = f"{_median_frames(caught)} frames" if caught else ""
        return [
            f"{len(caught)} of {len(self.faults)}",
            f"{statistics.median(seconds):,.0f} s, or {wait}" if seconds else wait,
            f"{self.false_alerts} in {self.normal_frames:,} frames",
            "" if self.false_alerts_a_day is None else f"{self.false_alerts_a_day:,.1f}",
            f"{self.flagged_percent:.1f}%",
        ]


HEADINGS = ("Source", "Faults caught", "Time to an alert", "False alerts", "False alerts a day", "Normal flagged")


def try_site(cases: Sequence[Case], judge: Judge, foreign: Sequence[Case] | None) -> dict[str, SourceResult]:
    """Replay each source's cases in the order of time. Unless `foreign` is None, faults are then staged on it."""
    by_source, results = grouped(cases, lambda case: case.row.source or DEFAULT_SOURCE), {}
    for name, own in progress(sorted(by_source.items()), len(by_source), "Replaying each source"):
        is_timed = all(case.row.time is not None for case in own)
        own = own if is_timed else [replace(case, row=replace(case.row, time=at)) for at, case in enumerate(own)]
        own, sources = sorted(own, key=lambda case: case.row.time or 0), judge.inspector.sources()
        results[name] = SourceResult.of(own, list(judge.inspector.play(map(judge.pair, own), sources)), is_timed)
        if foreign is not None:
            results[name].faults = list(_staged_faults(own, foreign, judge, sources, is_timed))
    return results


def conclusion(results: Mapping[str, SourceResult], is_staged: bool) -> str:
    """Whether the monitor is any good on this site, in a few sentences."""
    faults = [(name, fault) for name, result in results.items() for fault in result.faults]
    caught = [fault for _, fault in faults if fault.frames_to_alert]
    sentences = [f"No labelled fault lasts the {SHORTEST_FAULT} frames that an alert needs."]
    if faults:
        wait = f", after {_median_frames(caught)} frames in the median" if caught else ""
        kind = "staged" if is_staged else "labelled"
        sentences = [f"The monitor alerted on {len(caught)} of {len(faults)} {kind} faults{wait}."]
    if missed := [f"{fault.name} on {name}" for name, fault in faults if not fault.frames_to_alert]:
        sentences.append(f"It missed {', '.join(dict.fromkeys(missed))}.")
    false, frames = (sum(getattr(each, n) for each in results.values()) for n in ("false_alerts", "normal_frames"))
    return " ".join([*sentences, f"It raised {false} false alert{'s' * (false != 1)} in {frames:,} normal frames."])


def _staged_faults(
    cases: Sequence[Case], foreign: Sequence[Case], judge: Judge, sources: Sources, is_timed: bool
) -> Iterator[Fault]:
    """Each follows on from the source's last frame, at its usual pace, and is made of its latest frames."""
    (name, source), latest = next(iter(sources.items())), cases[-LONGEST_STAGED_FAULT:]
    stamps = [case.row.time or 0 for case in cases]
    step_s = float(np.median(np.diff(stamps))) if len(stamps) > 1 else 1
    times = [stamps[-1] + step_s * number for number in range(1, LONGEST_STAGED_FAULT + 1)]
    made = {"wrong_note": with_wrong_texts([case.row for case in cases]), "unfamiliar": foreign}
    for fault, own in (made | dict.fromkeys(LENS_FAULTS, latest)).items():
        if not own:
            continue
        pairs = (
            spoiled(judge.pair(case), LENS_FAULTS.get(fault, np.asarray))._replace(source=name, time=time)
            for case, time in zip(itertools.cycle(own[-LONGEST_STAGED_FAULT:]), times, strict=False)
        )
        sources[name] = source.model_copy(update={"incidents": []}, deep=True)
        # A few frames that come round again would look frozen.
        alerting = (
            any(each.reason != "frozen" for each in alerts) for _, alerts in judge.inspector.play(pairs, sources)
        )
        yield _fault(fault, zip(times, alerting, strict=True), is_timed)


def _fault(name: str, moments: Iterable[tuple[float, bool]], is_timed: bool) -> Fault:
    """`moments` are each of its frames' time, and whether an alert is out."""
    start = 0.0
    for frames, (time, is_alerting) in enumerate(moments, 1):
        start = time if frames == 1 else start
        if is_alerting:
            return Fault(name=name, frames_to_alert=frames, seconds_to_alert=time - start if is_timed else None)
    return Fault(name=name)


def _median_frames(caught: Sequence[Fault]) -> int:
    return statistics.median_high(each.frames_to_alert or 0 for each in caught)
