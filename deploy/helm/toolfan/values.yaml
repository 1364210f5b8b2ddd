image:
  # Build it from deploy/Dockerfile and push it where the cluster can pull it.
  repository: toolfan
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# For the server and the workers, as [{name: ...}].
imagePullSecrets: []

# More than one needs nats.url.
replicaCount: 1
# Scales the server on CPU, in place of replicaCount. Needs nats.url.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 6
  targetCpuPercent: 60
# At 1, a lone server can be evicted. At 0, it blocks the drain of its node until you delete the pod.
disruptionBudget:
  enabled: true
  maxUnavailable: 1

# The volume for a lone server's keys, results and ledger. With nats.url there is none.
persistence:
  # False keeps them in memory. Each restart then loses them: a turn that is sent again can run its
  # writes twice, and nothing lists the writes in doubt.
  enabled: true
  # Keys may take a half, the ledger a quarter and outputs a sixteenth. Set it for existingClaim too.
  size: 16Gi
  # Empty means the cluster's default. SQLite needs working locks and syncs, so avoid NFS and SMB.
  storageClass: ""
  # Empty makes the claim SERVICE-data, which `helm uninstall` leaves in place.
  existingClaim: ""

# Turns may hold a quarter of the memory limit, and a store in memory another.
resources:
  requests: { cpu: 500m, memory: 1Gi }
  limits: { memory: 1Gi }

# The pod's grace period is their sum and 10 s.
shutdown:
  # Serve on after SIGTERM, until the Service has dropped the pod. A server with a volume does not:
  # its successor cannot start until it has gone.
  delaySeconds: 5
  # Then let running turns finish.
  drainSeconds: 90

tokens:
  # Empty generates them once. Otherwise a Secret with caller-tokens and worker-tokens, which the
  # server accepts, one a line, and worker-token, which the workers below present.
  existingSecret: ""
  # That Secret also has operator-tokens and operator-token, which open the ledger.
  existingHasOperator: false

tls:
  # A Secret with tls.crt, tls.key and ca.crt. The certificate must name SERVICE.NAMESPACE.svc.
  secretName: ""
  # Every client also needs a certificate that ca.crt has signed.
  requireClientCertificate: false

nats:
  # Servers with JetStream, separated by commas. Put no password here: it goes into a ConfigMap.
  url: ""
  # Empty means NAMESPACE-SERVICE, so that releases on one NATS stay apart.
  prefix: ""
  secretName: ""
  # Which keys of that Secret hold what: credentials, token, ca, cert, key.
  keys: {}

# Any setting of `toolfan serve --help`, as the config file writes it: {max_turns: 5000}.
settings: {}
# TOML tables to add to the config file: tools, backends and further credentials.
config: ""

service:
  type: ClusterIP
  port: 50051
  annotations: {}

# Who may connect, as NetworkPolicy peers. The workers below always may.
networkPolicy:
  enabled: true
  grpcFrom:
    - podSelector: {}
  adminFrom:
    - podSelector: {}
    - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } }

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
  # Labels by which your Prometheus selects monitors and rules.
  labels: {}
  # Where KEDA asks for the length of queues.
  prometheusUrl: ""

# Of the server's pod.
env: []
envFrom: []
volumes: []
volumeMounts: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
serviceAccountName: ""
runAsUser: 65532

# Deployments of workers, by name. Each gets the server's address, token and CA as TOOLFAN_*
# variables, and takes the fields of the server's pod above, and these:
#   orders:
#     image: registry.example.com/order-tools:1.4.0
#     command: []
#     args: []
#     replicas: 1
#     resources: {}
#     graceSeconds: 70     # longer than its slowest call
#     tlsSecretName: ""    # its client certificate
#     scaleOnQueue: { tools: [find_order], callsPerWorker: 32, minReplicas: 1, maxReplicas: 10 }
workers: {}
