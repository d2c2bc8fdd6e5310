# The settings that most deployments change, at their defaults. docs/settings.md lists them all.
# Use a copy with: wood-monitor run --model MODEL --config FILE

kafka: 127.0.0.1:19092
redis: redis://127.0.0.1:16379
prefix: wood

# How far apart a frame and its report may be, and how late a record's timestamp may be.
join_window_s: 30
join_disorder_s: 2

# The longest that a frame waits for an earlier one of its source, which may still lack its report.
order_wait_s: 40

# The share of normal pairs that get an `ood` verdict. Alerts do not depend on it.
false_alarm_rate: 0.05

# A batch that is not full waits this long for more frames.
batch_wait_s: 0.25
