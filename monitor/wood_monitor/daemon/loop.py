"""The daemon's loop: read, pair, score, decide, commit. Start reading at `Loop.step`."""

import math
import time
from collections import Counter
from collections.abc import Sequence

import structlog

from wood_monitor import metrics
from wood_monitor.daemon.alerter import Alerter
from wood_monitor.daemon.dead_letters import DeferredLetters
from wood_monitor.daemon.reader import PairReader, PartitionsChangedError
from wood_monitor.daemon.source_tracker import SourceTracker
from wood_monitor.daemon.verdicts import dead_letters
from wood_monitor.daemon.watchdog import Watchdog
from wood_monitor.daemon.worker import ScoredFrame, Worker
from wood_monitor.kafka.clients import raise_if_fatal
from wood_monitor.kafka.interface import DeadLettersError, KafkaError, Producer
from wood_monitor.messages import Verdict
from wood_monitor.settings import Settings
from wood_monitor.stream.join import Pair

log = structlog.get_logger(__name__)

IDLE_WAIT_S = 0.05
# With batches queued, nothing read sooner could be scored sooner, and each round of polls takes from the encoders.
BACKLOG_WAIT_S = 0.5
RECOVERY_PAUSE_S = 1.0
TICK_INTERVAL_S = 1.0
CALM_S = 3
OVERLOAD_BATCHES = 16
LEAST_RECONNECT_INTERVAL_S = 10


class Loop:
    """Drives the daemon's parts from one thread."""

    def __init__(
        self,
        settings: Settings,
        reader: PairReader,
        worker: Worker,
        sources: SourceTracker,
        producer: Producer,
        alerter: Alerter,
        letters: DeferredLetters,
    ) -> None:
        self._settings, self._reader, self._worker = settings, reader, worker
        self._sources, self._producer, self._alerter, self._letters = sources, producer, alerter, letters
        self._next_tick = self._next_reconnect = -math.inf
        self._reconnect_after_s = settings.stall_timeout_s / 6
        self._failure, self._calm_since = "", math.inf
        self._attended: frozenset[int] = frozenset()
        self.is_overloaded = False  # Whether it is behind, with partitions to share. Any thread may ask.

    def run(self, watchdog: Watchdog) -> None:
        """Step until a stop is requested and the running batches are committed. Later frames stay in Kafka."""
        while watchdog.stop_requested_at is None or self._worker.is_busy:
            self._worker.is_draining = watchdog.stop_requested_at is not None
            try:
                if watchdog.stall(self._reconnect_after_s):
                    self._reconnect()
                if (has_committed := self.step()) or not (cause := self.stall_cause()):
                    watchdog.note_progress()
                    self._vouch(has_committed)
                elif not self._worker.is_busy:
                    watchdog.note_stall(cause)
            except KafkaError as error:
                self.recover(error)
                watchdog.note_stall(self._failure)
                time.sleep(RECOVERY_PAUSE_S)
        self._sources.count_held_frames()

    def step(self) -> bool:
        """Move records along by one stage each. Return whether a batch was committed."""
        self._worker.submit(self._read())
        if batch := self._worker.poll(self._wait_s()):
            verdicts = self._sources.decide(batch)
            self._alerter.note_last_seen(*self._reader.take_last_seen())
            self._commit(batch, verdicts)
            # After the commit, so that no batch is counted twice.
            self._sources.record(batch, verdicts, is_busy=len(batch) >= self._worker.batch_size)
        elif not self._worker.has_work:
            self._sources.count_held_frames()
        self._tick()
        return bool(batch)

    def stall_cause(self) -> str | None:
        """What the loop is waiting for, or None if it owes no verdict."""
        cause = "frames wait for the worker" if self._worker.has_work else self._reader.stall_cause()
        # Between two failures all may look well for a moment, so only a commit or a longer calm ends them.
        now = time.monotonic()
        self._calm_since = math.inf if cause else min(self._calm_since, now)
        if now - self._calm_since > CALM_S:
            self._failure = ""
        return self._failure or cause

    def take_attended(self) -> frozenset[int]:
        """The partitions that it has vouched for since the last call. Any thread may ask."""
        attended, self._attended = self._attended, frozenset()
        return attended

    def recover(self, error: KafkaError) -> None:
        """Start again from what is committed, which is the one way back from any Kafka failure."""
        raise_if_fatal(error)
        log.error("kafka_failed", error=str(error))
        metrics.RECOVERIES.inc()
        self._letters.is_deferring |= isinstance(error, DeadLettersError)
        self._failure, self._calm_since = f"Kafka fails ({error})", math.inf
        self._forget_uncommitted()

    def _vouch(self, has_committed: bool) -> None:
        """For all its partitions, if it owes nothing or is steadily working off a backlog.

        One commit soon after a start shows little, since the next batch may end the process.
        """
        if has_committed or self._reader.is_idle:
            self._attended |= self._reader.partitions_held_for(self._settings.patience_s / 2 if has_committed else 0)

    def _reconnect(self) -> None:
        """New clients mend whatever state the old ones were stuck in."""
        is_reading = self._reader.is_ready() and not self._reader.is_idle
        is_working = self._worker.is_busy or self._worker.is_fetching or self._worker.is_draining
        if time.monotonic() >= self._next_reconnect and not is_reading and not is_working:
            self._next_reconnect = time.monotonic() + max(self._reconnect_after_s, LEAST_RECONNECT_INTERVAL_S)
            log.warning("reconnecting")
            self._worker.discard_all()
            self._reader.reconnect()

    def _read(self) -> list[Pair]:
        if self._worker.is_draining:
            return []
        if not self._reader.is_ready():
            self._producer.connect()  # First, so that a commit of unknown outcome is settled when offsets are read.
            self._reader.join_group()
            return []
        room = 2 * self._worker.batch_size if self._worker.has_room else 0
        try:
            # With the worker busy, the wait is for its batch instead.
            pairs, unreadable_reports = self._reader.poll(room, 0 if self._worker.is_busy else IDLE_WAIT_S)
        except PartitionsChangedError:
            log.info("partitions_changed")
            self._forget_uncommitted()
            return []
        if losses := self._reader.take_losses():
            self._alerter.note_losses(losses)
            self._alerter.note_last_seen(*self._reader.take_last_seen())
            if (offsets := self._reader.offsets_after([])).checkpoints:
                self._producer.commit([], offsets)  # Or every restart would announce them again.
        if letters := self._letters.divert(unreadable_reports):
            self._producer.commit(letters)
        return pairs

    def _wait_s(self) -> float:
        if not self._reader.is_idle and not self._worker.is_draining:
            return 0
        return BACKLOG_WAIT_S if self._worker.is_saturated else IDLE_WAIT_S

    def _commit(self, batch: Sequence[ScoredFrame], verdicts: Sequence[Verdict]) -> None:
        frames, letters = [scored.pair.frame for scored in batch], dead_letters(batch)
        with metrics.COMMIT_SECONDS.time():
            offsets = self._reader.offsets_after(frame.position for frame in frames)
            self._producer.commit([*verdicts, *self._letters.divert(letters)], offsets)
        self._failure = ""
        metrics.DELAY_SECONDS.observe(max(0, time.time() - min(frame.time for frame in frames)))
        for labels, count in Counter((verdict.status, verdict.reason or "") for verdict in verdicts).items():
            metrics.VERDICTS.labels(*labels).inc(count)
        for verdict in verdicts:
            if verdict.shadow:
                metrics.SHADOW_VERDICTS.labels(verdict.status, verdict.shadow.status).inc()
        log.debug("batch_committed", **Counter[str](verdict.status for verdict in verdicts))
        for letter in letters:
            log.warning("frame_rejected", position=str(letter.position), cause=letter.cause)

    def _tick(self) -> None:
        """Once a second, do what must happen with no traffic too."""
        if not self._reader.is_ready() or time.monotonic() < self._next_tick:
            return
        self._next_tick = time.monotonic() + TICK_INTERVAL_S
        if not self._worker.is_busy:
            self._sources.use_model(self._worker.serving().current)
        self._sources.show_thresholds()
        metrics.UNREAD_FRAMES.set(unread := self._reader.unread_frames())
        is_behind = self._worker.is_busy and unread > OVERLOAD_BATCHES * self._worker.batch_size
        self.is_overloaded = is_behind and len(self._reader.partitions_held_for(0)) > 1
        self._alerter.note_last_seen(*self._reader.take_last_seen())
        self._alerter.find_incidents(self._reader.frames_topic)

    def _forget_uncommitted(self) -> None:
        self._reader.reset()
        self._worker.discard_all()
        self._sources.count_held_frames()
        self.is_overloaded = False
