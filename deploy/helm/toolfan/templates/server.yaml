{{- $most := ternary .Values.autoscaling.maxReplicas .Values.replicaCount .Values.autoscaling.enabled }}
{{- if and (gt (int $most) 1) (not .Values.nats.url) }}
{{- fail "more than one replica needs nats.url: without NATS, a replica sees only its own workers and idempotency keys" }}
{{- end }}
{{- $claim := include "toolfan.claim" . }}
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
    {{- if $claim }}
    # One process at a time can open the store.
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
    {{- end }}
  selector:
    matchLabels: {{- include "toolfan.server" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "toolfan.server" . | fromYaml) .Values.podLabels | toJson }}
      annotations: {{ merge (dict "checksum/config" (include "toolfan.config" . | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      {{- include "toolfan.pod" (dict "root" . "pod" .Values "hasStore" $claim) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add (include "toolfan.delay" .) .Values.shutdown.drainSeconds 10 }}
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
            {{- if not .Values.nats.url }}
            # A flag, since the image's TOOLFAN_DATA_DIR would override the config file.
            - "--data-dir={{ if $claim }}/var/lib/toolfan{{ else }}:memory:{{ end }}"
            {{- end }}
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
            {{- if $claim }}
            # Callers wait for this pod, so it is let in soon and taken out no sooner than a replica.
            periodSeconds: 1
            failureThreshold: 6
            {{- else }}
            periodSeconds: 2
            {{- end }}
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          {{- include "toolfan.container" .Values | nindent 10 }}
            - { name: config, mountPath: /etc/toolfan, readOnly: true }
            {{- if $claim }}
            - { name: toolfan-data, mountPath: /var/lib/toolfan }
            {{- end }}
      volumes:
        {{- with $claim }}
        - { name: toolfan-data, persistentVolumeClaim: { claimName: {{ quote . }} } }
        {{- end }}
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
                    {{- if include "toolfan.hasOperator" . }}
                    - { key: operator-tokens, path: operator-tokens }
                    # For `kubectl exec ... toolfan writes`.
                    - { key: operator-token, path: operator-token }
                    {{- end }}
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
