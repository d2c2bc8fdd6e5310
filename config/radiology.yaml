# Scanners with radiologists' reports: few images, large files, and text that comes hours later.
# This checks that inputs are sound and belong together. It is no diagnostic tool.
# It needs `pip install '.[dicom,s3]'`.
kafka: kafka.example.org:9093
kafka_security_protocol: ssl
redis: rediss://redis.example.org:6380
prefix: radiology

# Frames are JSON that names a DICOM file, so the pixels stay out of Kafka and out of memory while they wait.
image_roots: ["s3://scans/incoming"]
image_timeout_s: 60
id_field: accession
source_field: station
report_text_field: findings

# A report may follow its scan by a day, and be stamped a minute before it is sent.
join_window_s: 86400
join_disorder_s: 60

# A scanner sends dozens of studies a day, so fewer must be enough for an alert, and a quiet weekend is normal.
alert_limit: 10
silent_after_s: 259200

# Retraining copies labelled pairs into the registry. Guard it as you do the scans.
retrain_days: 30

http_port: 9108
