{{- range $short, $worker := .Values.workers }}
{{- $name := printf "%s-w-%s" (include "toolfan.name" $) $short }}
{{- $selector := set (include "toolfan.workers" $ | fromYaml) "toolfan/worker" $short }}
{{- if and $.Values.tls.requireClientCertificate (not .tlsSecretName) }}
{{- fail (printf "tls.requireClientCertificate needs workers.%s.tlsSecretName" $short) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "toolfan.labels" $ | nindent 4 }}
spec:
  {{- if not .scaleOnQueue }}
  replicas: {{ dig "replicas" 1 . }}
  {{- end }}
  # A worker has no readiness to report, so give it time to connect before the old one leaves.
  minReadySeconds: 10
  strategy:
    rollingUpdate: { maxSurge: 25%, maxUnavailable: 0 }
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (dict) $selector (.podLabels | default dict) | toJson }}
      annotations: {{ .podAnnotations | default dict | toJson }}
    spec:
      {{- include "toolfan.pod" (dict "root" $ "pod" .) | nindent 6 }}
      terminationGracePeriodSeconds: {{ .graceSeconds | default 70 }}
      containers:
        - name: worker
          image: {{ quote .image }}
          env:
            - { name: TOOLFAN_SERVER, value: {{ include "toolfan.url" $ | quote }} }
            - { name: TOOLFAN_TOKEN_FILE, value: /run/toolfan/worker-token }
            {{- if $.Values.tls.secretName }}
            - { name: TOOLFAN_CA_FILE, value: /run/toolfan/ca.crt }
            {{- end }}
            {{- if .tlsSecretName }}
            - { name: TOOLFAN_CERT_FILE, value: /run/toolfan/tls.crt }
            - { name: TOOLFAN_KEY_FILE, value: /run/toolfan/tls.key }
            {{- end }}
            {{- range .env }}
            - {{ toJson . }}
            {{- end }}
          {{- include "toolfan.container" . | nindent 10 }}
      volumes:
        - { name: tmp, emptyDir: {} }
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret:
                  name: {{ include "toolfan.tokens" $ | quote }}
                  items: [{ key: worker-token, path: worker-token }]
              {{- with $.Values.tls.secretName }}
              - secret:
                  name: {{ quote . }}
                  items: [{ key: ca.crt, path: ca.crt }]
              {{- end }}
              {{- with .tlsSecretName }}
              - secret:
                  name: {{ quote . }}
                  items: [{ key: tls.crt, path: tls.crt }, { key: tls.key, path: tls.key }]
              {{- end }}
        {{- range .volumes }}
        - {{ toJson . }}
        {{- end }}
{{- with .scaleOnQueue }}
{{- $match := printf `{namespace="%s",job="%s-admin",toolfan_namespace="%s",gen_ai_tool_name=~"%s"}` $.Release.Namespace (include "toolfan.name" $) (.namespace | default "default") (join "|" .tools) }}
{{- if not $.Values.monitoring.serviceMonitor }}{{ fail "scaleOnQueue needs monitoring.serviceMonitor, whose labels its query uses" }}{{ end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $name }}
  labels: {{- include "toolfan.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: { name: {{ $name }} }
  pollingInterval: 10
  minReplicaCount: {{ dig "minReplicas" 1 . }}
  maxReplicaCount: {{ .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig: { name: {{ $name }} }
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "scaleOnQueue needs monitoring.prometheusUrl" $.Values.monitoring.prometheusUrl | quote }}
        # Running calls count too, or workers that keep the queue empty would be scaled away.
        query: {{ printf "sum(toolfan_calls_queued%s + toolfan_calls_running%s)" $match $match | quote }}
        threshold: {{ quote .callsPerWorker }}
{{- end }}
{{- end }}
