# docker compose up                              Kafka, and topostream on the demo log: http://127.0.0.1:8464/
# docker compose --profile cluster up cluster    Kafka, and topostream on the cluster of your kubeconfig
name: topostream

x-topostream: &topostream
  build: .
  environment:
    TOPOSTREAM_KAFKA: kafka:19092
    TOPOSTREAM_LISTEN: 0.0.0.0:9464 # These two are inside the container, and are published on loopback alone.
    TOPOSTREAM_PAGE: 0.0.0.0:8464
  depends_on:
    kafka: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as http; http.build_opener(http.ProxyHandler({})).open('http://127.0.0.1:9464/readyz')"]
    interval: 5s
    timeout: 5s
    retries: 12
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

services:
  kafka:
    image: apache/kafka:4.1.1
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://0.0.0.0:9092,INTERNAL://0.0.0.0:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "127.0.0.1:9092"]
      interval: 5s
      timeout: 10s
      retries: 24

  demo:
    <<: *topostream
    command: [run, --simulate, examples/day.jsonl, --speed, "3600"]
    ports: ["127.0.0.1:8464:8464", "127.0.0.1:9464:9464"]

  cluster:
    <<: *topostream
    profiles: [cluster]
    command: [run, --kubeconfig, /kubeconfig, --prefix, cluster]
    ports: ["127.0.0.1:8465:8464", "127.0.0.1:9465:9464"]
    user: "${TOPOSTREAM_UID:-1000}" # who may read the kubeconfig
    volumes:
      - type: bind
        source: ${KUBECONFIG:-~/.kube/config}
        target: /kubeconfig
        read_only: true
    restart: unless-stopped

volumes:
  kafka:
