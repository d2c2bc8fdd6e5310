"""Compares a monitor's output with its input. It shares no code with the monitor, not even the Kafka client."""

import json
import math
import time
from collections import Counter, defaultdict
from datetime import datetime
from itertools import pairwise

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

DAMAGED = "damaged"  # In the id of every frame that may be rejected.
SILENT_AFTER_S, LONGEST_QUIET_STALL_S = 30, 60


def read_topic(address, topic, isolation="read_committed"):
    """All that is committed now, and perhaps a little that comes meanwhile."""
    options = {"group.id": "checker", "isolation.level": isolation, "enable.partition.eof": True}
    consumer = Consumer({"bootstrap.servers": address, "enable.auto.commit": False, **options})
    try:
        unread = set(consumer.list_topics(topic, 60).topics[topic].partitions)
        partitions = [TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread]
        ends = {each.partition: consumer.get_watermark_offsets(each, 60)[1] for each in partitions}
        consumer.assign(partitions)
        while unread:
            record = consumer.poll(60)
            if not record.error():
                yield record
                if record.offset() >= ends[record.partition()]:  # Under traffic, a partition never ends.
                    unread.discard(record.partition())
            elif record.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(record.partition())
            else:
                raise RuntimeError(record.error())
    finally:
        consumer.close()


def check(address, prefix, window_s):
    return Checker(address, prefix, window_s).check()


class Checker:
    """Call `read_frames` or `read_messages` before records are deleted, and `check` at the end.

    A frame is known by its partition, offset and id, since a recreated topic uses positions again.
    """

    def __init__(self, address, prefix, window_s):
        self._address, self._prefix, self._window_s = address, prefix, window_s
        self._frames, self._messages = {}, defaultdict(dict)

    def read_frames(self):
        """Remember the frames that are in the topic now, and return them."""
        frames = {}
        for record in self._read("frames"):
            name = _headers(record).get("id", record.key()).decode()
            frames[record.partition(), record.offset(), name] = (record.key(), _time(record))
        self._frames |= frames
        return frames

    def read_messages(self, role, isolation="read_committed"):
        """Return the distinct alerts or dead letters that it has ever read."""
        self._messages[role] |= {record.value(): json.loads(record.value()) for record in self._read(role, isolation)}
        return list(self._messages[role].values())

    def check(self, stalls_announced=None, delivered_late=()):
        """Return what was seen, and what is wrong with it.

        Stalls count only if it is told from when to when they were announced. A pair that its producer held is not
        owed a verdict yet, and nor is a frame whose report never comes.
        """
        kept, right_report = self.read_frames(), self._right_reports()
        verdicts = [json.loads(record.value()) | {"at": _time(record)} for record in self._read("verdicts")]
        counts = Counter(map(_frame_of, verdicts))
        unjudged = self._frames.keys() - counts.keys()
        mistaken = [each for each in verdicts if _place(each["report"]) != right_report[_frame_of(each)]]
        for each in mistaken[:20]:
            sent = time.ctime(self._frames[_frame_of(each)][1])
            print(f"{each['id']} of {sent} got {each['report']} at {time.ctime(each['at'])}, from {each['frame']}")
        rejected = [each for each in verdicts if each["status"] == "rejected"]
        positions = [each["position"] for each in self.read_messages("dead-letters")]
        letters = {_place(each) for each in positions if each["topic"] == f"{self._prefix}.frames"}
        unlettered = [each for each in rejected if _place(each["frame"]) not in letters]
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
            "incidents with one alert": len(fired ^ resolved),
            "false silences": self._false_silences(verdicts, alerts),
        }
        if len(kept) < len(self._frames):
            seen |= {"deleted unjudged": len(unjudged - kept.keys()), "announced as lost": announced}
        if stalls_announced is not None:
            stalls = self._stalls(verdicts, delivered_late)
            seen["stalls"] = len(stalls)
            unannounced = [time.ctime(start) for start in stalls if not _is_announced(start, stalls_announced)]
            wrong["unannounced stalls"] = len(unannounced)
            print(f"unannounced: {unannounced}")
        return seen, wrong

    def _read(self, role, isolation="read_committed"):
        return read_topic(self._address, f"{self._prefix}.{role}", isolation)

    def _right_reports(self):
        """For each frame, the latest report with its key that is not after it, or else the first that is."""
        reports = defaultdict(list)
        for record in self._read("reports"):
            reports[record.key()].append((_time(record), record.partition(), record.offset()))
        right = {}
        for frame, (key, at) in self._frames.items():
            near = [each for each in reports[key] if abs(each[0] - at) <= self._window_s]
            best = max((each for each in near if each[0] <= at), default=min(near, default=None))
            right[frame] = best and best[1:]
        return right

    def _false_silences(self, verdicts, alerts):
        times = defaultdict(list)
        for verdict in verdicts:
            times[verdict["source"]].append(self._frames[_frame_of(verdict)][1])
        silences = {
            (alert["source"], datetime.fromisoformat(alert["started_at"]).timestamp())
            for alert in alerts
            if alert["reason"] == "silent"
        }
        return sum(any(5 < at - start < SILENT_AFTER_S - 5 for at in times[source]) for source, start in silences)

    def _stalls(self, verdicts, delivered_late):
        """When a partition began to go without verdicts for over a minute, although one of its frames was there."""
        by_partition, starts = defaultdict(list), []
        for verdict in verdicts:
            is_owed = verdict["report"] and verdict["id"] not in delivered_late
            sent = self._frames[_frame_of(verdict)][1] if is_owed else math.inf
            by_partition[verdict["frame"]["partition"]].append((verdict["at"], sent))
        for partition, times in by_partition.items():
            oldest = math.inf
            for (judged, sent), (judged_before, _) in pairwise([*sorted(times, reverse=True), (-math.inf, None)]):
                oldest = min(oldest, sent)
                if judged - (start := max(judged_before, oldest)) > LONGEST_QUIET_STALL_S:
                    print(f"partition {partition} stalled for {judged - start:.0f} s from {time.ctime(start)}")
                    starts.append(start)
        return starts


def _is_announced(start, problems):
    """By a problem that fired in the stall's first minute, or by an earlier one that stayed open for half of it."""
    deadline = start + LONGEST_QUIET_STALL_S
    return any(start <= first <= deadline or first < start <= 2 * last - deadline for first, last in problems)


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
