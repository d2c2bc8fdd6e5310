# The replicas of one monitor are those that share `job` and, where there is one, `namespace`.
groups:
  - name: wood-monitor
    rules:
      - alert: WoodIncident
        # The second half catches an incident that opens and closes between two scrapes.
        expr: |
          max by (job, namespace) (sum without (reason) (wood_open_incidents) - wood_silenced_open_incidents) > 0
          or sum by (job, namespace) (
            increase(wood_alerts_total{state="firing"}[2m]) - increase(wood_silenced_alerts_total{state="firing"}[2m])
          ) > 0.5
        labels: {severity: warning}
        annotations:
          summary: A source has gone wrong. `wood-monitor status` names it.
      - alert: WoodDown
        # Not `up == 0`, since service discovery forgets a replica that has gone.
        expr: |
          group by (job, namespace) (last_over_time(wood_model_info[7d])) unless group by (job, namespace) (wood_model_info)
          or absent_over_time(wood_model_info[7d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica answers, so no input is being checked.
      - alert: WoodStalled
        expr: wood_problem{kind="stalled"} == 1 # No rule on wood_problem has a `for`: the daemon has already waited.
        labels: {severity: critical}
        annotations:
          summary: A replica is running, but its verdicts have stopped. Its log says why.
      - alert: WoodBehind
        expr: wood_problem{kind="behind"} == 1
        labels: {severity: warning}
        annotations:
          summary: Verdicts are well behind their frames, so alerts come late. If it lasts, add replicas. A restart will not help.
      - alert: WoodProblem
        expr: wood_problem{kind!~"stalled|behind"} == 1
        labels: {severity: warning}
        annotations:
          summary: A replica has a problem with {{ $labels.kind }}. Its log says why.
      - alert: WoodFramesLost
        # `increase` cannot see what a new replica counted before its first scrape.
        expr: increase(wood_lost_frames_total[1h]) > 0 or (wood_lost_frames_total > 0 unless wood_lost_frames_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: Frames left Kafka before they were judged. Lengthen the topic's retention, or add replicas.
      - alert: WoodWebhookFailing
        expr: |
          sum by (job, namespace) (rate(wood_webhook_posts_total{outcome="failed"}[5m])) > 0
          unless sum by (job, namespace) (rate(wood_webhook_posts_total{outcome="delivered"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Every post to the webhook fails, so alerts are waiting. The `webhook_failed` event says why.
      - alert: WoodWebhookRefused
        expr: |
          increase(wood_webhook_posts_total{outcome="refused"}[1h]) > 0
          or (wood_webhook_posts_total{outcome="refused"} > 0 unless wood_webhook_posts_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: The webhook refused an alert, which is not sent again. The `webhook_refused` event names it.
      - alert: WoodFallingBehind
        expr: sum by (job, namespace) (wood_unread_frames) > 300 * sum by (job, namespace) (rate(wood_verdicts_total[5m])) + 100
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
          summary: Redis does not answer. Verdicts and the alerts topic go on, but the webhook, Alertmanager and the console hear of no incident.
      - alert: WoodModelNotLoading
        expr: wood_model_behind == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica cannot load what the registry names. Its `model_load_failed` event says why.
      - alert: WoodRetrainFailed
        expr: max by (job, namespace) (wood_retrain_timestamp_seconds{outcome="failed"}) > max by (job, namespace) (wood_retrain_timestamp_seconds{outcome!="failed"})
        labels: {severity: warning}
        annotations:
          summary: The latest retrain failed. Its report in the registry says why.
      - alert: WoodChallengerRefused
        expr: max by (job, namespace) (wood_retrain_timestamp_seconds{outcome="refused"}) > max by (job, namespace) (wood_retrain_timestamp_seconds{outcome=~"promoted|shadowed"})
        for: 3d
        labels: {severity: info}
        annotations:
          summary: Challengers have been refused for three days. The traffic may hold a fault that raises no incident.
      - alert: WoodRetrainStopped
        expr: time() - (max by (job, namespace) (wood_retrain_timestamp_seconds) > 0) > 3 * 86400
        labels: {severity: warning}
        annotations:
          summary: No retrain has ended for three days.
