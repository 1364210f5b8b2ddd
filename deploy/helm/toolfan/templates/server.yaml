{{- $most := ternary .Values.autoscaling.maxReplicas .Values.replicaCount .Values.autoscaling.enabled }}
{{- if and (gt (int $most) 1) (not .Values.nats.url) }}
{{- fail "more than one replica needs nats.url: without NATS, a replica sees only its own workers and idempotency keys" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "toolfan.name" . }}
  labels: {{- include "toolfan.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "toolfan.server" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "toolfan.server" . | fromYaml) .Values.podLabels | toJson }}
      annotations: {{ merge (dict "checksum/config" (include "toolfan.config" . | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      {{- include "toolfan.pod" (dict "root" . "pod" .Values) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.drainSeconds 10 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "toolfan.server" . | nindent 14 }}
      containers:
        - name: toolfan
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/toolfan/toolfan.toml
            - --listen=0.0.0.0:50051
            - --admin-listen=0.0.0.0:9464
          env: {{ toJson .Values.env }}
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: admin, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          {{- include "toolfan.container" .Values | nindent 10 }}
            - { name: config, mountPath: /etc/toolfan, readOnly: true }
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: config, configMap: { name: {{ include "toolfan.name" . }} } }
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret:
                  name: {{ include "toolfan.tokens" . | quote }}
                  items:
                    - { key: caller-tokens, path: caller-tokens }
                    - { key: worker-tokens, path: worker-tokens }
              {{- with .Values.tls.secretName }}
              - secret: { name: {{ quote . }} }
              {{- end }}
              {{- with .Values.nats.keys }}
              - secret:
                  name: {{ required "nats.keys needs nats.secretName" $.Values.nats.secretName | quote }}
                  items:
                    {{- range $kind, $key := . }}
                    - { key: {{ quote $key }}, path: nats-{{ $kind }} }
                    {{- end }}
              {{- else }}
              {{- if .Values.nats.secretName }}{{ fail "nats.secretName needs nats.keys, which say what it holds" }}{{ end }}
              {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
