"""Compares a monitor's output with its input. It shares no code with the monitor, not even the Kafka client."""

import json
from collections import Counter, defaultdict
from datetime import datetime

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition


def read_topic(address, topic):
    options = {"group.id": "checker", "isolation.level": "read_committed", "enable.partition.eof": True}
    consumer = Consumer({"bootstrap.servers": address, "enable.auto.commit": False, **options})
    try:
        unread = set(consumer.list_topics(topic, 60).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
        while unread:
            record = consumer.poll(60)
            if not record.error():
                yield record
            elif record.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(record.partition())
            else:
                raise RuntimeError(record.error())
    finally:
        consumer.close()


def check(address, prefix, window_s):
    """Return what was seen, and what is wrong with it. Each key must have one report at most."""

    def place(position):
        return position and (position["partition"], position["offset"])

    reports = {
        record.key(): (record.timestamp()[1], (record.partition(), record.offset()))
        for record in read_topic(address, f"{prefix}.reports")
    }
    right_report, last_frame_ms = {}, defaultdict(int)
    for record in read_topic(address, f"{prefix}.frames"):
        time_ms, source = record.timestamp()[1], dict(record.headers())["source"].decode()
        report_ms, report = reports.get(record.key(), (0, None))
        right_report[record.partition(), record.offset()] = (
            report if abs(report_ms - time_ms) <= 1000 * window_s else None
        )
        last_frame_ms[source] = max(last_frame_ms[source], time_ms)

    verdicts = [json.loads(record.value()) for record in read_topic(address, f"{prefix}.verdicts")]
    counts = Counter(place(verdict["frame"]) for verdict in verdicts)
    mistaken = [v for v in verdicts if place(v["report"]) != right_report[place(v["frame"])]]
    alerts = [json.loads(record.value()) for record in read_topic(address, f"{prefix}.alerts")]
    # Every source falls silent at the end, and none before.
    silent = [alert for alert in alerts if alert["reason"] == "silent"]
    fired, resolved = (
        {alert["incident_id"] for alert in alerts if alert["state"] == state and alert not in silent}
        for state in ("firing", "resolved")
    )
    seen = {
        "frames": len(right_report),
        "without a report": list(right_report.values()).count(None),
        "verdicts": len(verdicts),
        "incidents": len(fired),
    }
    wrong = {
        "lost": len(right_report.keys() - counts.keys()),
        "doubled": sum(count - 1 for count in counts.values()),
        "falsely unpaired": sum(verdict["report"] is None for verdict in mistaken),
        "wrongly paired": sum(verdict["report"] is not None for verdict in mistaken),
        "incidents with one alert": len(fired ^ resolved),
        "false silences": sum(
            1000 * datetime.fromisoformat(alert["started_at"]).timestamp() < last_frame_ms[alert["source"]] - 5000
            for alert in silent
        ),
    }
    return seen, wrong
