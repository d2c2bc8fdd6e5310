"""Follows an input topic's end offsets, which show an idle partition, a backlog and an outage."""

from collections.abc import Callable, Mapping

import structlog

from wood_monitor import metrics
from wood_monitor.kafka.clients import raise_if_fatal
from wood_monitor.kafka.interface import Consumer, KafkaError, TopicInfo
from wood_monitor.settings import Settings
from wood_monitor.stream.join import Watermark
from wood_monitor.stream.outages import Outages

log = structlog.get_logger(__name__)

LOOKUP_INTERVAL_S = 0.25

Clock = Callable[[], float]


class TopicEnds:
    """Call `look_up` and then `advance_idle` after every poll. `failure` is that of the latest look-up."""

    def __init__(self, consumer: Consumer, settings: Settings, clock: Clock) -> None:
        self.topic = TopicInfo("", frozenset())
        self.failure: str | None = None
        self.ends_of_deleted: dict[int, int] = {}  # Where the topic that had this name before was last seen to end.
        self._consumer, self._settings, self._clock = consumer, settings, clock
        self._positions: Mapping[int, int] = {}
        self._next_lookup = 0.0
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._latest: dict[int, int] = {}
        self._marks: dict[int, tuple[float, float]] = {}  # An end offset still to be reached, and when it was the end.
        self._reordering = Outages(self._settings.join_window_s)
        self._resending = Outages(self._settings.join_window_s, self._settings.producer_timeout_s)

    @property
    def awaits_producers(self) -> bool:
        return self._reordering.is_waiting

    def describe(self) -> None:
        """Bring `topic` up to date, or raise KafkaError."""
        before, self.topic = self.topic, self._consumer.describe()
        if before.id not in ("", self.topic.id):
            self.ends_of_deleted = self._latest
            self._start_afresh()

    def look_up(self) -> None:
        """Describe the topic and ask for its ends, if that is due."""
        if (now := self._clock()) < self._next_lookup:
            return
        self._next_lookup = now + LOOKUP_INTERVAL_S
        try:
            self.describe()
            self._latest, has_ever_lost_a_leader = self._consumer.end_offsets()
        except KafkaError as error:
            raise_if_fatal(error)
            if not self.failure:
                log.warning("kafka_unreachable", topic=self._consumer.topic, error=str(error))
            self.failure = f"Kafka does not answer for {self._consumer.topic} ({error})"
            metrics.KAFKA_TIMEOUTS.inc()
            for outages in (self._reordering, self._resending):
                outages.note_failure(now)
            return
        # Not `now`: a look-up that spans the end of an outage would use up part of the wait.
        self.failure, answered = None, self._clock()
        self._resending.note_contact(answered, self._latest, has_ever_lost_a_leader)
        if wait_s := self._reordering.note_contact(answered, self._latest, has_ever_lost_a_leader):
            log.info("awaiting_producers", topic=self._consumer.topic, seconds=round(wait_s, 1))
        if not self._reordering.is_waiting:
            self._marks = {number: self._marks.get(number, (end, now)) for number, end in self._latest.items()}

    def advance_idle(self, positions: Mapping[int, int], watermarks: Mapping[int, Watermark]) -> None:
        """Move the watermarks of partitions that have caught up to the wall clock."""
        self._positions = positions
        for partition, (end, time_of_end) in list(self._marks.items()):
            if partition not in watermarks:
                del self._marks[partition]
            elif positions.get(partition, -1) >= end:
                del self._marks[partition]
                watermarks[partition].advance_to(time_of_end)

    def disordered_from(self) -> float:
        """The time of the earliest outage after which records may still come out of order, or infinity."""
        return self._reordering.disordered_from(self._positions)

    def held_from(self) -> float:
        """The same, but for as long as a producer may still wait for a broker that never answers."""
        return min(self._resending.disordered_from(self._positions), self.disordered_from())

    def unread(self) -> dict[int, int]:
        """How many offsets the consumer is behind in each partition where it is, as of the last look-up."""
        behind = {number: self._latest.get(number, 0) - at for number, at in self._positions.items() if at >= 0}
        return {number: count for number, count in behind.items() if count > 0}
