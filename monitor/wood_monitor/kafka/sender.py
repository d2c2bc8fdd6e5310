"""Pairs onto the frames and reports topics."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from kafka.errors import MessageSizeTooLargeError

from wood_monitor.data.manifest import Row
from wood_monitor.errors import UnreadableError
from wood_monitor.kafka import clients
from wood_monitor.settings import Settings
from wood_monitor.terminal import progress, warn

# kafka-python's `send` never blocks, so without a limit a large manifest would pile up in memory.
MAX_UNCONFIRMED = 64


class Sender:
    """Produces pairs as separate frames and reports, and creates those two topics if they are missing."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._producer = settings, clients.new_frame_producer(settings)
        self._unconfirmed: list[tuple[str, Any]] = []
        self._uses = Counter[str]()
        self.too_large: set[str] = set()

    def send(self, pair_id: str, source: str, image: bytes, text: str | None) -> None:
        """Send a frame and, unless `text` is None, its report. One that is too large is only warned of."""
        # The same key twice in one millisecond would make the join ambiguous.
        self._uses[pair_id] += 1
        key = (pair_id if self._uses[pair_id] == 1 else f"{pair_id}#{self._uses[pair_id]}").encode()
        now_ms = round(1000 * time.time())
        records = [("frames", image, [("id", pair_id.encode()), ("source", source.encode())])]
        if text is not None:
            # As JSON, so that a text which itself looks like JSON stays text.
            _, text_field = self._settings.report_fields
            report = text if self._settings.reports_format == "text" else json.dumps({text_field: text})
            records.append(("reports", report.encode(), []))
        for role, value, headers in records:
            with self._noting_too_large(key.decode()):
                sent = self._producer.send(self._settings.topics[role], value, key, headers, timestamp_ms=now_ms)
                self._unconfirmed.append((key.decode(), sent))
        if len(self._unconfirmed) >= MAX_UNCONFIRMED:
            self.confirm()

    def confirm(self) -> None:
        """Wait until the broker has all that was sent, or raise its refusal."""
        while self._unconfirmed:
            key, sent = self._unconfirmed.pop(0)
            with self._noting_too_large(key):
                sent.get()

    def close(self) -> None:
        clients.close_producer(self._producer)

    @contextmanager
    def _noting_too_large(self, key: str) -> Iterator[None]:
        try:
            yield
        except MessageSizeTooLargeError:
            self.too_large.add(key)
            warn(f"could not send {key}: it is over max_message_bytes or its topic's max.message.bytes")


def send_rows(rows: Sequence[Row], settings: Settings, source: str, pairs_per_s: float | None) -> int:
    """Send a manifest's rows as pairs, and return how many were sent. `source` is for rows that name none."""
    sent = 0
    with clients.explained(settings), closing(Sender(settings)) as sender:
        started = time.monotonic()
        for row in progress(rows, len(rows), "Sending"):
            if pairs_per_s:
                time.sleep(max(0, started + sent / pairs_per_s - time.monotonic()))
            try:
                sender.send(row.id, row.source or source, row.read_image(), row.text if row.has_text else None)
                sent += 1
            except UnreadableError as problem:
                warn(f"not sending {row.place}: {problem.detail}")
        sender.confirm()
    return sent - len(sender.too_large)
