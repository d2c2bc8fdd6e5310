"""Forgetting a source that is gone for good."""

from datetime import datetime, timedelta

import redis
from redis.client import Pipeline

from wood_monitor.alerts.incidents import open_incidents
from wood_monitor.alerts.samples import Examples
from wood_monitor.messages import Alert
from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings
from wood_monitor.sources.trends import KEPT_HOURS
from wood_monitor.sources.view_store import read_views
from wood_monitor.stored_alerts import enqueue
from wood_monitor.views.memory import View


def retire(client: redis.Redis, settings: Settings, source: str, now: datetime) -> list[Alert]:
    """Resolve the source's incidents and delete its state, in one step. Return the alerts that now wait for Kafka.

    A silence runs out by itself. If it ended here, the incidents that it held back would be announced.
    """
    keys, hour = Keys(settings), int(now.timestamp() // 3600)
    names = [keys.record(source), keys.view(source), keys.before_rebaseline(source)]
    names += [keys.latest_frame(source), keys.flagged_examples(source)]
    names += [keys.trend(hour - age, source) for age in range(KEPT_HOURS + 2)]
    for version in Examples(client, settings).models():
        names += [name(version, source) for name in (keys.threshold, keys.normal_examples, keys.recent_embeddings)]

    ended: list[Alert] = []

    def update(writes: Pipeline) -> None:
        own = [each for each in open_incidents(client, settings) if each.source == source and each.reason != "lost"]
        ended[:] = [each.resolved(max(now, each.fired_at)) for each in own]
        (view,) = read_views(client, settings, [source])
        writes.multi()
        for alert in ended:
            enqueue(writes, keys, alert)
        writes.delete(*names)
        for name in (keys.sources, keys.last_seen, keys.silent_sources):
            writes.zrem(name, source)
        writes.srem(keys.troubled_sources, source)
        if view:  # Or a new camera of that name would be given the old view, by the model or from a replica's copy.
            writes.hset(keys.view(source), mapping=dict(View(was_fixed=True).pack().items()))
            writes.expire(keys.view(source), timedelta(days=settings.state_ttl_days))

    client.transaction(update, keys.record(source), keys.silent_sources)
    return ended
