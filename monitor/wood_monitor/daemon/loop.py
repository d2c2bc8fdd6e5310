"""The daemon's loop: read, pair, score, judge, commit. Start reading at `Loop.step`."""

import math
import time
from collections import Counter
from collections.abc import Sequence

import structlog

from wood_monitor import metrics
from wood_monitor.daemon.health import Progress
from wood_monitor.daemon.owner import Output, Owner, Stores
from wood_monitor.daemon.reader import PairReader, PartitionsChangedError
from wood_monitor.daemon.topic_ends import Clock
from wood_monitor.daemon.worker import Worker
from wood_monitor.kafka.clients import raise_if_fatal
from wood_monitor.kafka.interface import DeadLettersError, InternalRecord, KafkaError, Offsets, Producer
from wood_monitor.kafka.observation_log import Lost, Scored, record_of, records_of_marks
from wood_monitor.messages import DeadLetter, Message
from wood_monitor.settings import Settings
from wood_monitor.sources.observation import Observation
from wood_monitor.stream.join_state import Loss
from wood_monitor.stream.offsets import Checkpoint
from wood_monitor.stream.ordering import Lead

log = structlog.get_logger(__name__)

IDLE_WAIT_S = 0.05
# With batches queued, nothing read sooner could be scored sooner, and each round of polls takes from the encoders.
BACKLOG_WAIT_S = 0.25
RECOVERY_PAUSE_S, LINGER_S = 1.0, 1.0
# Other replicas' verdicts wait for our marks. With no other replica and nothing waiting, they only tell the time.
MARK_INTERVAL_S, IDLE_MARK_INTERVAL_S = 0.25, 1.0
TICK_INTERVAL_S, CALM_S, LONGEST_PUT_OFF_S = 1.0, 3, 0.35
OVERLOAD_BATCHES = 16
LEAST_RECONNECT_INTERVAL_S = 10


class Loop:
    """Drives both stages from one thread."""

    def __init__(
        self,
        settings: Settings,
        reader: PairReader,
        worker: Worker,
        producer: Producer,
        stores: Stores,
        progress: Progress,
        clock: Clock = time.time,
    ) -> None:
        self._settings, self._reader, self._worker, self._producer = settings, reader, worker, producer
        self._stores, self._publisher, self._progress, self._clock = stores, stores.publisher, progress, clock
        self._owner: Owner | None = None
        self._lead = Lead()
        self._marked_at = self._ticked_at = self._reconnected_at = self._scored_at = self._judged_at = -math.inf
        self._failure, self._joined_at = "", math.inf
        self._judging_lag_s = 0.0  # It outlasts an owner, since the next knows nothing until it has read.
        self.is_overloaded = False  # Whether it is behind, with partitions to share. Any thread may ask.

    def run(self) -> None:
        """Step until a stop is requested and the running batches are committed. Later frames stay in Kafka."""
        progress, worker = self._progress, self._worker
        while not progress.is_stopping or worker.is_busy or self._clock() - self._scored_at < LINGER_S:
            worker.is_draining = progress.is_stopping
            try:
                self._reconnect_if_stalled()
                if self.step() or not (cause := self.stall_cause()):
                    progress.note_progress()
                elif not worker.is_busy:
                    progress.note_stall(cause)
            except KafkaError as error:
                self.recover(error)
                progress.note_stall(self._failure)
                time.sleep(RECOVERY_PAUSE_S)
        self._stores.mirror.flush()

    def step(self) -> bool:
        """Move records along by one stage each. Return whether any frame got further."""
        if not (owner := self._owner):
            return self._join()
        try:
            letters = self._read(owner)
        except PartitionsChangedError:
            log.info("partitions_changed")
            self._forget_uncommitted()
            return False
        observations = self._worker.poll(self._wait_s(owner))
        judged = self._judge(owner) if observations or not self._may_put_off_judging(owner) else Output()
        self._tick(owner)
        self._commit(owner, observations, judged, [*letters, *judged.letters])
        return bool(judged.frames or (observations and not self._why_it_cannot_judge()))

    def stall_cause(self) -> str | None:
        """What the loop is waiting for, or None if it owes no verdict."""
        if cause := self._why_it_cannot_judge():
            return cause
        return "frames wait for the worker" if self._worker.has_work else self._reader.stall_cause()

    def is_ready(self) -> bool:
        """Whether it is in the group, and knows where to go on. Any thread may ask."""
        return self._owner is not None

    def recover(self, error: KafkaError) -> None:
        """Start again from what is committed, which is the one way back from any Kafka failure."""
        raise_if_fatal(error)
        log.error("kafka_failed", error=str(error))
        metrics.RECOVERIES.inc()
        self._publisher.takes_letters |= isinstance(error, DeadLettersError)
        self._failure = f"Kafka fails ({error})"
        self._forget_uncommitted()

    def _why_it_cannot_judge(self) -> str | None:
        # Between two failures all may look well for a moment, so only a verdict or a longer calm ends them.
        if self._clock() - self._joined_at > CALM_S:
            self._failure = ""
        if not self._owner:
            return self._failure or "the replica is outside its consumer group"
        return self._failure or self._owner.stall_cause(self._clock())

    def _join(self) -> bool:
        if self._worker.is_draining:
            self._scored_at = -math.inf
            return bool(self._worker.poll(IDLE_WAIT_S))
        self._producer.connect()  # First, so that a commit of unknown outcome is settled when offsets are read.
        self._worker.poll(0)
        if self._reader.join_group():
            self._owner, self._joined_at = Owner(self._stores, self._reader, self._settings), self._clock()
            self._worker.expect_suspects()
            log.info("ready", partitions=sorted(self._reader.partitions))
        return False

    def _read(self, owner: Owner) -> list[DeadLetter]:
        """Give the worker the next pairs, and return letters for the reports that cannot be read."""
        worker = self._worker
        if worker.is_draining:
            return []
        room = 2 * worker.batch_size if worker.has_room and owner.is_keeping_up else 0
        # With the worker busy, the wait is for its batch instead.
        timeout_s = IDLE_WAIT_S if owner.is_keeping_up and not worker.is_busy else 0
        pairs, letters = self._reader.poll(room, timeout_s, self._lead.read_limit(owner.horizon))
        worker.submit(pairs)
        return letters

    def _judge(self, owner: Owner) -> Output:
        model, self._judged_at = self._worker.serving().current, self._clock()
        owner.sources.use_model(model.version, model.seeds)
        return owner.poll(IDLE_WAIT_S * self._worker.is_draining, self._judged_at)

    def _may_put_off_judging(self, owner: Owner) -> bool:
        """With no other replica to hear from, verdicts can share the transaction of a batch that is about to end."""
        is_soon = self._worker.has_work and self._clock() - self._judged_at < LONGEST_PUT_OFF_S
        return is_soon and owner.is_keeping_up and self._reader.has_all_partitions

    def _wait_s(self, owner: Owner) -> float:
        if not owner.is_keeping_up or not (self._reader.is_idle or self._worker.is_draining):
            return 0
        return BACKLOG_WAIT_S if self._worker.is_saturated else IDLE_WAIT_S

    def _for_the_owners(
        self, observations: Sequence[Observation], losses: Sequence[Loss], owner: Owner
    ) -> tuple[list[InternalRecord], dict[int, Checkpoint]]:
        """The first stage's records, and the frames' offsets that go with them."""
        reader, now = self._reader, self._clock()
        entries: list[Scored | Lost] = [Lost(source=self._settings.topics["frames"], loss=loss) for loss in losses]
        finished, checkpoints = reader.finish([each.frame for each in observations if each.frame])
        for observation, frame in zip(observations, finished, strict=True):
            observation.time, self._scored_at = frame.stamp, now
            entries.append(Scored(turn=frame.turn, frame=observation))
            self._lead.dues.append(frame.turn.due)
        records = [record_of(entry, owner.count) for entry in entries]
        is_awaited = (owner.is_waiting and not self._may_put_off_judging(owner)) or not reader.has_all_partitions
        is_due = now - self._marked_at >= (MARK_INTERVAL_S if is_awaited else IDLE_MARK_INTERVAL_S)
        if reader.partitions and (records or is_due):
            marks = reader.marks(is_working=bool(observations), is_paused=not owner.is_keeping_up)
            records += records_of_marks(marks, len(reader.frames_topic.partitions), owner.count)
            self._marked_at = now
        return records, checkpoints

    def _commit(
        self, owner: Owner, observations: Sequence[Observation], judged: Output, letters: Sequence[DeadLetter]
    ) -> None:
        """One transaction has the new observations and the frames' offsets, and the verdicts and their sources."""
        losses, verdicts = [*self._reader.losses, *judged.losses], [each.verdict for each in judged.frames]
        records, checkpoints = self._for_the_owners(observations, losses, owner)
        if self._publisher.takes_letters:
            owner.defer(letters, judged)
            letters = []
        messages: list[Message | InternalRecord] = [*verdicts, *letters, *judged.records, *records]
        if messages or judged.checkpoints:
            started, offsets = time.monotonic(), {"frames": checkpoints, "observations": judged.checkpoints}
            self._producer.commit(messages, Offsets(offsets, self._reader.assignment))
            self._reader.losses.clear()
            if verdicts:
                self._failure = ""
                metrics.count_verdicts(verdicts, time.monotonic() - started, self._clock())
                log.debug("batch_committed", **Counter[str](verdict.status for verdict in verdicts))
        for loss in losses:
            log.error("frames_lost", cause=loss.cause, frames=loss.frames)
            metrics.LOST_FRAMES.inc(loss.frames)
        for letter in judged.letters:
            log.warning("frame_rejected", position=str(letter.position), cause=letter.cause)
        owner.committed(judged)

    def _tick(self, owner: Owner) -> None:
        """Once a second, do what must happen with no traffic too."""
        if owner.lag_s is not None:
            self._judging_lag_s = owner.lag_s
        if (now := self._clock()) - self._ticked_at < TICK_INTERVAL_S:
            return
        self._ticked_at, worker, model = now, self._worker, self._worker.serving().current
        metrics.show_thresholds(model.reference.threshold, owner.sources.rolling_thresholds())
        metrics.UNREAD_FRAMES.set(unread := self._reader.unread_frames())
        is_behind = worker.is_busy and unread > OVERLOAD_BATCHES * worker.batch_size
        self.is_overloaded = is_behind and len(self._reader.partitions) > 1
        self._progress.lag_s = max(self._reader.lag_s() + self._judging_lag_s, owner.longest_wait_s(now))
        self._progress.stuck_partitions = owner.stuck_partitions

    def _reconnect_if_stalled(self) -> None:
        """New clients mend whatever state the old ones were stuck in."""
        worker, after_s = self._worker, self._settings.stall_timeout_s / 6
        is_due = self._clock() - self._reconnected_at >= max(after_s, LEAST_RECONNECT_INTERVAL_S)
        is_reading = self._owner and not self._reader.is_idle and not self._owner.stall_cause(self._clock())
        is_working = worker.is_busy or worker.is_fetching or worker.is_draining
        if is_due and self._progress.stalled_s() > after_s and not is_reading and not is_working:
            self._reconnected_at = self._clock()
            log.warning("reconnecting")
            self._forget_uncommitted()
            for consumer in (self._reader, self._stores.observations, self._stores.state):
                consumer.reconnect()

    def _forget_uncommitted(self) -> None:
        if self._owner:
            self._owner.close()
        self._owner, self._joined_at, self.is_overloaded = None, math.inf, False
        self._worker.discard_all()
