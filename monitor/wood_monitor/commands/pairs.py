"""Fetches again the picture and the text that a verdict was about."""

from collections.abc import Sequence

from wood_monitor.alerts.samples import Example
from wood_monitor.data.image_store import ImageStore
from wood_monitor.errors import UnreadableError
from wood_monitor.kafka.history import History
from wood_monitor.messages import Label, Position, Verdict
from wood_monitor.settings import Settings
from wood_monitor.stream.records import Frame, Record, parse_frame, parse_report

Judged = Verdict | Example | Label


class PairFinder:
    """Finds pairs by their positions, as far as Kafka still holds them."""

    def __init__(self, history: History, store: ImageStore, settings: Settings) -> None:
        self._history, self._store, self._settings = history, store, settings

    def find(self, wanted: Sequence[Judged]) -> list[tuple[Frame | None, str | None]]:
        """Each one's frame and text."""
        positions = [position for each in wanted for position in (each.frame, each.report) if position]
        records: dict[Position | None, Record] = {record.position: record for record in self._history.at(positions)}
        return [self._pair(each.id, records.get(each.frame), records.get(each.report)) for each in wanted]

    def image(self, frame: Frame | None, judged: Judged) -> bytes:
        """The frame's file. Raises UnreadableError if it is gone, or is no longer the one that was judged."""
        if frame is None:
            raise UnreadableError("missing_image", "Kafka no longer holds the frame")
        if frame.problem:
            raise frame.problem
        return self._store.image_of(frame, judged.image_digest)

    def _pair(self, record_id: str, framed: Record | None, reported: Record | None) -> tuple[Frame | None, str | None]:
        frame = parse_frame(framed, self._settings) if framed else None
        report = parse_report(reported, self._settings) if reported else None
        # A topic that was made anew has other records at the same positions.
        if frame and frame.id != record_id:
            frame = None
        if report and not report.problem and report.key == (frame.key if frame else record_id.encode()):
            return frame, report.text
        return frame, frame.text if frame else None
