# toolfan with a worker, NATS, Jaeger, Prometheus and Grafana, for one machine. In this folder:
#   for role in CALLER WORKER OPERATOR; do echo "${role}_TOKEN=$(openssl rand -hex 24)"; done > .env
#   docker compose up --build
name: toolfan

services:
  toolfan:
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    environment:
      TOOLFAN_CALLER_TOKEN_FILE: /run/secrets/caller-token
      TOOLFAN_WORKER_TOKEN_FILE: /run/secrets/worker-token
      TOOLFAN_OPERATOR_TOKEN_FILE: /run/secrets/operator-token
      # The keys and the ledger are in JetStream, on the volume `record`.
      TOOLFAN_NATS: nats://nats:4222
      TOOLFAN_MAX_HELD_BYTES: 256MiB
      TOOLFAN_TRACE_URL: http://localhost:16686/trace/{trace_id}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
      OTEL_EXPORTER_OTLP_PROTOCOL: http/protobuf
      # Jaeger takes spans only. Prometheus scrapes the metrics.
      OTEL_METRICS_EXPORTER: none
    secrets: [caller-token, worker-token, operator-token]
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:9464:9464"]
    cap_drop: [ALL]
    mem_limit: 1g
    stop_grace_period: 100s
    restart: unless-stopped
    depends_on: [nats, jaeger]

  worker:
    build: { context: ../.., dockerfile: deploy/Dockerfile, target: example-worker }
    init: true
    environment:
      TOOLFAN_SERVER: http://toolfan:50051
      TOOLFAN_TOKEN_FILE: /run/secrets/worker-token
      OTEL_SERVICE_NAME: example-worker
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
    secrets: [worker-token]
    cap_drop: [ALL]
    stop_grace_period: 70s
    restart: unless-stopped
    depends_on: [toolfan]

  nats:
    image: nats:2.10
    command: [--config, /etc/nats/toolfan.conf]
    volumes: ["record:/data", "./nats.conf:/etc/nats/toolfan.conf:ro"]
    restart: unless-stopped

  jaeger:
    image: jaegertracing/all-in-one:1.62.0
    environment:
      COLLECTOR_OTLP_HTTP_HOST_PORT: 0.0.0.0:4318
      MEMORY_MAX_TRACES: "50000"
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    image: prom/prometheus:v2.55.1
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/toolfan/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:11.3.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/toolfan.json
    volumes:
      - ./grafana-sources.yaml:/etc/grafana/provisioning/datasources/toolfan.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/toolfan.yaml:ro
      - ../helm/toolfan/files/dashboard.json:/etc/dashboards/toolfan.json:ro
    ports: ["127.0.0.1:3000:3000"]

secrets:
  caller-token: { environment: CALLER_TOKEN }
  worker-token: { environment: WORKER_TOKEN }
  operator-token: { environment: OPERATOR_TOKEN }

volumes:
  record:
