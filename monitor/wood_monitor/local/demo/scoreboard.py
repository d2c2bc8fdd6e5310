"""The demo's live table and its closing summary."""

from collections import Counter
from collections.abc import Sequence

from rich import box
from rich.table import Column, Table
from rich.text import Text

from wood_monitor.kafka.follower import Published
from wood_monitor.local.demo.script import CAMERAS, CUT_OFF, NEW, NO_NOTE, NORMAL, TURNED, Shot
from wood_monitor.messages import Alert, Verdict

MARKS = {
    "ok": (".", "green"),
    "learning": ("-", "cyan"),
    "ood": ("X", "bold red"),
    "unpaired": ("?", "yellow"),
    "rejected": ("!", "magenta"),
}
RIGHT_STATUS = {NORMAL: "ok", NEW: "ok", TURNED: "ok", CUT_OFF: "rejected", NO_NOTE: "unpaired"}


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
        return any(alert.repaired_at for alert in self._alerts.values())

    def live(self) -> Table:
        """A table with a row for each camera: a mark for each verdict so far, and its incidents."""
        legend = "   ".join(f"{mark} {status}" for status, (mark, _) in MARKS.items())
        table = Table(
            "Source", Column("Verdicts", overflow="fold"), "Incident", caption=legend, box=None, pad_edge=False
        )
        for camera in CAMERAS:
            ids = [shot.id for shot in self._shots if shot.source == camera]
            marks = [_mark(self.verdicts[id]) if id in self.verdicts else " " for id in ids]
            table.add_row(camera, Text.assemble(*marks), "\n".join(self._incidents(camera)))
        return table

    def summary(self) -> Table:
        """A table of right and wrong verdicts for each staged case. Every shot must have its verdict."""
        columns = ("Staged", "Right", "Wrong", "Causes given", "Alert")
        table = Table(*columns, title="Caught and missed", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        cameras = {shot.staged: shot.source for shot in self._shots}
        for staged in sorted(cameras, key=lambda each: (each in RIGHT_STATUS, each != TURNED, each)):
            verdicts = [self.verdicts[shot.id] for shot in self._shots if shot.staged == staged]
            expected = RIGHT_STATUS.get(staged, "ood")
            right = sum(verdict.status == expected for verdict in verdicts)
            causes = Counter(verdict.title for verdict in verdicts if verdict.status == "ood")
            table.add_row(
                staged,
                f"{right} {'caught' if expected == 'ood' else expected}",
                f"{len(verdicts) - right} {'flagged' if expected == 'ok' else 'missed'}",
                "\n".join(f"{count} {cause}" for cause, count in causes.most_common()),
                "" if staged in (NORMAL, CUT_OFF, NO_NOTE) else "\n".join(self._incidents(cameras[staged])) or "none",
            )
        return table

    def _incidents(self, camera: str) -> list[str]:
        states = {"firing": "FIRING", "resolved": "resolved"}
        return [
            f"{alert.title}: {'accepted' if alert.accepted else states[alert.state]}"
            for alert in self._alerts.values()
            if alert.source == camera
        ]


def _mark(verdict: Verdict) -> tuple[str, str]:
    return MARKS["learning" if verdict.status == "ok" and verdict.view == "learning" else verdict.status]
