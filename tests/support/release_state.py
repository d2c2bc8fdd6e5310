"""Loads what release 914c2e8 left in Kafka and Redis into a test's line. The example's README says what it holds."""

import hashlib
import json
from base64 import b64decode
from datetime import datetime
from pathlib import Path
from uuid import UUID

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import CoordinatorNotAvailableError, NoError

from harness import eventually

FOLDER = Path(__file__).parents[1] / "data/format-5/release-state"
MODEL = FOLDER / "model"
STORED_PREFIX = "release-state"


class ReleaseState:
    """The example, as the release would have stored it under this line's prefix and with its frames topic."""

    def __init__(self, line):
        self._line = line
        self._offsets, alerts = _read("offsets.json"), _read("alerts.json")
        (topic,) = line.admin.describe_topics([f"{line.prefix}.frames"])
        self._changes = {
            json.loads(self._offsets["0"]["metadata"])["topic"]: UUID(str(topic["topic_id"])).hex,
            STORED_PREFIX: line.prefix,
        }
        for alert in (record["value"] for record in alerts if record["value"]["reason"] == "silent"):
            self._changes[alert["incident_id"]] = _silent_id(alert, line.prefix)
        self._alert_records, self._keys = self._adapted_file("alerts.json"), self._adapted_file("redis.json")
        self.threshold = _read("expected.json")["scanner_threshold"]
        self.published_alerts = [record["value"] for record in self._alert_records]
        self.waiting_alerts = [
            alert | {"diagnosis": alert.get("later_diagnosis") or alert["diagnosis"]}
            for alert in self._entries("outbox") + self._entries("outbox:later")
        ]
        self.waiting_letters = self._entries("letters")

    def load(self, client, pair):
        """Fill the topics, the group's offsets and Redis. Every frame is `pair`'s picture, and has its report.

        The frames that were open have the source `latecomer` and ids that start with `open`.
        """
        self._load_frames(*pair)
        for record in self._alert_records:
            headers = [(name, value.encode()) for name, value in record["headers"].items()]
            value = json.dumps(record["value"]).encode()
            self._line.producer.send(f"{self._line.prefix}.alerts", value, record["key"].encode(), headers).get()
        for name, key in self._keys.items():
            self._load_key(client, f"{self._line.prefix}:v1:{name}", key)

    def _load_frames(self, image, text):
        line, committed = self._line, {}
        topic = f"{line.prefix}.frames"
        for partition, stored in self._offsets.items():
            metadata = json.loads(stored["metadata"])
            for offset in range(metadata["end"]):
                if offset < metadata["low"]:  # Nothing may read these, so they need no picture.
                    line.producer.send(topic, b"filler", partition=int(partition))
                    continue
                is_open = offset - metadata["low"] in metadata["open"]
                key = f"{'open' if is_open else 'finished'}-{partition}-{offset}"
                line.frame(key, image, "latecomer", partition=int(partition))
                line.report(key, text)
            checkpoint = OffsetAndMetadata(stored["offset"], self._adapted(stored["metadata"].encode()).decode())
            committed[TopicPartition(topic, int(partition))] = checkpoint
        line.producer.flush()
        eventually(lambda: self._commit(committed))

    def _commit(self, offsets):
        """Return whether it worked. A new broker first has to make its topic for offsets."""
        try:
            errors = self._line.admin.alter_group_offsets(f"{self._line.prefix}-monitor", offsets)
        except CoordinatorNotAvailableError:
            return False
        return set(errors.values()) == {NoError}

    def _load_key(self, client, name, key):
        value = key["value"]
        match key["type"]:
            case "string":
                client.set(name, self._decoded(value))
            case "list":
                client.rpush(name, *map(self._decoded, value))
            case "set":
                client.sadd(name, *map(self._decoded, value))
            case "hash":
                client.hset(name, mapping={field: self._decoded(each) for field, each in value.items()})
            case "zset":
                client.zadd(name, {self._decoded(member): score for member, score in value.items()})
        if key["ttl_ms"]:
            client.pexpire(name, key["ttl_ms"])

    def _entries(self, name):
        return [json.loads(self._decoded(entry)) for entry in self._keys[name]["value"]]

    def _adapted_file(self, name):
        return json.loads(self._adapted((FOLDER / name).read_bytes()))

    def _decoded(self, value):
        return self._adapted(b64decode(value))

    def _adapted(self, content):
        for old, new in self._changes.items():
            content = content.replace(old.encode(), new.encode())
        return content


def _read(name):
    return json.loads((FOLDER / name).read_text())


def _silent_id(alert, prefix):
    """The release derives a `silent` incident's id from the prefix, so another prefix gives another id."""
    start = datetime.fromisoformat(alert["started_at"]).timestamp()
    return hashlib.blake2b(f"{prefix}:v1:silent:{start:.3f}:{alert['source']}".encode(), digest_size=16).hexdigest()
