"""What Redis holds of the sources for `status`, the console and the diagnoses. Anything here may raise RedisError."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import redis
import structlog
from redis.client import Pipeline

from wood_monitor.alerts.diagnosis import traced_cause
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.alerts.samples import Examples, JudgedFrame
from wood_monitor.messages import SHORT_ID, Alert
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings
from wood_monitor.sources.source import STATE_PART, Source
from wood_monitor.sources.trends import KEPT_HOURS, Trends
from wood_monitor.stream.records import is_known_source

log = structlog.get_logger(__name__)


def read_sources(client: redis.Redis, settings: Settings, names: Iterable[str]) -> dict[str, Source]:
    """Those that Redis knows, without their key frames and scores. One that is damaged hides no other."""
    reads, keys, names = client.pipeline(transaction=False), Keys(settings), list(names)
    sources: dict[str, Source] = {}
    for name in names:
        reads.hget(keys.source(name), STATE_PART)
    for name, stored in zip(names, reads.execute(raise_on_error=False), strict=True):
        try:
            sources |= {name: Source.model_validate_json(stored)} if stored else {}
        except ValueError:
            log.warning("source_unreadable", source=name)
    return sources


def troubled_sources(client: redis.Redis, settings: Settings) -> list[Source]:
    """Those with an open incident."""
    members: Any = client.smembers(Keys(settings).troubled_sources)
    return list(read_sources(client, settings, (member.decode() for member in members)).values())


def open_incidents(client: redis.Redis, settings: Settings, sources: Iterable[Source] | None = None) -> list[Alert]:
    """An alert for each open incident of these sources or of all, with its counts so far, the latest first."""
    sources = troubled_sources(client, settings) if sources is None else sources
    alerts = [incident.alert(source.name) for source in sources for incident in source.open_incidents]
    published = Outbox(client, settings).published_firing([alert.incident_id for alert in alerts])
    for alert, first in zip(alerts, published, strict=True):
        if first:  # Notes are diagnosed as they are published.
            alert.diagnosis = traced_cause(first) or alert.diagnosis
    return sorted(alerts, key=lambda alert: alert.fired_at, reverse=True)


def find_incident(client: redis.Redis, settings: Settings, incident_id: str) -> Alert | None:
    """An open incident, or one that has lately resolved."""
    known = open_incidents(client, settings) + Outbox(client, settings).published_resolved()
    return next((alert for alert in known if incident_id in (alert.incident_id, alert.incident_id[:SHORT_ID])), None)


def recovering_incidents(sources: Iterable[Source]) -> set[str]:
    """The ids of the open incidents whose fault seems to have ended."""
    return {each.incident_id for source in sources for each in source.open_incidents if each.is_recovering}


def note_frames(writes: Pipeline, client: redis.Redis, settings: Settings, frames: Sequence[JudgedFrame]) -> None:
    """Queue the writes that add these frames to their sources' trends and examples."""
    trends, examples, runs = Trends(client, settings), Examples(client, settings), defaultdict(list)
    for each in frames:
        if is_known_source(each.verdict.source, each.verdict.reason):
            runs[each.verdict.source, each.verdict.model_version, each.at // 60].append(each)
    for (source, _, _), own in runs.items():
        trends.add(writes, source, [each.verdict for each in own], own[-1].at)
        examples.add(writes, own)
    if runs:
        trends.note_sources(writes, {source: own[-1].at for (source, _, _), own in runs.items()})
        examples.note_model(writes, frames[-1].verdict.model_version, frames[-1].at)


def forget_sources(writes: Pipeline, client: redis.Redis, settings: Settings, sources: Sequence[str]) -> None:
    """Queue the writes that delete all of these sources but their journals and their past incidents."""
    keys, hour = Keys(settings), int(time.time() // 3600)
    versions = Examples(client, settings).models() if sources else []
    for source in sources:
        writes.delete(
            *(name(source) for name in (keys.source, keys.latest_frame, keys.flagged_examples)),
            *(keys.trend(hour - age, source) for age in range(KEPT_HOURS + 2)),
            *(name(version, source) for version in versions for name in (keys.normal_examples, keys.recent_embeddings)),
        )
        writes.zrem(keys.sources, source)
        writes.srem(keys.troubled_sources, source)
        writes.hdel(keys.hints, source)
        writes.hdel(keys.templates, source)
