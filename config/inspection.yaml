# Cameras over a production line: about a frame a second each, with an operator's note for each lot.
kafka: kafka.example.org:9092
redis: redis://redis.example.org:6379
prefix: line-4
new_topic_partitions: 12

# A frame's key is its lot. One note covers all of a lot's frames, for up to half an hour.
join_window_s: 1800
join_disorder_s: 2
# Frames that come before their note wait in memory.
max_waiting_bytes: 2147483648

# Lot numbers are left out of the notes anyway. This leaves out the shift too.
ignore_patterns: ['shift [A-C]']

# The line stops between shifts, and a stopped belt may show one picture for a while.
silent_after_s: 0
frozen_after_frames: 600

sources:
  # The store's lights go off at night, and nobody writes notes there.
  "store-*":
    view_ignore: [too_dark]
    notes: false

# Products change weekly. Keep both input topics at least this long.
retrain_days: 7

http_port: 9108
