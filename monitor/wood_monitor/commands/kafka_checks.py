"""Whether Kafka is as the daemon needs it. No topic is created or written to."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.errors import AuthorizationError, GroupAuthorizationFailedError, TopicAuthorizationFailedError

from wood_monitor.commands.findings import Finding, failure, passed, warning
from wood_monitor.commands.input_advice import setting_for_field, settings_for_keys
from wood_monitor.commands.input_checks import check_pairing, check_parsing, check_timestamps
from wood_monitor.kafka import clients, patches
from wood_monitor.kafka.history import History, open_history
from wood_monitor.kafka.producer import TransactionalProducer
from wood_monitor.settings import Settings, changed
from wood_monitor.stream.records import Record, parse_frame, parse_report

RIGHTS = {
    "frames": ["READ"],
    "reports": ["READ"],
    "verdicts": ["WRITE"],
    "alerts": ["WRITE"],
    "dead-letters": ["WRITE"],
    "observations": ["WRITE", "READ"],
    "state": ["WRITE", "READ"],
}
SAMPLED_FRAMES, SAMPLED_REPORTS = 50, 20_000  # Of each partition.
NEARLY_FULL = 0.8
LEAST_KAFKA = (2, 8)


def check_kafka(settings: Settings) -> Iterator[Finding]:
    """Check the broker, this user's rights, the topics' configuration and a sample of the latest input."""
    with clients.explained(settings), closing(clients.new_admin(settings)) as admin:
        yield passed("broker", f"{settings.kafka} answers")
        topics = {each["name"]: each for each in admin.describe_topics([*settings.topics.values(), settings.labels])}
        brokers = len(admin.describe_cluster()["brokers"])
        if (version := patches.broker_version(admin)) < LEAST_KAFKA:
            detail = f"it answers like Kafka {version[0]}.{version[1]}, which has no topic ids"
            yield warning(
                "broker", detail, "upgrade to Kafka 2.8 or Redpanda 25.2, so that a recreated topic is noticed"
            )
        lacking = list(_lacking_rights(admin, topics, settings))
        hidden = [name for name, topic in topics.items() if topic["error_code"] == TopicAuthorizationFailedError.errno]
        present = [name for name, topic in topics.items() if not topic["error_code"]]
        configs = _configs(admin, [name for name in present if "DESCRIBE_CONFIGS" in _rights(topics[name])])
    if lacking:
        yield failure("permissions", f"this user lacks {', '.join(lacking)}", "grant those")
    elif set(settings.topics.values()) <= set(present):
        yield passed("permissions", "the daemon may use its topics and transactions, and see its group")
    inputs = (topics[settings.topics[role]] for role in ("frames", "reports"))
    if lacking and any("READ" not in _rights(topic) for topic in inputs):
        return
    yield from _check_topics(settings, present + hidden, configs)
    replication = list(_check_replication([topics[name] for name in present], brokers))
    yield from replication
    if any(finding.result == "failed" for finding in replication):
        return
    with open_history(settings) as history:
        yield from _check_traffic(history, settings, configs.get(settings.topics["frames"], {}))


def _rights(topic: Mapping[str, Any]) -> list[str]:
    return list(topic.get("authorized_operations") or [])


def _lacking_rights(admin: KafkaAdminClient, topics: Mapping[str, Any], settings: Settings) -> Iterator[str]:
    for role, name in settings.topics.items():
        if topics[name]["error_code"] in (0, TopicAuthorizationFailedError.errno):
            yield from (f"{right.title()} on {name}" for right in RIGHTS[role] if right not in _rights(topics[name]))
    try:
        admin.list_group_offsets(settings.group)
    except GroupAuthorizationFailedError:
        yield f"Read on the group {settings.group}"
    try:
        # Under an id of its own, or it would fence a replica.
        with closing(TransactionalProducer(changed(settings, {"replica_id": None}))) as publisher:
            publisher.connect()
    except AuthorizationError:
        yield f"Write on the transactional ids {settings.group}-*"


def _configs(admin: KafkaAdminClient, topics: list[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource("topic", name) for name in topics]
    found = admin.describe_configs(resources, config_filter="all")["topic"] if topics else {}
    return {name: {option: entry["value"] for option, entry in entries.items()} for name, entries in found.items()}


def _check_topics(
    settings: Settings, present: list[str], configs: Mapping[str, Mapping[str, str]]
) -> Iterator[Finding]:
    if missing := sorted(set(settings.topics.values()) - set(present)):
        remedy = "check --prefix; `wood-monitor run` creates them if it may, and then their rights can be checked"
        yield warning("topics", f"there is no {', '.join(missing)}", remedy)
    else:
        yield passed("topics", "all exist")
    for name, content in ((settings.labels, "labels"), (settings.topics["state"], "views and incidents")):
        if configs.get(name, {}).get("cleanup.policy", "compact") != "compact":
            yield failure("topics", f"retention will delete the {content} in {name}", "set cleanup.policy=compact")
    for name in (settings.topics[role] for role in ("frames", "reports")):
        if 0 <= (days := int(configs.get(name, {}).get("retention.ms", -1)) / 86_400_000) < settings.retrain_days:
            remedy = f"raise its retention.ms, or lower retrain_days from {settings.retrain_days:g}"
            yield warning("topics", f"{name} is kept for {days:.2g} days, less than retraining looks back", remedy)


def _check_replication(topics: list[Mapping[str, Any]], brokers: int) -> Iterator[Finding]:
    if down := [each["name"] for each in topics if any(part["leader_id"] < 0 for part in each["partitions"])]:
        yield failure("replication", f"{', '.join(down)}: a partition has no leader", "start the broker that holds it")
    single = [each["name"] for each in topics if any(len(part["replica_nodes"]) < 2 for part in each["partitions"])]
    if single and brokers > 1:
        detail = f"{', '.join(single)}: with one replica, they are gone whenever one broker is"
        yield warning("replication", detail, "raise their replication factor with kafka-reassign-partitions")
    elif topics and not down:
        yield passed("replication", "there is only one broker" if single else "every partition is replicated")


def _check_traffic(history: History, settings: Settings, config: Mapping[str, str]) -> Iterator[Finding]:
    records = _latest(history, settings.topics["frames"], SAMPLED_FRAMES)
    if not records:
        yield warning("frames", f"{settings.topics['frames']} is empty", "start a producer, or try `wood-monitor send`")
        return
    if limit := int(config.get("max.message.bytes", 0)):
        largest = max(len(record.value or b"") for record in records)
        detail = f"the largest recent frame has {largest:,} bytes, and its topic takes {limit:,}"
        remedy = "raise the topic's max.message.bytes, or send an image_uri"
        yield warning("size limits", detail, remedy) if largest > NEARLY_FULL * limit else passed("size limits", detail)
    frames = [parse_frame(record, settings) for record in records]
    written = _latest(history, settings.topics["reports"], SAMPLED_REPORTS)
    reports, keys = [parse_report(each, settings) for each in written], settings_for_keys(records, written)
    for role, sample, raw in (("frames", frames, records), ("reports", reports, written)):
        if sample:
            yield check_parsing(role, sample, setting_for_field(role, raw[-SAMPLED_FRAMES:]))
            yield check_timestamps(role, sample, settings, time.time())
    # On a busy stream, all of the latest frames may still get a report.
    records = _latest(history, settings.topics["frames"], SAMPLED_FRAMES, time.time() - settings.join_window_s)
    # An older frame's report may lie before the sample.
    covered_from = sorted(each.time for each in reports)[-SAMPLED_REPORTS] if len(reports) >= SAMPLED_REPORTS else 0
    settled = [parse_frame(record, settings) for record in records if record.time >= covered_from]
    yield check_pairing(settled or frames, reports, settings, time.time(), keys)


def _latest(history: History, topic: str, count: int, before: float | None = None) -> list[Record]:
    spans = history.spans(topic)
    if before:
        spans = {each: range(spans[each].start, later.start) for each, later in history.spans(topic, before).items()}
    return [record for partition, span in spans.items() for record in history.read(partition, span[-count:])]
