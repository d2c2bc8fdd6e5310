"""One source's frames onto the frames topic."""

from collections import deque
from datetime import UTC, datetime
from typing import Any

import structlog
from kafka import KafkaProducer
from kafka.errors import KafkaError

from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.settings import Settings
from wood_monitor.stream.records import OPTIONAL_NOTE

log = structlog.get_logger(__name__)

# A camera cannot be paused, so while Kafka is away, frames beyond these are dropped.
MAX_UNCONFIRMED = 256


class Outlet:
    """Stamps, names and sends a source's frames. Several may share a producer, each on its own thread."""

    def __init__(self, producer: KafkaProducer, source: str, settings: Settings) -> None:
        self.sent = 0
        self._producer, self._source, self._topic = producer, source, settings.topics["frames"]
        self._headers = [("source", source.encode()), *([] if settings.capture_needs_notes else [OPTIONAL_NOTE])]
        self._unconfirmed: deque[Any] = deque()
        self._last_ms = self._dropped = 0

    def send(self, image: bytes, time: float) -> None:
        """Send a frame, and wait until the broker has it. Raises WoodError if it does not take it."""
        try:
            self._produce(image, time).get()
        except KafkaError as error:
            raise WoodError(f"Kafka did not take frame {self.sent + 1}: {error}") from error
        self.sent += 1

    def offer(self, image: bytes, time: float) -> None:
        """Send a frame without waiting. One that the broker does not take is dropped, and the log says so."""
        self.count_confirmed()
        if len(self._unconfirmed) >= MAX_UNCONFIRMED:
            self._drop(KafkaError("the broker is not keeping up"))
            return
        try:
            self._unconfirmed.append(self._produce(image, time))
        except KafkaError as error:
            self._drop(error)

    def count_confirmed(self) -> None:
        """Take note of what has become of the frames that were offered."""
        while self._unconfirmed and self._unconfirmed[0].is_done:
            if (outcome := self._unconfirmed.popleft()).failed():
                self._drop(outcome.exception)
                continue
            self.sent += 1
            if self._dropped:
                log.info("frames_flowing", source=self._source, dropped=self._dropped)
                self._dropped = 0

    def _produce(self, image: bytes, time: float) -> Any:
        stamp_ms = round(1000 * time)
        self._last_ms = stamp_ms = stamp_ms + (stamp_ms == self._last_ms)  # The id must be a new one.
        frame_id = f"{self._source}-{datetime.fromtimestamp(stamp_ms // 1000, UTC):%Y%m%dT%H%M%S}.{stamp_ms % 1000:03}Z"
        headers = [("id", frame_id.encode()), *self._headers]
        # The source as the key keeps its frames in order, and lets a note name the camera that it is about.
        return self._producer.send(self._topic, image, self._source.encode(), headers, timestamp_ms=stamp_ms)

    def _drop(self, error: KafkaError) -> None:
        clients.raise_if_fatal(error)
        if not self._dropped:
            log.error("frames_dropped", source=self._source, cause=str(error))
        self._dropped += 1
