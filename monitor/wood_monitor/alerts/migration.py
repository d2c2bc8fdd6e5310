"""Takes the sources from Redis when Kafka has none: as this release mirrors them, or in Redis's format 1."""

import hashlib
import json
import time
from base64 import urlsafe_b64decode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import redis
import structlog

from wood_monitor.alerts.samples import Examples
from wood_monitor.messages import Alert, DeadLetter, Rebaseline
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings
from wood_monitor.sources.incidents import GROWING_FRAMES, Incident
from wood_monitor.sources.kinds import PICTURE, SCORES
from wood_monitor.sources.learned import Learned
from wood_monitor.sources.observation import as_datetime
from wood_monitor.sources.source import Silence, Source
from wood_monitor.sources.threshold import SCORE_TYPE, RollingThreshold
from wood_monitor.views.memory import STATE_FIELD, View

log = structlog.get_logger(__name__)

OLD_KINDS = {"suspicion": SCORES, "repeats": "repeats", "unscored": "unscored"}
OLD_SOURCE_KEYS = ("source:", "view:1:", "undo:", "silence:")
UNUSED_KEYS = ("clocks", "continuity", "waits")


@dataclass
class Recalled:
    """Sources, the messages that were still waiting, and the commands that delete what they were made from."""

    sources: dict[str, Source] = field(default_factory=dict)
    alerts: list[Alert] = field(default_factory=list)
    letters: list[DeadLetter] = field(default_factory=list)
    topic_ids: list[str] = field(default_factory=list)
    deletions: list[tuple[Any, ...]] = field(default_factory=list)

    def topic_id(self, current: str) -> str:
        """The id that the frames topic last had."""
        return current if current in self.topic_ids or not self.topic_ids else self.topic_ids[0]

    def clean_up(self, client: redis.Redis) -> None:
        writes = client.pipeline(transaction=False)
        for command in self.deletions:
            writes.execute_command(*command)
        writes.execute()


def recall(client: Any, settings: Settings, is_ours: Callable[[str], bool], is_first: bool) -> Recalled:
    """Read the sources that are ours. The owner that `is_first` also takes what belongs to no source."""
    keys, found, old = Keys(settings), Recalled(), _FormatOne(client, settings)
    for name in filter(is_ours, old.names(keys.source("").removeprefix(keys.start), *OLD_SOURCE_KEYS)):
        try:
            parts = _fields(client.hgetall(keys.source(name)))
            found.sources[name] = Source.unpack(parts) if parts else old.source(name)
        except (AttributeError, KeyError, ValueError, TypeError, redis.ResponseError):
            log.error("source_unreadable", source=name)
        found.deletions += old.deletions(name)
    for queue in (f"{keys.start}outbox", f"{keys.start}outbox:later"):
        for entry in client.lrange(queue, 0, -1):
            if (alert := _alert(entry)) and is_ours(alert.source):
                found.alerts.append(alert)
                found.deletions.append(("LREM", queue, 1, entry))
    if is_first:
        topic_ids, letters = f"{keys.start}topic:{settings.topics['frames']}", f"{keys.start}letters"
        found.topic_ids = [each.decode() for each in client.smembers(topic_ids)]
        found.letters = list(filter(None, map(_letter, client.lrange(letters, 0, -1))))
        found.deletions.append(("DEL", topic_ids, letters, *(keys.start + name for name in UNUSED_KEYS)))
        old.rewrite_published_alerts()
    return found


class _FormatOne:
    """The keys that release 914c2e8 wrote, and this one does not."""

    def __init__(self, client: Any, settings: Settings) -> None:
        self._client, self._settings, self._start = client, settings, Keys(settings).start
        self._keys = [key.decode().removeprefix(self._start) for key in client.scan_iter(f"{self._start}*", 1000)]
        listed = Examples(client, settings).models()[::-1]
        # The first release kept no list of its models.
        unlisted = {key.split(":")[1] for key in self._keys if key.startswith("drift:")} - set(listed)
        self._versions = [*sorted(unlisted), *listed]
        self._heard, self._silent, self._judged = (
            _fields(dict(client.zrange(self._start + name, 0, -1, withscores=True)))
            for name in ("heard", "silent", "sources")
        )
        self._firing, self._losses, held, later_held = (
            _fields(client.hgetall(self._start + name)) for name in ("firing", "losses", "held", "held:later")
        )
        self._held = {key: _alert(entry) for key, entry in (held | later_held).items()}

    def names(self, *families: str) -> set[str]:
        names = {key.removeprefix(family) for key in self._keys for family in families if key.startswith(family)}
        return names | self._silent.keys() | ({self._settings.topics["frames"]} if self._losses else set())

    def source(self, name: str) -> Source:
        client, start = self._client, self._start
        record, view = json.loads(client.get(f"{start}source:{name}") or "{}"), self._hash(f"view:1:{name}")
        source = Source(
            name=name,
            learned=_learned(view, {version: self._hash(f"drift:{version}:{name}") for version in self._versions}),
            incidents=self._incidents(name, record, json.loads(view.get("incidents", "{}"))),
            frames=2 if name in self._heard or name in self._silent else 0,  # So that it is missed if it was before.
            arrived=self._silent.get(name) or self._heard.get(name) or self._judged.get(name) or time.time(),
            pixel_digest=record.get("last_picture"),
            model_version=self._versions[-1] if self._versions else "",
            is_rebaseline_due=record.get("rebaseline_due", False),
        )
        source.is_retired = not record and not source.incidents
        source.seeded_by = source.model_version if source.learned.view.is_fixed else ""
        if (why := client.get(f"{start}silence:{name}")) is not None:
            left = timedelta(milliseconds=client.pttl(f"{start}silence:{name}"))
            source.silence = Silence(until=datetime.now(UTC) + left, why=why.decode())
        if undo := json.loads(client.get(f"{start}undo:{name}") or "{}"):
            view, threshold = (
                {part: urlsafe_b64decode(data) for part, data in undo[key].items()} for key in ("view", "threshold")
            )
            source.before = _learned(view, {undo["model_version"]: threshold})
            source.rebaselines = list(map(Rebaseline.model_validate, undo["rebaselines"]))
            source.undo_until = datetime.now(UTC) + timedelta(milliseconds=client.pttl(f"{start}undo:{name}"))
        return source

    def deletions(self, name: str) -> list[tuple[Any, ...]]:
        start, families = self._start, [*OLD_SOURCE_KEYS, *(f"drift:{version}:" for version in self._versions)]
        held = [key for key, alert in self._held.items() if alert and alert.source == name]
        return [
            ("DEL", *(f"{start}{family}{name}" for family in families)),
            *(("ZREM", start + times, name) for times in ("heard", "silent")),
            *(("HDEL", start + each, key) for key in held for each in ("held", "held:later")),
            *([("DEL", f"{start}losses")] if name == self._settings.topics["frames"] else []),
        ]

    def rewrite_published_alerts(self) -> None:
        """Move each diagnosis back into its field, and each `:later` list into its twin. Repeating it does no harm."""

        def rewrite(writes: Any) -> None:
            stored = {name: writes.lrange(name, 0, -1) + writes.lrange(f"{name}:later", 0, -1) for name in lists}
            entries = writes.hvals(firing)
            writes.multi()
            for name, own in stored.items():
                alerts = sorted(filter(None, map(_alert, own)), key=lambda each: each.resolved_at or each.fired_at)
                writes.delete(name, f"{name}:later")
                for alert in alerts:
                    (writes.lpush if name.endswith("past") else writes.rpush)(name, alert.model_dump_json())
            for alert in filter(None, map(_alert, entries)):
                writes.hset(firing, alert.incident_id, alert.model_dump_json())

        firing, *lists = (self._start + name for name in ("firing", "past", "webhook"))
        self._client.transaction(rewrite, firing, *lists)

    def _incidents(self, name: str, record: dict[str, Any], pictures: dict[str, Any]) -> list[Incident]:
        found = [record[old] | {"kind": kind} for old, kind in OLD_KINDS.items() if record.get(old)]
        if rising := pictures.get("rising"):
            found.append(rising | {"kind": PICTURE, "groups": rising["kinds"], "growing_frames": GROWING_FRAMES})
        found += [each | {"kind": PICTURE, "groups": each["kinds"]} for each in pictures.get("open", ())]
        if (start := self._silent.get(name)) is not None:
            digest = hashlib.blake2b(f"{self._start}silent:{start:.3f}:{name}".encode(), digest_size=16).hexdigest()
            fired_at = as_datetime(start + self._settings.of(name).silent_after_s)
            found.append({"kind": "silent", "incident_id": digest, "started_at": start, "fired_at": fired_at})
        if name == self._settings.topics["frames"]:
            found += [dict(each) | {"kind": "lost"} for each in filter(None, map(_alert, self._losses.values()))]
        incidents = list(map(Incident.model_validate, found))
        for incident in incidents:
            if published := _alert(self._firing.get(incident.incident_id)):
                incident.model_version, incident.fired_at = published.model_version, published.fired_at
            incident.silenced = incident.incident_id in self._held
        return incidents

    def _hash(self, name: str) -> dict[str, bytes]:
        return _fields(self._client.hgetall(self._start + name))


def _learned(view: Mapping[str, bytes], thresholds: Mapping[str, Mapping[str, bytes]]) -> Learned:
    return Learned(
        view=View.unpack(view) if STATE_FIELD in view else View(),
        thresholds={
            version: RollingThreshold(
                offset=float(own.get("offset", 0)),
                pending=np.frombuffer(own.get("pending", b""), "<f8").tolist(),
                baseline_share=0 if "baseline" in own else None,
                window=np.frombuffer(own.get("window", b""), SCORE_TYPE),
                baseline=np.frombuffer(own.get("baseline", b""), SCORE_TYPE),
            )
            for version, own in thresholds.items()
            if own
        },
    )


def _alert(entry: bytes | None) -> Alert | None:
    try:
        fields = json.loads(entry or b"")
        return Alert.model_validate(fields | {"diagnosis": fields.get("later_diagnosis") or fields.get("diagnosis")})
    except (AttributeError, ValueError):
        return None


def _letter(entry: bytes) -> DeadLetter | None:
    try:
        return DeadLetter.model_validate_json(entry)
    except ValueError:
        return None


def _fields(stored: Mapping[bytes, Any]) -> dict[str, Any]:
    return {name.decode(): value for name, value in stored.items()}
