# An example of every part of the chart: helm install toolfan ./toolfan -f production.yaml
image:
  repository: registry.example.com/toolfan

resources:
  requests: { cpu: "2", memory: 2Gi }
  limits: { memory: 2Gi }

autoscaling: { enabled: true, minReplicas: 3, maxReplicas: 6 }

# The store is in JetStream, so the pods have no volume. Each NATS node sets aside 576 MiB at first,
# and up to 13.2 GiB at the default max_record_bytes, max_output_bytes and max_ledger_bytes.
nats:
  url: tls://nats.nats.svc:4222
  secretName: toolfan-nats
  keys: { token: token, ca: ca.crt }

tokens:
  existingSecret: toolfan-access
  existingHasOperator: true
tls:
  secretName: toolfan-tls

settings:
  threads: 2
  max_turns: 10000
  trace_url: https://jaeger.example.com/trace/{trace_id}

# Listed while it has no worker, so that its workers can scale to zero.
config: |
  [tools.render_report]
  effect = "read"
  description = "Render a report as text."
  input_schema = { type = "object", properties = { id = { type = "string" } }, required = ["id"] }
  wait = "2m"
  timeout = "5m"

env:
  - { name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector.monitoring.svc:4318" }
  - { name: OTEL_METRICS_EXPORTER, value: none }

monitoring:
  serviceMonitor: true
  alerts: true
  dashboard: true
  prometheusUrl: http://prometheus-operated.monitoring.svc:9090

workers:
  orders:
    image: registry.example.com/order-tools:1.4.0
    replicas: 2
  reports:
    image: registry.example.com/report-tools:2.0.1
    graceSeconds: 310
    scaleOnQueue:
      tools: [render_report]
      callsPerWorker: 4
      minReplicas: 0
      maxReplicas: 20
