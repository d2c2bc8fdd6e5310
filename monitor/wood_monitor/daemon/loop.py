"""The loop: read, pair, score, decide, commit."""

import time
from collections import Counter
from collections.abc import Sequence

import structlog
from kafka.errors import AuthorizationError, KafkaError, ProducerFencedError

from wood_monitor import metrics
from wood_monitor.daemon.judge import Judge
from wood_monitor.daemon.reader import Inflow
from wood_monitor.daemon.watchdog import Watchdog
from wood_monitor.daemon.worker import ScoredFrame, Worker
from wood_monitor.errors import WoodError
from wood_monitor.kafka.consumers import GroupConsumer, WholeTopicConsumer
from wood_monitor.kafka.producer import TransactionalProducer
from wood_monitor.messages import Alert, DeadLetter
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

IDLE_WAIT_S = 0.05
# With batches queued, nothing read sooner could be scored sooner, and each round of polls takes from the encoders.
BACKLOG_WAIT_S = 0.5
# kafka-python drops a group join that completes between two polls, so polls are long until we are in.
JOINING_POLL_S = 1.0
RECOVERY_PAUSE_S = 1.0
WATCH_INTERVAL_S = 1.0


class Loop:
    def __init__(
        self,
        settings: Settings,
        frames: GroupConsumer,
        reports: WholeTopicConsumer,
        worker: Worker,
        judge: Judge,
        publisher: TransactionalProducer,
    ) -> None:
        self._settings = settings
        self._frames = frames
        self._reports = reports
        self._worker = worker
        self._judge = judge
        self._publisher = publisher
        self._inflow: Inflow | None = None
        self._next_watch = 0.0

    def is_ready(self) -> bool:
        return self._inflow is not None

    def run(self, watchdog: Watchdog) -> None:
        """On a stop, the batches being scored are committed. Frames behind them stay in Kafka for the next start."""
        while watchdog.stop_requested_at is None or self._worker.is_busy:
            try:
                if self._step(stopping=watchdog.stop_requested_at is not None) or not self._worker.is_busy:
                    watchdog.note_progress()
            except KafkaError as error:
                self._recover(error)
                watchdog.note_progress()

    def _step(self, stopping: bool) -> bool:
        """Return whether a batch was committed."""
        records_read = 0 if stopping else self._read()
        if not stopping:
            self._worker.feed()
        waiting_to_join = self._inflow is None and not stopping
        wait_s = BACKLOG_WAIT_S if self._worker.is_saturated else IDLE_WAIT_S
        batch = self._worker.finished(0 if records_read or waiting_to_join else wait_s)
        if self._inflow is None:
            return False
        if batch:
            if not stopping:
                self._worker.feed()  # The next batch is scored while this one commits.
            self._settle(batch, self._inflow)
        if watch_is_due := time.monotonic() >= self._next_watch:
            self._next_watch = time.monotonic() + WATCH_INTERVAL_S
            if not self._worker.is_busy:
                self._judge.use_model(self._worker.serving().current)
            self._judge.note_last_seen(*self._inflow.state.take_last_seen())
            self._judge.keep_watch(self._frames.partitions())
            metrics.UNREAD_FRAMES.set(self._frames.unread())
        if batch or watch_is_due:
            self._judge.deliver_alerts(self._publish_alerts)
        return bool(batch)

    def _read(self) -> int:
        """Return how many records came."""
        if self._inflow is None:
            self._take_assignment()
            return 0
        self._inflow.apply_backpressure(self._worker.has_room)
        # With the worker busy, the wait is for its batch instead.
        frames = self._frames.poll(0 if self._worker.is_busy else IDLE_WAIT_S, 2 * self._worker.batch_size)
        if not self._inflow.is_current():
            log.info("partitions_changed")
            self._forget_uncommitted()
            return 0
        pairs, unreadable_reports, reports_read = self._inflow.advance(frames)
        self._worker.add(pairs)
        if unreadable_reports:
            self._publisher.commit(unreadable_reports)
        return len(frames) + reports_read

    def _settle(self, batch: Sequence[ScoredFrame], inflow: Inflow) -> None:
        verdicts = self._judge.decide(batch)
        letters = [
            DeadLetter(position=scored.pair.frame.position, cause=scored.problem.cause, detail=scored.problem.detail)
            for scored in batch
            if scored.problem
        ]
        self._judge.note_last_seen(*inflow.state.take_last_seen())
        checkpoints = inflow.state.finish(scored.pair.frame.position for scored in batch)
        with metrics.COMMIT_SECONDS.time():
            self._publisher.commit([*verdicts, *letters], checkpoints, inflow.assignment)
        metrics.BATCH_FRAMES.observe(len(batch))
        metrics.DELAY_SECONDS.observe(max(0, time.time() - min(scored.pair.frame.time for scored in batch)))
        self._judge.learn(batch, verdicts)
        for verdict in verdicts:
            metrics.VERDICTS.labels(verdict.status, verdict.reason or "").inc()
            if verdict.shadow:
                metrics.SHADOW_VERDICTS.labels(verdict.status, verdict.shadow.status).inc()
        log.debug("batch_committed", **Counter[str](verdict.status for verdict in verdicts))
        for letter in letters:
            log.warning("frame_rejected", position=str(letter.position), cause=letter.cause)

    def _publish_alerts(self, alerts: list[Alert]) -> None:
        self._publisher.commit(alerts)
        for alert in alerts:
            metrics.ALERTS.labels(alert.state).inc()
            metrics.SILENCED_ALERTS.labels(alert.state).inc(alert.silenced)
            log.warning(
                f"incident_{alert.state}", **alert.model_dump(include={"incident_id", "source", "reason", "silenced"})
            )

    def _take_assignment(self) -> None:
        # Before the offsets are read, so that a commit of unknown outcome is settled by then.
        self._publisher.connect()
        self._frames.read_only(())
        self._frames.poll(JOINING_POLL_S, 1)
        if assignment := self._frames.assignment:
            self._inflow = Inflow(assignment, self._frames, self._reports, self._settings)
            log.info("ready", partitions=sorted(assignment.partitions))

    def _recover(self, error: KafkaError) -> None:
        """The one way back from any Kafka failure: start again from what is committed."""
        if isinstance(error, AuthorizationError):
            raise WoodError(f"Kafka refused access: {error}") from error
        if isinstance(error, ProducerFencedError) and self._settings.replica_id:
            raise WoodError(
                f"Kafka fenced replica_id {self._settings.replica_id}: another process uses it, or a transaction "
                "timed out"
            ) from error
        log.error("kafka_failed", error=str(error))
        metrics.RECOVERIES.inc()
        self._forget_uncommitted()
        time.sleep(RECOVERY_PAUSE_S)

    def _forget_uncommitted(self) -> None:
        self._inflow = None
        self._worker.discard_all()
