"""Prints each alert once. Usage: python subscriber.py HOST:PORT [TOPIC]"""

import json
import sys

from kafka import KafkaConsumer

brokers, topic = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "wood.alerts"
consumer = KafkaConsumer(
    topic,
    bootstrap_servers=brokers,
    group_id=f"{topic}-subscriber",
    auto_offset_reset="earliest",
    isolation_level="read_committed",  # Or aborted messages would come too.
)
seen = set()  # A crash of the monitor can repeat an alert.
for record in consumer:
    alert = json.loads(record.value)
    # An incident that outlasts its silence comes again without the mark.
    if alert["type"] != "alert" or alert.get("silenced") or (alert["incident_id"], alert["state"]) in seen:
        continue
    seen.add((alert["incident_id"], alert["state"]))
    print(f"{alert['state']}: {alert['source']!r} is {alert['reason']}", flush=True)
