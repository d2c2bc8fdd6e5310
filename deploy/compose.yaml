# Everything on one machine, with its ports on loopback. docs/deployment.md has the first steps.
name: wood-monitor

x-wood: &wood
  image: wood-monitor:cpu
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  init: true
  environment:
    WOOD_KAFKA: kafka:9092
    WOOD_REDIS: redis://redis:6379
    WOOD_HTTP_TOKEN: ${WOOD_HTTP_TOKEN:-}
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  monitor:
    <<: *wood
    command: [wood-monitor, run, --model, /var/lib/wood-monitor/registry, --http-port, "9108"]
    ports: ["127.0.0.1:9108-9119:9108"]  # A range, so that it can be scaled.
    volumes: [wood:/var/lib/wood-monitor]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9108/healthz')"]
      start_period: 10m

  capture:
    <<: *wood
    profiles: [cameras]
    command: [wood-monitor, capture, --config, /etc/wood-cameras.yaml]
    volumes: ["${CAMERAS_FILE:-../cameras.yaml}:/etc/wood-cameras.yaml:ro"]

  retrain:
    <<: *wood
    command: [wood-trainer, retrain, --registry, /var/lib/wood-monitor/registry, --every, 1d]
    volumes: [wood:/var/lib/wood-monitor, "${PAIRS_FOLDER:-../data}:/data:ro"]
    cpu_shares: 64  # The stream comes first.

  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:19092:19092"]
    volumes: [kafka:/var/lib/kafka/data]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:9092,OUTSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,OUTSIDE://127.0.0.1:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "127.0.0.1:9092", --list]
      start_period: 1m

  redis:
    image: redis:8.2
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes"]
    ports: ["127.0.0.1:16379:6379"]
    volumes: [redis:/data]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: [./prometheus:/etc/prometheus:ro, prometheus:/prometheus]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/wood.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/wood.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/wood.json:ro
      - grafana:/var/lib/grafana

volumes: {wood: {}, kafka: {}, redis: {}, prometheus: {}, grafana: {}}
