"""Every metric. No label holds a source or an id, so their number is bounded."""

from collections.abc import Sequence

from prometheus_client import Counter, Gauge, Histogram

from wood_monitor.messages import OOD_REASONS, PROBLEM_KINDS, Verdict

VERDICTS = Counter("wood_verdicts", "Verdicts committed.", ["status", "reason"])
ALERTS = Counter("wood_alerts", "Alerts committed.", ["state"])
SILENCED_ALERTS = Counter("wood_silenced_alerts", "Those of the alerts whose source was silenced.", ["state"])
OPEN_INCIDENTS = Gauge("wood_open_incidents", "Open incidents, of all replicas' sources.", ["reason"])
SILENCED_OPEN_INCIDENTS = Gauge("wood_silenced_open_incidents", "Those of the open incidents whose source is silenced.")
THRESHOLD = Gauge("wood_threshold", "The model's own threshold, and the range of this replica's sources'.", ["of"])
WEBHOOK_POSTS = Counter("wood_webhook_posts", "Messages to the webhook, to Alertmanager and to `notify`.", ["outcome"])
RECOVERIES = Counter("wood_recoveries", "Restarts from the committed offsets after a Kafka failure.")
KAFKA_TIMEOUTS = Counter("wood_kafka_timeouts", "Regular look-ups that Kafka did not answer.")
REDIS_FAILURES = Counter("wood_redis_failures", "Calls to Redis that failed.")
PROBLEM = Gauge("wood_problem", "1 while this replica has that problem.", ["kind"])
LOST_FRAMES = Counter("wood_lost_frames", "Frames that left Kafka before they were judged.")
UNREAD_FRAMES = Gauge("wood_unread_frames", "Offsets of this replica's frame partitions that it has not read.")
WAITING_FRAMES = Gauge("wood_waiting_frames", "Frames that wait for their report.")
SCORING_SECONDS = Histogram("wood_scoring_seconds", "The worker's time for one batch.")
DECODING_SECONDS = Histogram("wood_decoding_seconds", "The time to decode one batch's images.")
COMMIT_SECONDS = Histogram("wood_commit_seconds", "The time of one batch's transaction.")
DELAY_SECONDS = Histogram(
    "wood_delay_seconds", "The age of a batch's oldest frame at its commit.", buckets=[2**power for power in range(13)]
)
BATCH_FRAMES = Histogram("wood_batch_frames", "Frames in one batch.", buckets=[2**power for power in range(11)])
MODEL = Gauge("wood_model_info", "1 for each loaded model.", ["role", "version"])
MODEL_BEHIND = Gauge("wood_model_behind", "1 while a version that the registry names cannot be loaded.")
SHADOW_VERDICTS = Counter("wood_shadow_verdicts", "Pairs that the shadow scored too.", ["status", "shadow_status"])
RETRAIN_TIME = Gauge("wood_retrain_timestamp_seconds", "When a retrain last ended that way, or 0.", ["outcome"])

# Prometheus sees no increase in a series that is born at 1.
for state in ("firing", "resolved"):
    ALERTS.labels(state)
    SILENCED_ALERTS.labels(state)
for status, reason in (("ok", ""), ("unpaired", ""), *(("ood", reason) for reason in OOD_REASONS)):
    VERDICTS.labels(status, reason)
for kind in PROBLEM_KINDS:
    PROBLEM.labels(kind)
for outcome in ("delivered", "failed", "refused"):
    WEBHOOK_POSTS.labels(outcome)


def count_verdicts(verdicts: Sequence[Verdict], commit_s: float, now: float) -> None:
    """Count one transaction's verdicts."""
    COMMIT_SECONDS.observe(commit_s)
    DELAY_SECONDS.observe(max(0, *(now - verdict.time.timestamp() for verdict in verdicts if verdict.time)))
    for verdict in verdicts:
        VERDICTS.labels(verdict.status, verdict.reason or "").inc()
        if verdict.shadow:
            SHADOW_VERDICTS.labels(verdict.status, verdict.shadow.status).inc()


def show_thresholds(of_model: float, of_sources: Sequence[float]) -> None:
    """Bring the thresholds' gauge up to date."""
    THRESHOLD.labels("model").set(of_model)
    THRESHOLD.labels("lowest_source").set(min(of_sources, default=of_model))
    THRESHOLD.labels("highest_source").set(max(of_sources, default=of_model))
