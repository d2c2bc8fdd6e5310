"""Compares a monitor's output with its input.

It shares no code with the monitor, not even the Kafka client. For the incidents, it runs the `replay` command.
"""

import json
import math
import time
from collections import Counter, defaultdict
from contextlib import closing
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from replaying import Shot, incidents_of

DAMAGED = "damaged"  # In the id of every frame that may be rejected.
ODD = "odd"  # The source of records whose timestamps need not say when they were sent.
SILENT_AFTER_S, LONGEST_QUIET_STALL_S = 30, 60
VERDICT_FIELDS = ("id", "source", "status", "frame", "report")


class Sent(NamedTuple):
    key: bytes
    at: float
    source: str
    image: bytes | None  # Only a fixed camera's is kept.


class Pause(NamedTuple):
    partition: int
    start: float
    end: float


def read_topic(address, topic, starts=None):
    """All that is committed now, and perhaps a little that comes meanwhile. `starts` are offsets by partition."""
    with closing(_consumer(address, "read_committed")) as consumer:
        ends = _ends(consumer, topic)
        consumer.assign([TopicPartition(topic, each, (starts or {}).get(each, OFFSET_BEGINNING)) for each in ends])
        unread = set(ends)
        while unread:
            if (record := consumer.poll(60)) is None:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            if not record.error():
                yield record
                if record.offset() >= ends[record.partition()]:  # Under traffic, a partition never ends.
                    unread.discard(record.partition())
            elif record.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(record.partition())
            else:
                raise KafkaException(record.error())


def check(address, prefix, window_s):
    return Checker(address, prefix, window_s).check()


class Checker:
    """Call `read_frames` or `read_every_message` before records are deleted, and `check` at the end.

    A frame is known by its partition, offset and id, since a recreated topic uses positions again.
    `cameras` are the sources whose incidents must be those of `replay`.
    """

    def __init__(self, address, prefix, window_s, cameras=()):
        self._address, self._prefix, self._window_s, self._cameras = address, prefix, window_s, set(cameras)
        self._frames, self._images, self._messages = {}, {}, defaultdict(dict)
        self._verdicts, self._verdict_starts = [], {}

    def read_frames(self):
        """Remember the frames that are in the topic now, and return them."""
        frames = {}
        for record in self._read("frames"):
            headers = _headers(record)
            name, source = headers.get("id", record.key()).decode(), headers.get("source", b"").decode()
            image = self._images.setdefault(record.value(), record.value()) if source in self._cameras else None
            frames[record.partition(), record.offset(), name] = Sent(record.key(), _time(record), source, image)
        self._frames |= frames
        return frames

    def read_messages(self, role):
        """Return the distinct alerts or dead letters that it has ever read."""
        self._messages[role] |= {record.value(): json.loads(record.value()) for record in self._read(role)}
        return list(self._messages[role].values())

    def read_every_message(self, role):
        """Read them, and return whether that was all. An open transaction hides its own and every later one."""
        decided = self._ends(role, "read_committed")
        self.read_messages(role)
        return decided == self._ends(role, "read_uncommitted")

    def unjudged(self, frames):
        """Those of `frames` that have no verdict yet."""
        return set(frames).difference(map(_frame_of, self._read_verdicts()))

    def shots(self):
        """The cameras' frames with their notes, for `replay`. Those that left Kafka unjudged are not among them."""
        kept = self.read_frames()
        gone = self.unjudged(self._frames) - kept.keys()
        frames = {frame: sent for frame, sent in self._frames.items() if sent.image and frame not in gone}
        right = self._right_reports()
        wanted = {right[frame] for frame in frames}
        notes = {
            place: record.value().decode()
            for record in self._read("reports")
            if (place := (record.partition(), record.offset())) in wanted
        }
        return [
            Shot(frame[2], sent.source, round(1000 * sent.at), sent.image, notes.get(right[frame]))
            for frame, sent in frames.items()
        ]

    def awaits_messages(self, replayed):
        """Whether a dead letter or one of `replay`'s alerts has yet to come. Both may follow their verdicts."""
        return bool(self._unlettered(self._read_verdicts()) or replayed - self._camera_incidents())

    def check(self, stalls_announced=None, delivered_late=(), replayed=None):
        """Return what was seen, and what is wrong with it.

        Stalls count only if it is told how they were announced. A pair that its producer held is not owed a verdict
        yet, and nor is a frame whose report never comes. `replayed` are the incidents that the cameras should have.
        """
        kept, right_report, verdicts = self.read_frames(), self._right_reports(), self._read_verdicts()
        counts = Counter(map(_frame_of, verdicts))
        unjudged = self._frames.keys() - counts.keys()
        mistaken = [each for each in verdicts if _place(each["report"]) != right_report[_frame_of(each)]]
        for each in mistaken[:20]:
            sent = time.ctime(self._frames[_frame_of(each)].at)
            print(f"{each['id']} of {sent} got {each['report']} at {time.ctime(each['at'])}, from {each['frame']}")
        rejected = [each for each in verdicts if each["status"] == "rejected"]
        unlettered = self._unlettered(verdicts)
        for second, count in Counter(time.ctime(each["at"]) for each in unlettered).items():
            print(f"{count} frames that were rejected at {second} have no dead letter")
        alerts = self.read_messages("alerts")
        announced = sum({each["incident_id"]: each["frames"] for each in alerts if each["reason"] == "lost"}.values())
        # Every source falls silent at the end, and a loss stays open for longer than a run.
        ending = [each for each in alerts if each["reason"] not in ("silent", "lost")]
        fired, resolved = (
            {each["incident_id"] for each in ending if each["state"] == state} for state in ("firing", "resolved")
        )
        seen = {
            "frames": len(self._frames),
            "without a report": list(right_report.values()).count(None),
            "verdicts": len(verdicts),
            "incidents": len(fired),
        }
        wrong = {
            "lost": len(unjudged & kept.keys()),
            "miscounted losses": abs(len(unjudged - kept.keys()) - announced),
            "doubled": sum(count - 1 for count in counts.values()),
            "falsely unpaired": sum(each["report"] is None for each in mistaken),
            "wrongly paired": sum(each["report"] is not None for each in mistaken),
            "wrongly rejected": sum(DAMAGED not in each["id"] for each in rejected),
            "without a dead letter": len(unlettered),
            # With cameras, a run ends in mid-fault, and `replay` says which incidents are then open.
            "incidents with one alert": len(fired ^ resolved if replayed is None else resolved - fired),
            "false silences": self._false_silences(verdicts, alerts),
        }
        if len(kept) < len(self._frames):
            seen |= {"deleted unjudged": len(unjudged - kept.keys()), "announced as lost": announced}
        if stalls_announced is not None:
            pauses = list(self._pauses(verdicts, delivered_late))
            stalls = [each for each in pauses if each.end - each.start > LONGEST_QUIET_STALL_S]
            unannounced = [each for each in stalls if not is_announced(each, pauses, stalls_announced)]
            seen["stalls"], wrong["unannounced stalls"] = len(stalls), len(unannounced)
            for partition, start, end in stalls:
                how = "quietly for" if (partition, start, end) in unannounced else "for"
                print(f"partition {partition} stalled {how} {end - start:.0f} s from {time.ctime(start)}")
        if replayed is not None:
            found, overtaken = self._camera_incidents(), self._overtaken(verdicts)
            seen |= {"replay's incidents": replayed.total(), "camera frames judged out of order": len(overtaken)}
            differences = {"only replay's incidents": replayed - found, "only the daemon's incidents": found - replayed}
            wrong |= {name: incidents.total() for name, incidents in differences.items()}
            _print_differences(differences, overtaken)
        return seen, wrong

    def _read(self, role, starts=None):
        return read_topic(self._address, f"{self._prefix}.{role}", starts)

    def _ends(self, role, isolation):
        with closing(_consumer(self._address, isolation)) as consumer:
            return _ends(consumer, f"{self._prefix}.{role}")

    def _read_verdicts(self):
        for record in self._read("verdicts", self._verdict_starts):
            verdict = json.loads(record.value())
            self._verdicts.append({name: verdict[name] for name in VERDICT_FIELDS} | {"at": _time(record)})
            self._verdict_starts[record.partition()] = record.offset() + 1
        return self._verdicts

    def _unlettered(self, verdicts):
        positions = [each["position"] for each in self.read_messages("dead-letters")]
        letters = {_place(each) for each in positions if each["topic"] == f"{self._prefix}.frames"}
        return [each for each in verdicts if each["status"] == "rejected" and _place(each["frame"]) not in letters]

    def _camera_incidents(self):
        return incidents_of(alert for alert in self.read_messages("alerts") if alert["source"] in self._cameras)

    def _overtaken(self, verdicts):
        """The cameras' frames whose verdicts came after that of a later frame. They explain most differences."""
        latest, overtaken = defaultdict(float), []
        for sent in (self._frames[_frame_of(each)] for each in verdicts if each["source"] in self._cameras):
            if sent.at < latest[sent.source]:
                overtaken.append(sent)
            latest[sent.source] = max(latest[sent.source], sent.at)
        return overtaken

    def _right_reports(self):
        """For each frame, the latest report with its key that is not after it, or else the first that is."""
        reports = defaultdict(list)
        for record in self._read("reports"):
            reports[record.key()].append((_time(record), record.partition(), record.offset()))
        right = {}
        for frame, (key, at, *_) in self._frames.items():
            near = [each for each in reports[key] if abs(each[0] - at) <= self._window_s]
            best = max((each for each in near if each[0] <= at), default=min(near, default=None))
            right[frame] = best and best[1:]
        return right

    def _false_silences(self, verdicts, alerts):
        times = defaultdict(list)
        for verdict in verdicts:
            times[verdict["source"]].append(self._frames[_frame_of(verdict)].at)
        silences = {
            (alert["source"], datetime.fromisoformat(alert["started_at"]).timestamp())
            for alert in alerts
            if alert["reason"] == "silent" and alert["source"] != ODD
        }
        return sum(any(5 < at - start < SILENT_AFTER_S - 5 for at in times[source]) for source, start in silences)

    def _pauses(self, verdicts, delivered_late):
        """Each time that a partition went without verdicts for over half a minute although it had a frame."""
        by_partition = defaultdict(list)
        for verdict in verdicts:
            is_owed = verdict["report"] and verdict["id"] not in delivered_late
            sent = self._frames[_frame_of(verdict)].at if is_owed else math.inf
            by_partition[verdict["frame"]["partition"]].append((verdict["at"], sent))
        for partition, times in by_partition.items():
            oldest = math.inf
            for (judged, sent), (judged_before, _) in pairwise([*sorted(times, reverse=True), (-math.inf, None)]):
                oldest = min(oldest, sent)
                if judged - (start := max(judged_before, oldest)) > LONGEST_QUIET_STALL_S / 2:
                    yield Pause(partition, start, judged)


def is_announced(stall, pauses, announcements):
    """In the stall's first minute, or by an earlier problem that stayed open for half of it.

    A problem must name the stall's partition, or may name none if another partition paused too.
    """
    start, deadline = stall.start, stall.start + LONGEST_QUIET_STALL_S
    is_shared = any(each.partition != stall.partition and each.start < deadline and start < each.end for each in pauses)
    return any(
        start <= first <= deadline or first < start <= 2 * last - deadline
        for first, last, partitions in announcements
        if (is_shared if partitions is None else stall.partition in partitions)
    )


def _print_differences(differences, overtaken):
    for minute, count in sorted(Counter(60 * (sent.at // 60) for sent in overtaken).items()):
        print(f"{count} camera frames of the minute from {time.ctime(minute)} were judged out of order")
    for incident, name in sorted((each, name) for name, found in differences.items() for each in found.elements()):
        print(f"{name}, at {incident.source}:", *incident.alerts, sep="\n  ")


def _consumer(address, isolation):
    options = {"group.id": "checker", "isolation.level": isolation, "enable.partition.eof": True}
    quick = {"fetch.wait.max.ms": 50, "fetch.queue.backoff.ms": 10}
    return Consumer({"bootstrap.servers": address, "enable.auto.commit": False, **options, **quick})


def _ends(consumer, topic):
    """By partition. For a reader of committed records, a partition ends at its first open transaction."""
    numbers = consumer.list_topics(topic, 60).topics[topic].partitions
    return {number: consumer.get_watermark_offsets(TopicPartition(topic, number), 60)[1] for number in numbers}


def _time(record):
    return record.timestamp()[1] / 1000


def _headers(record):
    try:
        return dict(record.headers() or ())
    except (UnicodeDecodeError, SystemError):  # The client cannot return a name that is not UTF-8.
        return {}


def _place(position):
    return position and (position["partition"], position["offset"])


def _frame_of(verdict):
    return *_place(verdict["frame"]), verdict["id"]
