{{- $labels := merge (include "toolfan.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "toolfan.name" . }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels:
      {{- include "toolfan.release" . | nindent 6 }}
      app.kubernetes.io/component: admin
  endpoints:
    - { port: admin, path: /metrics, interval: 15s }
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "toolfan.name" . }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "toolfan.name" . }}-dashboard
  labels:
    {{- include "toolfan.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  toolfan.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
