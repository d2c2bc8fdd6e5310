"""Every metric. No label holds a source or an id, so their number is bounded."""

from prometheus_client import Counter, Gauge, Histogram

VERDICTS = Counter("wood_verdicts", "Verdicts committed.", ["status", "reason"])
ALERTS = Counter("wood_alerts", "Alerts committed.", ["state"])
RECOVERIES = Counter("wood_recoveries", "Restarts from the committed offsets after a Kafka failure.")
WAITING_FRAMES = Gauge("wood_waiting_frames", "Frames that wait for their report.")
SCORING_SECONDS = Histogram("wood_scoring_seconds", "The worker's time for one batch.")
