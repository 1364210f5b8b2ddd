apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "toolfan.name" . }}
  labels: {{- include "toolfan.labels" . | nindent 4 }}
data:
  toolfan.toml: |
    {{- include "toolfan.config" . | nindent 4 }}
