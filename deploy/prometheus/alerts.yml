groups:
  - name: wood-monitor
    rules:
      - alert: WoodIncident
        expr: sum(increase(wood_alerts_total{state="firing"}[10m])) - (sum(increase(wood_silenced_alerts_total{state="firing"}[10m])) or vector(0)) > 0.5
        labels: {severity: warning}
        annotations:
          summary: A source has gone wrong. `wood-monitor tail --only alerts` names it.
      - alert: WoodDown
        expr: absent(wood_model_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica answers, so no input is being checked.
      - alert: WoodFallingBehind
        expr: sum(wood_unread_frames) > 300 * sum(rate(wood_verdicts_total[5m])) + 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The unread frames are over five minutes' work. Add replicas.
      - alert: WoodKafkaFailing
        expr: rate(wood_recoveries_total[5m]) + rate(wood_kafka_timeouts_total[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A replica keeps failing to reach Kafka, or to commit.
      - alert: WoodRedisFailing
        expr: rate(wood_redis_failures_total[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Redis does not answer. Verdicts go on, but no incident can fire.
      - alert: WoodModelNotLoading
        expr: wood_model_behind == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica cannot load what the registry names. Its `model_load_failed` event says why.
      - alert: WoodRetrainFailed
        expr: max(wood_retrain_timestamp_seconds{outcome="failed"}) > max(wood_retrain_timestamp_seconds{outcome!="failed"})
        labels: {severity: warning}
        annotations:
          summary: The latest retrain failed. Its report in the registry says why.
      - alert: WoodChallengerRefused
        expr: max(wood_retrain_timestamp_seconds{outcome="refused"}) > max(wood_retrain_timestamp_seconds{outcome=~"promoted|shadowed"})
        for: 3d
        labels: {severity: info}
        annotations:
          summary: Challengers have been refused for three days. The traffic may hold a fault that raises no incident.
      - alert: WoodRetrainStopped
        expr: time() - (max(wood_retrain_timestamp_seconds) > 0) > 3 * 86400
        labels: {severity: warning}
        annotations:
          summary: No retrain has ended for three days.
