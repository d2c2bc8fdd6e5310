"""Checks all that the daemon depends on. One failure does not hide the others."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import redis

from wood_monitor import redis_client
from wood_monitor.alerts.alertmanager import webhook_mistake
from wood_monitor.alerts.people import people_of
from wood_monitor.commands.findings import Finding, failure, passed, warning
from wood_monitor.commands.kafka_checks import check_kafka
from wood_monitor.commands.status import read_health
from wood_monitor.data.image_store import ImageStore
from wood_monitor.errors import WoodError
from wood_monitor.settings import Settings, unknown_variables

AMPLE_REFERENCE_SCORES = 500


def examine(settings: Settings) -> Iterator[Finding]:
    """Check the settings, Kafka, Redis and the model in turn. An error in one becomes a failed finding."""
    checks = (
        ("settings", _check_settings, "correct it"),
        ("broker", check_kafka, "read the broker's log"),
        ("redis", _check_redis, "read Redis's log"),
        ("model", _check_model, "restore the model or the device, or set another"),
    )
    for name, check, usual_remedy in checks:
        try:
            yield from check(settings)
        except (WoodError, redis.RedisError, OSError, RuntimeError) as error:  # The last is torch's.
            cause, _, remedy = str(error).partition("; ")
            yield failure(name, cause, remedy or usual_remedy)


def _check_settings(settings: Settings) -> Iterator[Finding]:
    ImageStore(settings)
    people_of(settings)
    if unknown := unknown_variables():
        yield warning("settings", f"{', '.join(unknown)} set nothing", "check their spelling")
    if mistake := webhook_mistake(settings):
        yield warning("settings", *mistake.split("; "))


def _check_redis(settings: Settings) -> Iterator[Finding]:
    with redis_client.connect(settings) as client:
        client.eval("redis.call('SET', KEYS[1], '', 'PX', 1)", 1, redis_client.Keys(settings).write_test)
        yield passed("redis", "it takes writes and scripts")
        for problem in read_health(client, settings, time.time()).problems:
            yield warning("monitor", problem.summary, f"see the problem `{problem.kind}` in docs/operations.md")
        with suppress(redis.ResponseError):  # Some hosts forbid INFO.
            memory: Any = client.info("memory")
            if memory.get("maxmemory") and (policy := memory.get("maxmemory_policy")) != "noeviction":
                detail = f"when full, it drops what the console and the webhook need ({policy})"
                yield warning("redis", detail, "set maxmemory-policy to noeviction")


def _check_model(settings: Settings) -> Iterator[Finding]:
    if settings.model is None:
        yield warning("model", "none is set, so only pictures would be checked", "pass --model to check one")
        return
    settings.model_folder()

    from wood_monitor.model.loading import load_scorer
    from wood_monitor.sources.inspection import Inspector

    scorer = load_scorer(settings)
    Inspector(scorer, settings)  # Checks every source's rate.
    detail = f"{scorer.version} loads, and was calibrated on {len(scorer.reference_scores):,} pairs"
    if len(scorer.reference_scores) < AMPLE_REFERENCE_SCORES:
        yield warning("model", detail, "its false-alarm rate is rough; fit or retrain on 2,000 or more")
    else:
        yield passed("model", detail)
    scorer.warm()
    yield passed("device", f"it scores on {scorer.hardware}")
