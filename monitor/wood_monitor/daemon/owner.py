"""The second stage: the one owner of some sources. It steps each of their frames once, in the order of its time."""

import math
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog
from pydantic import ValidationError

from wood_monitor import packed_embeddings
from wood_monitor.alerts.samples import JudgedFrame
from wood_monitor.daemon.mirror import Mirror, Snapshot
from wood_monitor.daemon.publisher import Publisher
from wood_monitor.daemon.reader import PairReader
from wood_monitor.errors import WoodError
from wood_monitor.kafka.interface import InternalRecord, PartitionConsumer
from wood_monitor.kafka.observation_log import ENTRY, Lost, Marks, Scored, partition_of
from wood_monitor.kafka.state_log import Layout, StateLog, Unsent, record_of_checkpoint
from wood_monitor.messages import Alert, DeadLetter
from wood_monitor.settings import Settings
from wood_monitor.sources.fleet import Sources
from wood_monitor.sources.source import Command, Source
from wood_monitor.stream.join_state import Loss
from wood_monitor.stream.offsets import MAX_METADATA_CHARACTERS, Checkpoint, OffsetTracker
from wood_monitor.stream.ordering import Sequencer, Turn, Waiting
from wood_monitor.stream.records import Record

log = structlog.get_logger(__name__)

RECORDS_PER_POLL, MAX_DEFERRED_LETTERS = 500, 100_000
TICK_INTERVAL_S, IDLE_CHECKPOINT_S, UNHEARD_S = 1, 5, 5
# The frame itself could be read, so it gets no dead letter.
CAUSES_WITHOUT_A_LETTER = ("unreadable_report", "not_scorable")


@dataclass
class Output:
    """What one round of judging has to commit, all or nothing."""

    frames: list[JudgedFrame] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    letters: list[DeadLetter] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    changed: set[str] = field(default_factory=set)
    records: list[InternalRecord] = field(default_factory=list)
    unsent: list[Unsent] = field(default_factory=list)
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)


class Stores(NamedTuple):
    """What outlasts an owner: its two consumers, and the threads that take over what it has committed."""

    observations: PartitionConsumer
    state: PartitionConsumer
    mirror: Mirror
    publisher: Publisher


class Owner:
    """Holds the sources that go with the reader's assignment. If a commit fails, `close` it and make another."""

    def __init__(self, stores: Stores, reader: PairReader, settings: Settings) -> None:
        self._consumer, state, self._mirror, self._publisher = stores
        self._frames_topic, self._settings = reader.frames_topic, settings
        self._topic = self._consumer.describe()
        self.sources, self.count = Sources(settings), len(self._topic.partitions)
        self._saw_recreation = reader.saw_recreation  # It has then announced that, with a count.
        self.is_keeping_up = True
        # An observation partition goes with the frame partition of its number, so one group shares out both.
        own = [each for each in range(self.count) if each % len(self._frames_topic.partitions) in reader.partitions]
        self.lag_s = None if own else 0.0  # How far behind the scorers it is, once it knows.
        self._committed = reader.committed("observations", own)
        self._log, self._is_restored = StateLog(state, own, self.count), False
        self._trackers = {each: OffsetTracker() for each in own}
        wait_s = max(settings.order_wait_s, UNHEARD_S)
        # A replica that owns none still follows the marks in one, or it would run far ahead of the others.
        followed = own or [each % self.count for each in sorted(reader.partitions)[:1]]
        self._sequencers = {each: Sequencer[Scored | Command](wait_s) for each in followed}
        self._due = deque[tuple[int, Waiting[Scored | Command], bool]]()  # With its partition, and `may_have_gaps`.
        self._done: dict[int, list[int]] = {each: [] for each in own}
        self._heard_at = self._ticked_at = self._checkpointed_at = -math.inf

    @property
    def is_waiting(self) -> bool:
        """Whether any frame or command waits for its turn."""
        return bool(self._due) or any(map(len, self._sequencers.values()))

    @property
    def stuck_partitions(self) -> set[int]:
        """The frame partitions that it has stopped waiting for. Old marks tell only of the past."""
        current = (each for each in self._sequencers.values() if self._heard_at - each.latest_mark_at < UNHEARD_S)
        return {partition for each in current for partition in each.stuck}

    @property
    def horizon(self) -> float:
        """Up to when all replicas have read their frames, as far as it has heard."""
        return min((each.horizon for each in self._sequencers.values()), default=math.inf)

    def longest_wait_s(self, now: float) -> float:
        waits = [each.longest_wait_s(now) for each in self._sequencers.values()]
        return max([*waits, now - self._due[0][1].turn.due if self._due else 0])

    def stall_cause(self, now: float) -> str | None:
        """Why it gives no verdicts, if it cannot. Marks never stop coming, so a quiet topic is a blocked one."""
        if not self._is_restored:
            return "Redis must answer once, to hand over its sources" if self._is_new() else "it is reading its sources"
        is_unheard = self._sequencers and now - self._heard_at > UNHEARD_S
        return f"{self._consumer.topic} cannot be read" if is_unheard else None

    def poll(self, timeout_s: float, now: float) -> Output:
        """Read on, and step whatever has its turn. Once the result is committed, call `committed`."""
        output = Output()
        if self._is_restored:
            self.sources.foreign_templates = self._mirror.templates
            if not self._due:
                self._read(timeout_s, now, output)
            self._step_due(now, output)
            if not self._due and now - self._ticked_at >= TICK_INTERVAL_S:
                self._tick(now, output)
        elif self._log.catch_up():
            self._restore(now, output)
        self._save(now, output)
        return output

    def defer(self, letters: Collection[DeadLetter], output: Output) -> None:
        """Have letters wait in the state topic, since their own would hold up the verdicts."""
        if letters and self._publisher.waiting_letters >= MAX_DEFERRED_LETTERS:
            log.error("letters_dropped", letters=len(letters))
        else:
            self._keep([Unsent(partition=min(self._trackers), message=letter) for letter in letters], output)

    def committed(self, output: Output) -> None:
        """Hand on what only needs doing sooner or later."""
        self._publisher.add(output.unsent)
        self._mirror.note({name: self._snapshot(name) for name in output.changed}, output.frames)
        self._mirror.finish_recall()

    def close(self) -> None:
        """Leave its sources, and what waits to be sent for them, to their next owner."""
        self._mirror.disown()
        self._publisher.disown()

    def _read(self, timeout_s: float, now: float, output: Output) -> None:
        records = self._consumer.poll(timeout_s, RECORDS_PER_POLL) if self._sequencers else []
        if records:
            self._heard_at, self.lag_s = now, now - min(each.time for each in records)
        for record in records:
            self._receive(record, now, output)
        for partition in {record.position.partition for record in records} & self._trackers.keys():
            sequencer = self._sequencers[partition]
            overdue, read_up_to = sequencer.overdue_sources(), sequencer.time
            for due in sequencer.take(self._trackers[partition].next_to_read):
                self._due.append((partition, due, due.source in overdue or due.turn.arrival > read_up_to))
        self.is_keeping_up = max(len(records), len(self._due)) < RECORDS_PER_POLL

    def _receive(self, record: Record, now: float, output: Output) -> None:
        partition, offset = record.position.partition, record.position.offset
        is_open = partition in self._trackers and self._trackers[partition].admit(offset)
        if record.key and not is_open:  # Only marks, which have no key, are worth parsing again.
            return
        sequencer = self._sequencers[partition]
        try:
            entry = ENTRY.validate_json(record.value or b"")
        except ValidationError:
            entry = None
            log.error("observation_unreadable", position=str(record.position))
        match entry:
            case Marks():
                sequencer.note(entry.marks, entry.frame_partitions, record.time)
            case _ if not is_open:
                pass
            case Scored():
                sequencer.add(offset, entry.frame.source, entry.turn, entry.frame.time, entry)
                return
            case Command(action="silence"):  # It is about now, however far behind the frames are.
                self._obey(entry, output)
            case Command():
                at = min(entry.at.timestamp(), now)
                sequencer.add(offset, entry.source, Turn(at, at + self._settings.join_disorder_s, at), None, entry)
                return
            case Lost():
                self.sources[entry.source].model_version = self.sources.model_version
                self._note(entry.source, self.sources[entry.source].note_loss(entry.loss, record.time), output)
        if is_open:
            self._done[partition].append(offset)

    def _step_due(self, now: float, output: Output) -> None:
        """A few at a time. After an outage thousands are due at once, and other replicas wait for our marks."""
        for _ in range(min(len(self._due), RECORDS_PER_POLL)):
            partition, due, may_have_gaps = self._due.popleft()
            self._done[partition].append(due.offset)
            if isinstance(due.item, Command):
                self._obey(due.item, output)
            else:
                self._step(due.item, due, may_have_gaps, now, output)

    def _step(
        self, scored: Scored, due: Waiting[Scored | Command], may_have_gaps: bool, now: float, out: Output
    ) -> None:
        frame, arrival = scored.frame, scored.turn.arrival
        if (rejection := frame.rejection) and rejection.cause not in CAUSES_WITHOUT_A_LETTER and frame.frame:
            out.letters.append(DeadLetter(position=frame.frame, cause=rejection.cause, detail=rejection.detail))
        # In a backlog, a gap ends before any tick could find it. Only a right clock shows one.
        if (source := self.sources.get(frame.source)) and frame.time == arrival:
            out.alerts += source.tick(arrival, self._settings.of(frame.source), may_have_gaps)
        verdict, alerts = self.sources.step(frame, arrival=arrival, is_overtaken=due.is_overtaken)
        is_calm = frame.has_known_source and not self.sources[frame.source].is_suspicious
        embedding = (frame.scores and frame.scores.embedding) or packed_embeddings.NONE
        out.frames.append(JudgedFrame(verdict, embedding, is_calm, now))
        if frame.has_known_source:
            self._note(frame.source, alerts, out)

    def _obey(self, command: Command, output: Output) -> None:
        if command.subject and command.source not in self.sources:  # A label must not bring a source back.
            return
        settings = self._settings.of(command.source)
        self._note(command.source, self.sources[command.source].obey(command, settings), output)

    def _tick(self, now: float, output: Output) -> None:
        self._ticked_at = now
        times = {partition: each.time for partition, each in self._sequencers.items()}
        sending = {name for each in self._sequencers.values() for name in each.unfinished_sources()}
        for name, source in list(self.sources.items()):
            time, settings = times[partition_of(name, self.count)], self._settings.of(name)
            if alerts := source.tick(time, settings, name in sending):
                self._note(name, alerts, output)
            elif name not in sending and source.is_forgotten(time, settings):
                self.sources.forget(name)
                output.changed.add(name)

    def _note(self, source: str, alerts: list[Alert], output: Output) -> None:
        output.changed.add(source)
        output.alerts += alerts

    def _is_new(self) -> set[int]:
        """The partitions that have never had an owner."""
        return self._trackers.keys() - self._log.layouts.keys()

    def _restore(self, now: float, output: Output) -> None:
        """Take each source from the state topic, or from Redis if its partition there is new."""
        if new := self._is_new():
            if not (recalled := self._mirror.recall(lambda name: partition_of(name, self.count) in new, 0 in new)):
                return
            self.sources.update(recalled.sources)
            output.changed.update(recalled.sources)
            output.alerts += recalled.alerts
            self.defer(recalled.letters, output)
            layout = Layout(partitions=self.count, frames_topic_id=recalled.topic_id(self._frames_topic.id))
            self._log.layouts |= dict.fromkeys(new, layout)
        current = Layout(partitions=self.count, frames_topic_id=self._frames_topic.id)
        output.records += [
            current.record(each) for each, own in self._log.layouts.items() if each in new or own != current
        ]
        if (first := self._log.layouts.get(0, current)) != current and not self._saw_recreation:
            output.losses.append(Loss("topic_recreated", first.frames_topic_id, 0))
        for name, parts in self._log.sources.items():
            try:
                self.sources.update({name: Source.unpack(parts)} if parts else {})
            except (KeyError, ValueError):
                log.error("source_unreadable", source=name)
        self._resume_sending(output)
        self._mirror.note({name: self._snapshot(name) for name in self.sources.keys() - output.changed}, [])
        self._rewind(output)
        self._is_restored, self._heard_at = True, now

    def _resume_sending(self, output: Output) -> None:
        """A former owner's publisher is not fenced, and may have written back a start whose end has long been sent."""
        waiting = self._log.unsent.values()
        alerts = [each.message for each in waiting if isinstance(each.message, Alert)]
        current = {each.incident_id for source in self.sources.values() for each in source.open_incidents}
        current |= {each.incident_id for each in alerts if each.state == "resolved"}
        for each in waiting:
            if each.is_published and isinstance(each.message, Alert) and each.message.incident_id not in current:
                output.records.append(each.tombstone())
            else:
                self._publisher.add([each])

    def _rewind(self, output: Output) -> None:
        """Go to the first observation that the sources have not been stepped through, and announce any that is gone."""
        consumer, topic_id = self._consumer, self._topic.id
        consumer.start_from(self._sequencers.keys(), 0)
        starts, ends = consumer.start_offsets(self._trackers.keys()), consumer.end_offsets().offsets
        consumer.seek({each: ends[each] for each in self._sequencers.keys() - self._trackers.keys()})
        for partition, of_group in self._committed.items():
            checkpoint = of_group if of_group and of_group.metadata else self._log.checkpoints.get(partition)
            if checkpoint and checkpoint.is_of_another_topic(topic_id):
                output.losses.append(Loss("topic_recreated", topic_id, 0, is_of_observations=True))
            elif checkpoint:
                if checkpoint.offset > ends[partition]:
                    remedy = f"stop every replica, and create that topic again with {self.count} partitions"
                    raise WoodError(f"{consumer.topic} was truncated; {remedy}")
                self._trackers[partition] = OffsetTracker.restore(checkpoint)
                if checkpoint.offset < starts[partition]:
                    output.losses.append(Loss("retention", f"{topic_id}/{starts}", 0, is_of_observations=True))
            tracker = self._trackers[partition]
            tracker.skip_to(max(tracker.next_to_read, starts[partition]))
            consumer.seek({partition: tracker.next_to_read})

    def _save(self, now: float, output: Output) -> None:
        for name in output.changed:
            output.records += self._log.save(name, self.sources[name].pack() if name in self.sources else {})
        self._keep(
            [Unsent(partition=partition_of(each.source, self.count), message=each) for each in output.alerts], output
        )
        if self._is_restored and (output.records or output.frames or now - self._checkpointed_at >= IDLE_CHECKPOINT_S):
            # The offsets are also what lets the broker refuse a former owner.
            names = output.changed.union(each.verdict.source for each in output.frames)
            stepped = {partition_of(name, self.count) for name in names}
            for partition, done in self._done.items():
                checkpoint = self._trackers[partition].finish(done, self._topic.id)
                fits = len(checkpoint.metadata) <= MAX_METADATA_CHARACTERS
                output.checkpoints[partition] = checkpoint if fits else checkpoint._replace(metadata="")
                if partition in stepped or not fits:
                    output.records.append(record_of_checkpoint(partition, checkpoint))
            self._done, self._checkpointed_at = {each: [] for each in self._done}, now

    def _keep(self, unsent: list[Unsent], output: Output) -> None:
        output.unsent += unsent
        output.records += [each.record() for each in unsent]

    def _snapshot(self, name: str) -> Snapshot | None:
        if name not in self.sources:
            return None
        return Snapshot.of(self.sources[name], self._log.sources[name], self.sources.template_of(name))
