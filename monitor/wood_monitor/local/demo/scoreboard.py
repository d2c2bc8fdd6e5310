"""The demo's live table and its closing summary."""

from collections import Counter
from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from wood_monitor.kafka.follower import Published
from wood_monitor.local.demo.script import CAMERAS, CUT_OFF, FAULTS, NEW, NEW_CAMERA, NO_NOTE, NORMAL, Shot
from wood_monitor.messages import Alert, Verdict

MARKS = {
    "ok": (".", "green"),
    "learning": ("-", "cyan"),
    "ood": ("X", "bold red"),
    "unpaired": ("?", "yellow"),
    "rejected": ("!", "magenta"),
}
RIGHT_STATUS = {NORMAL: "ok", NEW: "ok", CUT_OFF: "rejected", NO_NOTE: "unpaired"}


class Scoreboard:
    """Collects the monitor's verdicts and alerts, and compares them with what the demo staged."""

    def __init__(self, shots: Sequence[Shot]) -> None:
        self.verdicts: dict[str, Verdict] = {}
        self.repeated_verdicts = 0
        self._shots = shots
        self._alerts: dict[str, Alert] = {}

    def add(self, message: Published) -> None:
        if isinstance(message, Verdict):
            self.repeated_verdicts += message.id in self.verdicts
            self.verdicts[message.id] = message
        elif isinstance(message, Alert):
            self._alerts[message.incident_id] = message

    def saw_a_fault_fire_and_resolve(self) -> bool:
        return any(alert.state == "resolved" and alert.source in FAULTS for alert in self._alerts.values())

    def live(self) -> Table:
        """A table with a row for each camera: a mark for each verdict so far, and its incidents."""
        legend = "   ".join(f"{mark} {status}" for status, (mark, _) in MARKS.items())
        table = Table("Source", "Verdicts", "Incident", caption=legend, box=None, pad_edge=False)
        for camera in CAMERAS:
            ids = [shot.id for shot in self._shots if shot.source == camera]
            marks = [_mark(self.verdicts[id]) if id in self.verdicts else " " for id in ids]
            table.add_row(camera, Text.assemble(*marks), "\n".join(self._incidents(camera)))
        return table

    def summary(self) -> Table:
        """A table of right and wrong verdicts for each staged case. Every shot must have its verdict."""
        columns = ("Staged", "Right", "Wrong", "Reasons given", "Alert")
        table = Table(*columns, title="Caught and missed", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        faults = {shot.staged: shot.source for shot in self._shots if shot.staged not in RIGHT_STATUS}
        alerts = {fault: "; ".join(self._incidents(camera)) or "missed" for fault, camera in faults.items()}
        for staged in (*alerts, NEW, CUT_OFF, NO_NOTE, NORMAL):
            if not (verdicts := [self.verdicts[shot.id] for shot in self._shots if shot.staged == staged]):
                continue
            expected = RIGHT_STATUS.get(staged, "ood")
            right = sum(verdict.status == expected for verdict in verdicts)
            reasons = Counter(verdict.reason for verdict in verdicts if verdict.reason)
            table.add_row(
                staged,
                f"{right} {'caught' if expected == 'ood' else expected}",
                f"{len(verdicts) - right} {'flagged' if expected == 'ok' else 'missed'}",
                "\n".join(f"{count} {reason}" for reason, count in reasons.most_common()),
                "; ".join(self._incidents(NEW_CAMERA)) or "none" if staged == NEW else alerts.get(staged, ""),
            )
        return table

    def _incidents(self, camera: str) -> list[str]:
        states = {"firing": "FIRING", "resolved": "resolved"}
        return [
            f"{alert.diagnosis.cause if alert.diagnosis else alert.reason} {states[alert.state]}"
            for alert in self._alerts.values()
            if alert.source == camera
        ]


def _mark(verdict: Verdict) -> tuple[str, str]:
    return MARKS["learning" if verdict.status == "ok" and verdict.view == "learning" else verdict.status]
